"""Gives a sheet's columns fusiond's names: by the user's map, or as a format of the field.

The field's files hold trials. A trial compares a `REFERENCE`, what was enrolled, with a `PROBE`,
what was presented. Every sheet of trials leaves here with a `TRIAL` column that names each line,
perhaps not uniquely; `trials.py` makes attempts of them.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import polars as pl

from fusiond.errors import InputError, suggestion
from fusiond.tables import cells
from fusiond.tables.sheet import Sheet
from fusiond_client.labels import Label, label_of

REFERENCE = "REFERENCE"
PROBE = "PROBE"
TRIAL = "TRIAL"
_OURS = {"reference": REFERENCE, "probe": PROBE}

# Files with no header. The first layout whose `label` and `score` columns hold labels and numbers
# is taken, so those with a label come first.
_SCORE_LAYOUTS = (
    "score",
    "label score",  # bob.measure
    "score label",  # Kaldi's compute-eer
    "probe score",  # ASVspoof submissions
    "attack_type label score",  # ASVspoof 2019, speaker scores
    "probe label score",
    "probe score label",
    "reference probe score",  # Kaldi
    "score reference probe",  # VoxCeleb
    "probe attack_type label score",  # ASVspoof 2019, countermeasure scores
    "reference probe label score",
    "reference probe score label",
    "label reference probe score",
    "claimed_id real_id test_label score",  # bob's four columns
    "reference probe attack_type label score",  # SASV 2022
    "claimed_id model_label real_id test_label score",  # bob's five columns
)
_KEY_LAYOUTS = (
    "probe label",
    "reference probe label",  # Kaldi
    "label reference probe",  # VoxCeleb
    "reference probe attack_type label",  # ASVspoof 2019, speaker protocol
    "claim probe environment attack_type label",  # ASVspoof 2019, countermeasure protocol
    "claim probe codec transmission attack_type label trim subset",  # ASVspoof 2021 LA
)

_BOB_PROBES = ("probe_key", "probe_template_id", "probe_reference_id")
_BOB_REFERENCES = ("bio_ref_key", "bio_ref_template_id", "bio_ref_reference_id")
_NIST = {"modelid": REFERENCE, "segmentid": PROBE, "targettype": "label", "llr": "score"}
HEADER_WORDS = {*_NIST, *_BOB_PROBES, *_BOB_REFERENCES, "claimed_id", "real_id"}

_NO_ATTACK = ["", "-", "none", "nan", "bonafide"]
_MOST_LABEL_WORDS = 20
_PERSON_ENDS = ("/", "-", "_")


def standardised(
    sheet: Sheet, columns: Mapping[str, str], words: Mapping[str, str], is_key: bool = False
) -> Sheet:
    """`columns` and `words` are the user's. A key has labels, where other sheets have scores."""
    is_trials = not sheet.has_header and "attempt" not in columns
    if columns:
        sheet = _renamed(sheet, _mapped(sheet, columns))
    elif not sheet.has_header:
        layout = _recognised(sheet, words, is_key)
        sheet = replace(_renamed(sheet, layout), recognised=layout)
        if "label" in sheet.cells:
            sheet = sheet.with_columns({"label": _plain_labels(sheet.cells["label"])})
    elif {"modelid", "segmentid"} <= sheet.spelling.keys() and "attempt" not in sheet.spelling:
        sheet = _from_nist(sheet)
    if words and "label" in sheet.cells:
        meant = _text("label").str.to_lowercase().replace_strict(words, default=pl.col("label"))
        sheet = sheet.with_columns({"label": meant})

    names = sheet.spelling.keys()
    if {"claimed_id", "real_id", "test_label", "score"} <= names:
        sheet = _from_bob_columns(sheet)
    elif "score" in names and not names.isdisjoint(_BOB_PROBES):
        sheet = _from_bob_csv(sheet)
    elif PROBE in names and "attempt" not in names:
        sheet = _from_pairs(sheet)
    elif is_trials:
        sheet = with_nameless_trials(sheet, "")
    if "attack_type" in sheet.cells:
        is_none = _text("attack_type").str.to_lowercase().is_in(_NO_ATTACK)
        sheet = sheet.with_columns({"attack_type": pl.when(~is_none).then(_text("attack_type"))})
    return sheet


def with_nameless_trials(sheet: Sheet, name: str) -> Sheet:
    """Each line that is not empty is a trial, told from the others only by its place."""
    filled = pl.any_horizontal(pl.all().str.strip_chars() != "")
    return sheet.with_columns({TRIAL: pl.when(filled).then(pl.lit(name))})


def _text(name: str) -> pl.Expr:
    return pl.col(name).str.strip_chars()


def _joined(names: list[str]) -> pl.Expr:
    return pl.concat_str(map(_text, names), separator="/")


def _mapped(sheet: Sheet, columns: Mapping[str, str]) -> dict[str, str]:
    """Our names for the file's columns."""
    for theirs in columns.values():
        if theirs not in sheet.spelling:
            hint = suggestion(theirs, list(sheet.spelling)[:50])
            raise InputError(f"{sheet.title} has no column {theirs!r}: {hint}")
    if not sheet.has_header:
        unused = [number for number in sheet.spelling if number not in columns.values()]
        if unused:
            sheet.notes.append(f"{sheet.title}: left out, as not named: column {', '.join(unused)}")
    return dict(columns)


def _renamed(sheet: Sheet, columns: Mapping[str, str]) -> Sheet:
    """`columns` has the file's name for each of ours. With a header, the others stay too."""
    named = {_OURS.get(ours, ours): theirs for ours, theirs in columns.items()}
    if sheet.has_header:
        named = {name: name for name in sheet.spelling if name not in named.values()} | named
    spelling = {}
    for ours, theirs in named.items():
        # A class takes its name from the spelling of its column.
        keeps_spelling = sheet.has_header and (ours == theirs or ":" not in ours)
        spelling[ours] = sheet.spelling[theirs] if keeps_spelling else ours
    renamed = pl.DataFrame([sheet.cells[theirs].alias(ours) for ours, theirs in named.items()])
    return replace(sheet, cells=renamed, spelling=spelling)


def _recognised(sheet: Sheet, words: Mapping[str, str], is_key: bool) -> dict[str, str]:
    """The number of each column of the first layout that a sheet with no header fits."""

    @cache
    def labels_in(number: str) -> set[str]:
        return _label_words(sheet.cells[number], words)

    def fits(layout: dict[str, str]) -> bool:
        if "score" in layout and not cells.is_numeric(sheet, layout["score"]):
            return False
        if "label" not in layout:
            return not _has_stray_scores(sheet, layout)
        labels = labels_in(layout["label"])
        if not labels:
            return False
        if len(layout) > 3 and all(word.lstrip("+-").isdigit() for word in labels):
            return _are_digits_labels(sheet, layout, labels)
        if "attack_type" in layout and len(layout) < 5:
            return _has_attack_types(sheet, layout)
        return True

    numbers = sheet.cells.columns
    layouts = [names.split() for names in (_KEY_LAYOUTS if is_key else _SCORE_LAYOUTS)]
    layouts = [names for names in layouts if len(names) == len(numbers)]
    candidates = [dict(zip(names, numbers, strict=True)) for names in layouts]
    fitting = [layout for layout in candidates if fits(layout)]
    option = (
        "--label-columns reference=1,probe=2,label=3" if is_key else "--columns label=1,score=2"
    )
    if not fitting:
        raise InputError(
            f"{sheet.title} has no header row that names its columns, and its {len(numbers)} "
            f"columns fit no known layout: say what they hold, as in {option}"
        )
    if len({layout["label"] for layout in fitting if "label" in layout}) > 1:
        raise InputError(
            f"{sheet.title} has no header row, and more than one column could be the label: "
            f"say which, as in {option}"
        )
    return fitting[0]


def _plain_labels(column: pl.Series) -> pl.Series:
    """numpy saves -1 as -1.000e+00, and a word processor changes its minus."""
    words = column.str.strip_chars().str.to_lowercase().str.replace("\u2212", "-")
    return words.str.replace(r"(\d)\.0*(e\+0+)?$", "${1}")


def _label_words(column: pl.Series, words: Mapping[str, str]) -> set[str]:
    """The words in a column of labels, or none if it holds something else."""
    if column.head(1000).n_unique() > _MOST_LABEL_WORDS:
        return set()
    column = _plain_labels(column)
    column = column.filter(column != "")
    counts = column.value_counts().rows()
    known = {word: n for word, n in counts if word in words or label_of(word) is not None}
    if len(known) == len(counts):
        return set(known)
    # A misspelt label should be reported as one. But 0 and 1 among other numbers are no labels.
    spelt_out = sum(n for word, n in known.items() if word[:1].isalpha())
    return set(known) if 2 * spelt_out > column.count() else set()


def _are_digits_labels(sheet: Sheet, layout: dict[str, str], labels: set[str]) -> bool:
    """In bob's files, a person or a sample may be called 0 or 1.

    There, the real id is the claimed one on genuine lines, which a probe never is.
    """
    real_id = "2" if len(layout) == 4 else "3"
    is_bob = (sheet.cells["1"] == sheet.cells[real_id]).any()
    return len(labels) > 1 and not is_bob and "attack_type" not in layout


def _has_attack_types(sheet: Sheet, layout: dict[str, str]) -> bool:
    kinds = sheet.cells[layout["attack_type"]].str.strip_chars().str.to_lowercase()
    return "reference" in layout or bool(kinds.is_in(_NO_ATTACK).any())


def _has_stray_scores(sheet: Sheet, layout: dict[str, str]) -> bool:
    """Whether a column that the layout takes for an id holds fractions."""
    ids = (number for name, number in layout.items() if name != "score")
    return any(cells.is_fractions(sheet, number) for number in ids)


def _from_nist(sheet: Sheet) -> Sheet:
    sheet = _renamed(sheet, {ours: name for name, ours in _NIST.items() if name in sheet.spelling})
    if "side" not in sheet.cells:
        return sheet
    return sheet.with_columns({PROBE: _joined([PROBE, "side"])}).without({"side"})


def _from_pairs(sheet: Sheet) -> Sheet:
    ids = [name for name in (REFERENCE, PROBE) if name in sheet.cells]
    sheet = sheet.with_columns({TRIAL: _joined(ids), PROBE: _text(PROBE)})
    if REFERENCE in ids and "label" in sheet.cells and "claim" not in sheet.cells:
        sheet = sheet.with_columns(_people_of_pairs(sheet))
    return sheet


def _people_of_pairs(sheet: Sheet) -> dict[str, pl.Expr | pl.Series]:
    """Speaker lists often begin each id with its person, as in id10270/x6u/00001.wav.

    That is believed only where it gives back every label. Else the reference is the claim.
    """
    if "subject" in sheet.cells:
        return {}
    words = sheet.cells["label"].drop_nulls().unique()
    genuine = pl.col("label").is_in([w for w in words if label_of(w) == Label.GENUINE])
    impostor = pl.col("label").is_in([w for w in words if label_of(w) == Label.IMPOSTOR])
    for end in _PERSON_ENDS:
        claim = _text(REFERENCE).str.split(end).list.first()
        subject = pl.col(PROBE).str.split(end).list.first()
        wrong = (genuine & (claim != subject)) | (impostor & (claim == subject))
        if sheet.cells.select(genuine.any() & impostor.any() & ~wrong.any()).item():
            return {"claim": claim, "subject": subject}
    return {"claim": _text(REFERENCE)}


def _from_bob_columns(sheet: Sheet) -> Sheet:
    ids = [name for name in ("claimed_id", "model_label", "test_label") if name in sheet.cells]
    real = _text("real_id")
    is_attack = real.str.to_lowercase().str.starts_with("attack")
    kind = real.str.extract(r"(?i)^attacks?[/_:-]?(.*)").replace("", "attack")
    return _from_people(sheet, ids, "claimed_id", pl.when(~is_attack).then(real), kind)


def _from_bob_csv(sheet: Sheet) -> Sheet:
    names = sheet.spelling.keys()
    # Before bob had subject ids, its reference ids named the people.
    for kind in ("subject_id", "reference_id"):
        claim = f"bio_ref_{kind}"
        subject = f"probe_{kind}"
        if {claim, subject} <= names:
            break
    else:
        return sheet
    references = [name for name in _BOB_REFERENCES if name in names and name != claim]
    probes = [name for name in _BOB_PROBES if name in names]
    attack: pl.Expr = pl.lit(None, pl.String)
    if "probe_attack_type" in names:
        attack = _text("probe_attack_type")
        attack = pl.when(~attack.str.to_lowercase().is_in(_NO_ATTACK)).then(attack)
    return _from_people(sheet, [claim, *references[:1], probes[0]], claim, _text(subject), attack)


def _from_people(
    sheet: Sheet, ids: list[str], claim: str, subject: pl.Expr, attack_type: pl.Expr
) -> Sheet:
    """Only attacks get a label here. The others get theirs when claim and subject are compared."""
    return sheet.with_columns(
        {
            TRIAL: _joined(ids),
            REFERENCE: _joined(ids[:-1]),
            PROBE: _text(ids[-1]),
            "claim": _text(claim),
            "subject": subject,
            "attack_type": attack_type,
            "label": pl.when(attack_type.is_not_null()).then(pl.lit("attack")),
        }
    )
