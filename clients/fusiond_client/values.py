"""Turns what callers pass into plain numbers and text, at once.

A model's output is often a view of a buffer that the next frame overwrites, so nothing of the
caller's is kept. Arrays and tensors are known by `tolist`, so no array library is imported. Whether
a number is in range is for the daemon to say, since that depends on the policy.
"""

import struct
from collections.abc import Iterable, Mapping, Set
from typing import Any, SupportsFloat, SupportsInt, TypeAlias

from fusiond_client.errors import InvalidValueError
from fusiond_client.wire import MAX_CANDIDATES, MAX_GALLERY

Id: TypeAlias = str | SupportsInt  # text, an integer or a UUID
Number: TypeAlias = SupportsFloat
Posterior: TypeAlias = Iterable[Number] | Mapping[Any, Number]
Candidates: TypeAlias = Mapping[Any, Number] | Iterable[tuple[Id, Number]]
Column: TypeAlias = list[Any] | bytes  # bytes hold little-endian float64, row after row


def _plain(value: Any) -> Any:
    """An array or a tensor as nested lists, or as one item if it has no dimensions."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "numpy"):
        return value.numpy().tolist()
    return value


def _only_item(value: Any) -> Any:
    item = _plain(value)
    if item is not value:
        while isinstance(item, list) and len(item) == 1:
            item = item[0]
    return item


def _wrong(name: str, wanted: str, value: object) -> InvalidValueError:
    # The value itself may be personal, and errors end up in logs.
    return InvalidValueError(f"{name} must be {wanted}, not {type(value).__name__}")


def _is_many(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray | Set)


def number(name: str, value: object) -> float:
    """A boolean is a verdict and not a score: True would count as certainty.

    >>> number("score", 1)
    1.0
    """
    if type(value) is float:
        return value
    item = _only_item(value)
    if isinstance(item, bool | str | complex) or not hasattr(item, "__float__"):
        raise _wrong(name, "one number", item)
    try:
        return float(item)
    except (TypeError, ValueError, OverflowError):
        raise _wrong(name, "one number that fits a float", item) from None


def text(name: str, value: object) -> str:
    """An id as the daemon knows it.

    >>> text("claim", 7)
    '7'
    """
    if type(value) is str:
        return value
    item = _only_item(value)
    if isinstance(item, str):
        return str.__str__(item)  # an enum's value, and not its name
    if isinstance(item, int) and not isinstance(item, bool):
        return str(int(item))
    from uuid import UUID  # slow to import, and rarely needed

    if isinstance(item, UUID):
        return str(item)
    raise _wrong(name, "text, an integer or a UUID", item)


def flag(name: str, value: object) -> bool:
    item = _only_item(value)
    if item is None or (isinstance(item, int) and item in (0, 1)):
        return bool(item)
    raise _wrong(name, "True or False", item)


def class_names(names: Any) -> list[str]:
    """A classifier fitted on booleans has False and True for its classes."""
    if names is None:
        # A classifier sorts its classes, so an order taken on trust gives one person another's.
        raise InvalidValueError(
            "posterior does not say which number is whose: add classes=classifier.classes_, "
            'or a list such as classes=["impostor", "genuine"]'
        )
    if not _is_many(names):
        raise _wrong("classes", "a list of names", names)
    items = map(_only_item, names)
    return [str(item) if isinstance(item, bool) else text("a class", item) for item in items]


def posterior(value: Any, classes: Any = None) -> tuple[list[float], list[str]]:
    """The probabilities, and the names of their classes.

    >>> posterior({"genuine": 0.9, "impostor": 0.1})
    ([0.9, 0.1], ['genuine', 'impostor'])
    >>> posterior([[0.9, 0.1]], classes=["genuine", "impostor"])
    ([0.9, 0.1], ['genuine', 'impostor'])
    """
    if _is_by_name(value):
        if classes is not None:
            raise InvalidValueError("a posterior by name needs no classes")
        names = list(value.keys())
        return [number("posterior", value[name]) for name in names], class_names(names)
    probabilities = _probabilities(value)
    names = class_names(classes)
    if len(names) != len(probabilities):
        raise InvalidValueError(
            f"posterior has {len(probabilities)} numbers, for {len(names)} classes"
        )
    return probabilities, names


def _is_by_name(value: Any) -> bool:
    """A pandas Series has keys too. Those that it was given by default are only positions."""
    return hasattr(value, "keys") and type(value.keys()).__name__ != "RangeIndex"


def _probabilities(value: Any) -> list[float]:
    """From a flat list or array, or from the one row that `predict_proba` gives for one sample."""
    items = _plain(value)
    if not _is_many(items):
        raise _wrong("posterior", "a list of probabilities, or a mapping by class", items)
    items = list(items)
    if len(items) == 1 and isinstance(items[0], list):
        items = items[0]
    return _floats("posterior", items)


def candidate_list(candidates: Any, gallery: object) -> tuple[dict[str, float], int]:
    """The raw score of each listed person, and how many people were compared.

    >>> candidate_list([("ann", 0.75), (7, 0)], gallery=250)
    ({'ann': 0.75, '7': 0.0}, 250)
    """
    if candidates is None:
        raise InvalidValueError("gallery needs candidates: give {} if nobody matched")
    if gallery is None:
        raise InvalidValueError("candidates needs gallery, the number of people compared")
    scores = _scores_by_name(candidates)
    if len(scores) > MAX_CANDIDATES:
        raise InvalidValueError(
            f"candidates holds {len(scores)} people: send the best {MAX_CANDIDATES} at most"
        )
    size = gallery if type(gallery) is int else number("gallery", gallery)
    if not 0 <= size <= MAX_GALLERY or size % 1:
        raise InvalidValueError(f"gallery must be a whole number from 0 to {MAX_GALLERY:,}")
    if size < len(scores):
        raise InvalidValueError(f"gallery is {size:.0f}, but {len(scores)} people are listed")
    return scores, int(size)


def _scores_by_name(candidates: Any) -> dict[str, float]:
    if type(candidates) is dict:
        names_are_plain = set(map(type, candidates)) <= {str}
        if names_are_plain and set(map(type, candidates.values())) <= {float}:
            return candidates.copy()
    pairs = candidates.items() if hasattr(candidates, "items") else _plain(candidates)
    wanted = "a mapping from name to score, or (name, score) pairs"
    if not isinstance(pairs, Iterable) or isinstance(pairs, str | bytes):
        raise _wrong("candidates", wanted, candidates)
    scores: dict[str, float] = {}
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidValueError(f"candidates must be {wanted}")
        name = text("a candidate's name", pair[0])
        if name in scores:
            raise InvalidValueError("candidates lists one person twice: give each their best score")
        scores[name] = number("a candidate's score", pair[1])
    return scores


def _floats(name: str, items: list[Any]) -> list[float]:
    if set(map(type, items)) <= {float}:
        return items[:]
    return [number(name, item) for item in items]


def packed(numbers: list[Any]) -> Column:
    """As bytes, which the daemon reads fastest, unless some are None."""
    try:
        return struct.pack(f"<{len(numbers)}d", *numbers)
    except struct.error:
        return numbers


def _is_numeric_array(value: Any, dimensions: int) -> bool:
    """A masked array is not one, since its hidden numbers must stay hidden."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return (
        type(value).__name__ == "ndarray" and kind in ("f", "i", "u") and value.ndim == dimensions
    )


def listed(name: str, value: Any) -> list[Any] | None:
    """A copy of a column, or None if this is one value for every row."""
    items = _plain(value)
    if isinstance(items, Mapping):
        raise _wrong(name, "one value or a column of them", items)
    return list(items) if _is_many(items) else None


def number_column(name: str, value: Any) -> tuple[Column, int] | None:
    """The column and its length, or None if this is one value for every row."""
    if _is_numeric_array(value, 1):
        return value.astype("<f8", copy=False).tobytes(), len(value)
    items = listed(name, value)
    if items is None:
        return None
    if not set(map(type, items)) <= {float, type(None)}:
        items = [None if item is None else number(name, item) for item in items]
    return packed(items), len(items)


def posterior_column(value: Any) -> tuple[Column, int]:
    if _is_numeric_array(value, 2):
        return value.astype("<f8", copy=False).tobytes(), len(value)
    # A table's column names would be lost without a word, whatever their order.
    rows = None if hasattr(value, "keys") else listed("posterior", value)
    if rows is None:
        raise _wrong("posterior", "rows of probabilities, with their names in classes", value)
    column: list[list[float] | None] = []
    for row in rows:
        if _is_by_name(row):
            raise _wrong("each posterior", "a list, with the names in classes", row)
        column.append(None if row is None else _probabilities(row))
    return column, len(column)
