"""What each row really was, from its label and from who was claimed and who was there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fusiond.columns.arrays import Bools, Ints, starts_of
from fusiond.columns.batch import Coded
from fusiond.columns.decisions import Decisions
from fusiond.errors import InputError, suggestion
from fusiond.fusion.rows import Rows
from fusiond.tables.table import Table
from fusiond_client.labels import Label, label_of
from fusiond_client.names import name_key

IMPOSTOR = int(Label.IMPOSTOR)
GENUINE = int(Label.GENUINE)
ATTACK = int(Label.ATTACK)
UNKNOWN = -1
LABELS = tuple(label.name.lower() for label in sorted(Label))

_NO_LABELS = "the table needs a label column, or both claim and subject"
_PADDING = re.compile(r"(?<!\d)0+(?=\d)|(?<=\d)\.0+$")


@dataclass(frozen=True)
class Labelled:
    """The windows of a table, with a row for each in everything but `rows` and `index`."""

    decisions: Decisions
    rows: Rows
    label: Ints  # a class, ATTACK in verification, or UNKNOWN
    attempt: Ints
    facts: dict[str, Coded]  # claim, subject and groups
    index: Ints | slice = field(default_factory=lambda: slice(None))  # `rows` in the table

    def count_of(self, fact: str, chosen: Bools) -> int | None:
        """How many values a fact has in those windows. None if the table lacks it."""
        if fact not in self.facts:
            return None
        codes = self.facts[fact].codes[chosen]
        return int(np.count_nonzero(np.bincount(codes[codes >= 0])))


def unanimous(codes: Ints, sizes: Ints) -> tuple[Ints, Bools]:
    """Each window's code, from those of its rows that have one, and whether they differ."""
    filled = sizes > 0
    code = np.full(len(sizes), UNKNOWN)
    mixed = np.zeros(len(sizes), bool)
    if filled.any():
        starts = starts_of(sizes)[filled]
        highest = np.maximum.reduceat(codes, starts)
        lowest = np.minimum.reduceat(np.where(codes < 0, highest.max(), codes), starts)
        code[filled] = highest
        mixed[filled] = lowest < highest
    return np.where(mixed, UNKNOWN, code), mixed


def plain_id(name: str) -> str:
    """A name's key, less the zeros and spaces that spreadsheets and typists add or drop.

    >>> plain_id("ANN"), plain_id("p007"), plain_id("7.0")
    ('ann', 'p7', '7')
    """
    return _PADDING.sub("", " ".join(name_key(name).split()))


def one_spelling_each(columns: dict[str, Coded]) -> dict[str, Coded]:
    """Columns of people, with one list of names between them and one spelling for each person."""
    if not columns:
        return {}
    spelling: dict[str, str] = {}
    together = Coded.join(list(columns.values()))
    names = [spelling.setdefault(plain_id(name), name) for name in together.names]
    together = together.renamed(names)
    parts = np.split(together.codes, len(columns))
    return {name: Coded(together.names, codes) for name, codes in zip(columns, parts, strict=True)}


def people_columns(table: Table) -> dict[str, Coded]:
    """Those of `claim` and `subject` that the table has, as it spells them."""
    claim = table.batch.claim or table.facts.get("claim")
    found = {"claim": claim, "subject": table.facts.get("subject")}
    return {name: column for name, column in found.items() if column is not None}


def verification_labels(table: Table) -> Ints:
    """A row with no label gets one from its claim and subject. One with both must agree."""
    people = people_columns(table)
    words = table.facts.get("label")
    if words is None and len(people) < 2:
        raise InputError(_NO_LABELS)
    labels: Ints = np.full(len(table.batch), UNKNOWN, np.int16)
    if words is not None:
        labels = meant(table, words, [label_of(word) for word in words.names], LABELS)
    if len(people) < 2:
        return labels

    spelt = one_spelling_each(people)
    claimed = spelt["claim"].codes
    real = spelt["subject"].codes
    named = (claimed >= 0) & (real >= 0)
    if not np.isin(claimed[named], real[named], kind="table").any():
        # Such as templates in one and people in the other. Comparing them says nothing.
        if not np.isin(labels, (GENUINE, IMPOSTOR)).any():
            raise InputError(
                "no subject is ever the one claimed, so no row is genuine: spell the ids of "
                f"claim and subject alike ({_ids(people, int(named.argmax()))}), or add a label"
            )
        return labels
    same = named & (claimed == real)
    exact_claim, exact_subject = np.split(Coded.join(list(people.values())).codes, 2)
    identical = named & (exact_claim == exact_subject)
    wrong = ((labels == GENUINE) & named & ~same) | ((labels == IMPOSTOR) & identical)
    if wrong.any():
        assert words is not None
        if len(words.names) == 1:
            raise InputError(
                f"the table has one class only: every label is {words.names[0][:64]!r}, though "
                "claim and subject say otherwise"
            )
        raise _contradiction(table, words, people, wrong)

    unlabelled = named & (labels == UNKNOWN)
    respelt = unlabelled & same & ~identical
    if respelt.any():
        # Two spellings that each stand in both columns may be two people.
        unclear = (
            respelt & np.isin(exact_subject, exact_claim) & np.isin(exact_claim, exact_subject)
        )
        if unclear.any():
            row = int(unclear.argmax())
            raise InputError(
                f"{table.where_stated('subject', row)}: {_ids(people, row)} may be one person or "
                "two: spell each person one way, or add a label column"
            )
    return np.where(unlabelled, np.where(same, GENUINE, IMPOSTOR), labels).astype(np.int16)


def class_labels(table: Table, classes: tuple[str, ...]) -> Ints:
    """Each row's place among the classes, by its label or else its subject."""
    subject = table.facts.get("subject")
    words = table.facts.get("label", subject)
    if words is None:
        raise InputError("the table needs a label column that names each row's class")
    exact = {name: place for place, name in enumerate(classes)}
    loose: dict[str, int | None] = {}
    for place, name in enumerate(classes):
        # Where two classes differ only in spelling, only the exact one will do.
        loose[plain_id(name)] = None if plain_id(name) in loose else place

    def places(names: list[str]) -> list[int | None]:
        return [exact.get(name, loose.get(plain_id(name))) for name in names]

    labels = meant(table, words, places(words.names), classes[:50])
    if subject is not None and subject is not words:
        known = places(subject.names)
        # Subjects may be of another kind than classes, as the writers of digits are.
        if None not in known:
            real = np.array([*known, UNKNOWN]).take(subject.codes)
            wrong = (labels >= 0) & (real >= 0) & (labels != real)
            if wrong.any():
                raise _contradiction(table, words, {"subject": subject}, wrong)
    return labels


def meant(
    table: Table, words: Coded, meanings: Sequence[int | None], choices: tuple[str, ...]
) -> Ints:
    """Each row's label, given one for each of the words. A word that has none is an error."""
    for code, (word, meaning) in enumerate(zip(words.names, meanings, strict=True)):
        if meaning is None and (words.codes == code).any():
            fact = "label" if "label" in table.facts else "subject"
            raise InputError(
                f"{table.where_stated(fact, int((words.codes == code).argmax()))}: unknown label "
                f"{word[:64]!r}: {suggestion(word, choices)} (--label-words says what one means)"
            )
    numbers = [UNKNOWN if meaning is None else int(meaning) for meaning in meanings]
    return np.array([*numbers, UNKNOWN], np.int16).take(words.codes)


def _ids(people: dict[str, Coded], row: int) -> str:
    named = {name: column[row : row + 1].tolist()[0] or "" for name, column in people.items()}
    return " and ".join(f"{name} {person[:64]!r}" for name, person in named.items())


def _contradiction(
    table: Table, words: Coded, people: dict[str, Coded], wrong: Bools
) -> InputError:
    row = int(wrong.argmax())
    where = table.where_stated("label", row)
    return InputError(
        f"{where}: label {words.names[words.codes[row]][:64]!r} contradicts "
        f"{_ids(people, row)}, as the label does for {wrong.sum():,} of {len(wrong):,} scores. "
        "Correct it, say what the labels mean with --label-words, or --ignore label or subject"
    )
