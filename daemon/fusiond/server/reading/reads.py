"""The `read` message. docs/protocol.md explains each field."""

from typing import Annotated

from msgspec import Meta, Struct

from fusiond_client.wire import MAX_ID_BYTES, MAX_PAGE_LENGTH, MAX_WAIT_SECONDS

_Id = Annotated[str, Meta(max_length=MAX_ID_BYTES)]
_Seconds = Annotated[float, Meta(ge=0, le=1e12)]


class Read(Struct, forbid_unknown_fields=True):
    after: _Id | int | None = None
    prefix: _Id | None = None
    all_doors: bool | None = None
    attempt: _Id | None = None
    since: _Seconds | None = None
    wait_seconds: Annotated[float, Meta(ge=0, le=MAX_WAIT_SECONDS)] | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_LENGTH)] | None = None
    tag: int | None = None
    # With a ticket, the read asks for the one decision on the attempt's present visit.
    ticket: _Id | None = None
    shared: bool | None = None  # it replaces only the connection's read with the same ticket
    within_seconds: _Seconds | None = None
    since_seconds: _Seconds | None = None
