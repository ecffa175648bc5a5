"""The one table of words that classes and labels go by, for sensors, the daemon and training.

A class never takes its meaning from its position or from alphabetical order. "genuine" sorts
before "impostor" and "bonafide" before "spoof", so either habit would admit the wrong person.
"""

import re
from collections.abc import Sequence
from enum import IntEnum


class Label(IntEnum):
    """What an attempt really was."""

    IMPOSTOR = 0
    GENUINE = 1
    ATTACK = 2


_WORDS = {
    Label.IMPOSTOR: (
        "impostor imposter intruder nontarget nonmatch nonmated nomatch mismatch different "
        "zeroeffort negative reject rejected denied unauthorised unauthorized false no 0 0.0 -1 "
        "-1.0"
    ),
    Label.GENUINE: (
        "genuine target client match mated same bonafide live real owner legit legitimate "
        "authentic authorised authorized positive accept accepted true yes 1 1.0 +1"
    ),
    Label.ATTACK: "attack attacker spoof spoofed presentationattack pa fake forgery deepfake",
}
_LABEL_OF = {word: label for label, words in _WORDS.items() for word in words.split()}

# Ends the version of scores that were centred on a cohort with no knowledge of who was there.
CENTRED_BLIND = "+cohort"
FORGOTTEN = "forgotten"  # with a number, it takes an erased person's place on others' lists
_NOBODY_WORDS = (
    "unknown unk nobody noone none null nil nan na undefined other stranger background unenrolled "
    "notenrolled unregistered unrecognised unrecognized notrecognised notrecognized notfound "
    f"unidentified outsider nonmember noface nospeech silence noise empty {FORGOTTEN}"
)
# Label words that are also what a person may well be called.
_ALSO_NAMES = ("0", "0.0", "pa")
_PEOPLE_AS_SPELT = ("Nan", "Na")  # no program writes a missing value like this
_NOBODY = frozenset(
    [*_NOBODY_WORDS.split(), *_WORDS[Label.IMPOSTOR].split(), *_WORDS[Label.ATTACK].split()]
).difference(_ALSO_NAMES)
# Shorter words would take in real names and badge numbers, such as Nas, Nils or NO1234.
_STEMS = "|".join(["unk", *sorted(word for word in _NOBODY if word.isalpha() and len(word) > 3)])
_FORM_OF_NOBODY = re.compile(rf"(?:{_STEMS})(?:person|people|face|speaker|voice|user)?s?\d*")
_SEPARATOR = re.compile(r"[ \-_<>\[\]()]")


def _spellings(name: object) -> tuple[str, str]:
    """In lower case, and also without separators. The first keeps the minus of -1."""
    word = str(name).strip().casefold()
    return word, _SEPARATOR.sub("", word)


def label_of(name: object) -> Label | None:
    """What a word for a class means, or None if it is not a known word.

    >>> label_of("Bona fide"), label_of("ann")
    (<Label.GENUINE: 1>, None)
    """
    word, joined = _spellings(name)
    return _LABEL_OF.get(word, _LABEL_OF.get(joined))


def means_nobody(name: object) -> bool:
    """Whether a name stands for "none of the enrolled people", and so may never be accepted.

    Plural and numbered forms count too: face libraries often call strangers unknown_face_1.

    >>> means_nobody("Unknown_2"), means_nobody("ann")
    (True, False)
    """
    if name in _PEOPLE_AS_SPELT:
        return False
    word, joined = _spellings(name)
    joined = joined.replace("/", "").rstrip(".")
    if not word or word in _NOBODY or joined in _NOBODY:
        return True
    return _FORM_OF_NOBODY.fullmatch(joined) is not None


def genuine_place(classes: Sequence[object]) -> int | None:
    """Which of two classes is the genuine one, or None unless both names make that plain.

    >>> genuine_place(["bonafide", "spoof"]), genuine_place(["ann", "bo"])
    (0, None)
    """
    if len(classes) != 2:
        return None
    genuine = [label_of(name) == Label.GENUINE for name in classes]
    if sum(genuine) != 1:
        return None
    place = genuine.index(True)
    other = classes[1 - place]
    if label_of(other) is None and not means_nobody(other):
        return None
    return place
