"""The HTTP bridge's operation on labels. Its types' docstrings go into the bridge's description."""

import asyncio
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from fusiond.backend.ledger import Truth
from fusiond.bridges.http_api import Operation
from fusiond_client import label


class Label(Struct, forbid_unknown_fields=True):
    """`id` is a decision's `id`, or its `attempt`. `subject` is who it really was."""

    id: Annotated[int, Meta(ge=0, le=(1 << 63) - 1)] | str
    label: Truth
    subject: str | None = None


class Labelled(Struct):
    """How many decisions have the label now."""

    labelled: int


def label_operation(endpoint: str | None, credentials: Path | None, timeout: float) -> Operation:
    def store(body: Label) -> int:
        return label(
            body.id,
            body.label,
            subject=body.subject,
            endpoint=endpoint,
            credentials=credentials,
            timeout=timeout,
        )

    async def handle(body: Label) -> bytes:
        return msgspec.json.encode(Labelled(await asyncio.to_thread(store, body)))

    return Operation("/v1/label", "Say what a decision really was", Label, Labelled, handle)
