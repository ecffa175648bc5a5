"""The base of everything that a policy is made of, and the kinds of number that recur in it."""

from typing import Annotated

from msgspec import Meta, Struct

from fusiond.errors import InputError
from fusiond.limits import MAX_WINDOW_SECONDS

Share = Annotated[float, Meta(gt=0, lt=1)]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Seconds = Annotated[float, Meta(ge=0.001, le=MAX_WINDOW_SECONDS)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Defaults are left out of the JSON, so that a new setting changes no policy's hash."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)
