"""Publish observations to fusiond and read its decisions. docs/client.md is the guide."""

from fusiond_client.conversation import request
from fusiond_client.decision import Decision, ExpertSummary
from fusiond_client.errors import (
    BufferFullError,
    FusiondError,
    InvalidValueError,
    RefusedError,
    UnreachableError,
)
from fusiond_client.expert import AsyncExpert, Expert
from fusiond_client.labelling import label
from fusiond_client.reader import AsyncReader, Reader
from fusiond_client.session import Session
from fusiond_client.verifier import AsyncVerifier, Verifier

__all__ = [
    "AsyncExpert",
    "AsyncReader",
    "AsyncVerifier",
    "BufferFullError",
    "Decision",
    "Expert",
    "ExpertSummary",
    "FusiondError",
    "InvalidValueError",
    "Reader",
    "RefusedError",
    "Session",
    "UnreachableError",
    "Verifier",
    "label",
    "request",
]
