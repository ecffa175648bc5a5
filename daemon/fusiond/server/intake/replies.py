"""The errors that wait for a commit, since a failed commit makes them untrue."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fusiond.server.protocol.messages import Peer, Refusal
from fusiond_client.wire import Code

UNAVAILABLE = Refusal(Code.UNAVAILABLE, "the store cannot be written; send this again later")

Reply = tuple[Peer, dict[str, Any]]


class Errors:
    def __init__(self) -> None:
        self.replies: list[Reply] = []
        self.counts: Counter[str] = Counter()  # of messages or rows, by code
        self._told_to_wait: set[tuple[Peer, str | None]] = set()

    def refuse(
        self,
        peer: Peer,
        refusal: Refusal,
        seq: int | None = None,
        rows: Sequence[int] = (),
        **details: object,
    ) -> None:
        """`rows` are places in a batch. Without them, the whole message is refused."""
        reply = refusal.reply() | details
        if seq:
            reply["seq"] = seq
        if rows:
            reply["rows"] = rows
        self.replies.append((peer, reply))
        self.counts[refusal.code] += len(rows) or 1

    def put_off(
        self, peer: Peer, refusal: Refusal, sender: str | None = None, seq: int | None = None
    ) -> None:
        """Refuse what may be sent again. One reply for each commit tells a sender enough."""
        if (peer, sender) in self._told_to_wait:
            self.counts[refusal.code] += 1
        else:
            self._told_to_wait.add((peer, sender))
            self.refuse(peer, refusal, seq)
