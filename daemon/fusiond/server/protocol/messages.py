"""What clients may send, as types that decode and check themselves. See docs/protocol.md."""

from typing import Annotated, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from fusiond.backend.ledger import Event
from fusiond.columns.batch import QUALIFIERS
from fusiond.history.labels import Statement
from fusiond.limits import LABELS_PER_REQUEST, MAX_DOORS_ASKED_ABOUT
from fusiond.server.protocol.packed_lists import PackedLists
from fusiond.server.reading.reads import Read
from fusiond_client.wire import MAX_CANDIDATES, MAX_ID_BYTES, Code

_Text = TypeVar("_Text")
_Claim = TypeVar("_Claim")
_Number = TypeVar("_Number")
_Posterior = TypeVar("_Posterior")
_Candidates = TypeVar("_Candidates")
_Flag = TypeVar("_Flag")

Peer = tuple[str, bytes]  # key id, or "" on a local socket, and ZeroMQ's routing id

# The kinds of field in `Observe`. Decoding and assembly go by these, and spell out no others.
NUMBER_FIELDS = ("score", *QUALIFIERS, "time", "gallery")
NAME_FIELDS = ("attempt", "expert", "claim", "version", "classes")  # numbered, as they repeat
LIST_FIELDS = ("posterior", "candidates")  # each row has a list of its own
ROW_FIELDS = ("attempt", "claim", "end", *LIST_FIELDS, *NUMBER_FIELDS)  # may be lists, in a batch
ENVELOPE_FIELDS = ("sender", "seq", "protocol", "may_wait", "permit")  # not of the message's rows

NO_POLICY = "no policy covers this attempt: it starts with no prefix under [policies]"

Id = Annotated[str, Meta(max_length=MAX_ID_BYTES)]
Candidates = Annotated[dict[str, float], Meta(max_length=MAX_CANDIDATES)]
Seq = Annotated[int, Meta(ge=1, le=(1 << 63) - 1)]


class Source(Struct, frozen=True, gc=False):
    """Where a message came from."""

    peer: Peer
    sender: str | None


class Refusal(Exception):
    """The peer's mistake, or a limit: it gets an error, and the daemon carries on."""

    def __init__(self, code: Code, message: str, tag: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.tag = tag  # of a request that could not be decoded

    def copy(self) -> "Refusal":
        """For keeping. One that was raised holds its frames, and so the whole message, in a cycle
        that only the collector would free. Under a flood that comes too late."""
        return Refusal(self.code, self.message, self.tag)

    def reply(self) -> dict[str, object]:
        reply: dict[str, object] = {"error": self.code.value, "message": self.message}
        return reply if self.tag is None else reply | {"tag": self.tag}


class Usual(Struct, Generic[_Text, _Claim, _Number, _Flag], forbid_unknown_fields=True, gc=False):
    """The fields that most observations keep to. Each further one costs time, even if absent."""

    expert: str
    attempt: _Text
    score: _Number | None = None
    sender: str | None = None
    seq: Seq | None = None
    end: _Flag | None = None
    claim: _Claim | None = None
    time: _Number | None = None


class Observe(
    Usual[_Text, _Claim, _Number, _Flag],
    Generic[_Text, _Claim, _Number, _Posterior, _Candidates, _Flag],
):
    """One observation (`Single`), or a batch of them (`Many`)."""

    density: _Number | None = None
    quality: _Number | None = None
    variance: _Number | None = None
    posterior: _Posterior | None = None
    candidates: _Candidates | None = None
    gallery: _Number | None = None
    classes: tuple[str, ...] | None = None
    version: str | None = None
    may_wait: bool | None = None
    permit: Literal["new", "renew"] | None = None  # from a client of release 0.2.0; ignored
    protocol: Literal[1] | None = None


UsualSingle = Usual[str, str, float, bool]
Single = Observe[str, str, float, list[float], Candidates, bool]
Many = Observe[
    str | list[str],
    str | list[str | None],
    float | bytes | list[float | None],
    bytes | list[list[float] | None],
    list[Candidates | None] | PackedLists,
    bool | list[bool | None],
]


class Confirm(Struct, forbid_unknown_fields=True):
    """The word that a person was verified some other way."""

    attempt: Id
    claim: Id
    time: float
    session: bool = False  # start one at the attempt
    tag: int | None = None


class Request(Struct, forbid_unknown_fields=True):
    """Any message that is not an observation."""

    read: Read | None = None
    ping: int | None = None
    expert: Id | None = None
    silent: Annotated[list[Id], Meta(max_length=MAX_DOORS_ASKED_ABOUT)] | None = None
    status: Literal[True] | None = None
    forget: Id | None = None
    lock: Id | None = None
    unlock: Id | None = None
    shut_out: Literal[True] | None = None
    label: Annotated[list[Statement], Meta(max_length=LABELS_PER_REQUEST)] | None = None
    confirm: Confirm | None = None
    record: Event | None = None
    by: Id | None = None  # who a local command says is running it
    protocol: Literal[1] | None = None


REQUESTS = (
    "read",
    "ping",
    "silent",
    "status",
    "forget",
    "lock",
    "unlock",
    "shut_out",
    "label",
    "confirm",
    "record",
)
