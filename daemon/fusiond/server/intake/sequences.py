"""Sequence numbers: how a message that is sent twice comes to count once.

A sender numbers its messages 1, 2, 3 and so on, in `seq`. For each sender, the store holds one
number, its *position*: the last seq that is dealt with. The position is written in the same commit
as the rows, so after any crash both are there or neither is. Against the next seq expected, a
message is

- **next**: it is dealt with, and uses up its seq, even if it is then refused for a mistake.
  Otherwise one bad message would block its sender for ever.
- **lower**: a repeat, because an ack was lost. It is ignored, and acknowledged again.
- **higher**: something before it was lost. Taking it would move the position past the lost one, so
  the sender is told of the gap, and nothing is taken until that is filled.

A message that is *put off*, because a limit is reached or the store is failing, keeps its seq, so
that the sender can try it again unchanged. An ack is only the position, sent after the commit, and
so covers every message before it. If the commit fails, this object is thrown away, and the next
one starts again from what the store holds.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from fusiond.backend.interface import Backend
from fusiond.backend.senders import SenderId
from fusiond.errors import StoreError
from fusiond.server.intake.replies import UNAVAILABLE, Errors, Reply
from fusiond.server.protocol.messages import Peer, Refusal, Source
from fusiond_client.wire import MAX_ID_BYTES, Code


@dataclass(slots=True)
class Stream:
    """One sender's progress since the last commit."""

    sender: str
    source: Source  # with the connection that it last used
    stored: int  # its position in the store
    expected: int
    repeated: bool = False
    gap_reported: bool = False

    @property
    def position(self) -> int:
        return self.expected - 1


class Sequences:
    """Every sender's progress from one commit to the next."""

    def __init__(self, backend: Backend, errors: Errors) -> None:
        self.streams: defaultdict[str, dict[str | None, Stream]] = defaultdict(dict)  # by key
        self.repeats = 0
        self.to_resend: dict[SenderId, int] = {}  # the highest seq that was seen and not taken
        self._backend = backend
        self._errors = errors
        self._obstacles: dict[str, Refusal | None] = {}  # by key
        self._new_senders: Counter[str] = Counter()  # by key

    def is_next(self, peer: Peer, sender: str | None, seq: int | None) -> bool:
        """Whether to deal with this message now, which uses up its seq. If not, the peer is told
        why. A message with no number is next whenever its key may send."""
        obstacle = self._obstacle(peer[0])
        if obstacle:
            self.put_off(peer, obstacle, sender, seq)
            return False
        if sender is None and seq is None:
            return True
        if sender is None or seq is None:
            refusal = Refusal(Code.MISSING_FIELD, "sender and seq go together")
            self._errors.refuse(peer, refusal, seq)
            return False
        stream = self.streams[peer[0]].get(sender) or self._open(peer, sender, seq)
        if stream is None:
            return False
        if stream.source.peer is not peer:
            stream.source = Source(peer, sender)
        if seq == stream.expected:
            stream.expected += 1
            return True
        if seq < stream.expected:
            stream.repeated = True
            self.repeats += 1
            return False
        self._await_resend((peer[0], sender), seq)
        if not stream.gap_reported:
            stream.gap_reported = True
            gap = Refusal(Code.GAP, f"expected seq {stream.expected}")
            self._errors.refuse(peer, gap, seq, expected=stream.expected)
        return False

    def has_had(self, peer: Peer, sender: str, seq: int) -> bool:
        """Whether a message that `is_next` has just turned down is a repeat."""
        stream = self.streams[peer[0]].get(sender)
        return stream is not None and seq < stream.expected

    def positions(self) -> dict[SenderId, int]:
        """Those that have moved, to be committed with the rows."""
        return {
            (stream.source.peer[0], stream.sender): stream.position
            for stream in self._all()
            if stream.position > stream.stored
        }

    def acks(self) -> list[Reply]:
        """To be sent only once the positions are committed."""
        return [
            (stream.source.peer, {"ack": stream.position})
            for stream in self._all()
            if stream.repeated or stream.position > stream.stored
        ]

    def abandon(self) -> set[Peer]:
        """The commit failed, so all must be sent again. Returns the peers to tell."""
        for sender, seq in self.positions().items():
            self._await_resend(sender, seq)
        return {stream.source.peer for stream in self._all()}

    def _all(self) -> Iterator[Stream]:
        for of_key in self.streams.values():
            yield from of_key.values()

    def _obstacle(self, key: str) -> Refusal | None:
        """What keeps this key from sending. It is looked up once for each commit."""
        if key not in self._obstacles:
            obstacle = None
            if not self._backend.healthy:
                obstacle = UNAVAILABLE
            elif limit := self._backend.congestion(key):
                obstacle = Refusal(Code.BUSY, f"the limit {limit} is reached")
            self._obstacles[key] = obstacle
        return self._obstacles[key]

    def _open(self, peer: Peer, sender: str, seq: int) -> Stream | None:
        key = peer[0]
        if len(sender.encode()) > MAX_ID_BYTES:
            refusal = Refusal(Code.TOO_LARGE, f"sender is longer than {MAX_ID_BYTES} bytes")
            self._errors.refuse(peer, refusal, seq)
            return None
        try:
            stored = self._backend.position(key, sender, seq)
        except StoreError:
            self._obstacles[key] = UNAVAILABLE
            self.put_off(peer, UNAVAILABLE, sender, seq)
            return None
        if not stored:
            if limit := self._backend.congestion(key, self._new_senders[key] + 1):
                refusal = Refusal(Code.BUSY, f"the limit {limit} is reached")
                self.put_off(peer, refusal, sender, seq)
                return None
            self._new_senders[key] += 1
        stream = Stream(sender, Source(peer, sender), stored, expected=stored + 1)
        self.streams[key][sender] = stream
        return stream

    def put_off(self, peer: Peer, refusal: Refusal, sender: str | None, seq: int | None) -> None:
        self._errors.put_off(peer, refusal, sender, seq)
        if sender is not None and seq is not None and len(sender) <= MAX_ID_BYTES:
            self._await_resend((peer[0], sender), seq)

    def _await_resend(self, sender: SenderId, seq: int) -> None:
        self.to_resend[sender] = max(seq, self.to_resend.get(sender, 0))
