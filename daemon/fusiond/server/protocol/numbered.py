"""The numbered names of release 0.2.0, which its client sends until a pong no longer offers them.

No table is kept. A message that brings all its own names is spelled out. Any other is put off,
which makes its sender begin a new table and send it again, so an upgrade loses no row.
"""

from typing import Any

import numpy as np
from msgspec import Struct

from fusiond.server.protocol.messages import Refusal
from fusiond.server.protocol.mistakes import convert
from fusiond_client.wire import Code


class _Numbered(Struct):
    known: int  # how many names earlier messages gave
    names: list[str]
    places: bytes


def spelled_out(message: dict[Any, Any]) -> dict[Any, Any]:
    for field in ("attempt", "claim"):
        column = message.get(field)
        if type(column) is dict and "places" in column:
            message = message | {field: _names(convert(column, _Numbered))}
    return message


def _names(column: _Numbered) -> list[str]:
    if column.known:
        raise Refusal(Code.UNKNOWN_TABLE, "no table of names is kept: send the names themselves")
    try:
        return [column.names[place] for place in np.frombuffer(column.places, "<u2").tolist()]
    except (ValueError, IndexError):
        raise Refusal(Code.BAD_VALUE, "places must be uint16 places in names") from None
