"""`Ledger` on JetStream."""

from collections.abc import Iterator

from fusiond.backend.ledger import Event, EventChange, decode_event, encode_event
from fusiond.cluster.log import StoredMessage
from fusiond.cluster.streams import Streams


class ClusterLedger:
    """For any thread but the bus's. It needs no running node."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._run = streams.bus.run

    def _stored_events(self, after: int) -> Iterator[StoredMessage]:
        if self._run(self._streams.is_migrated()):
            yield from self._streams.bus.iterate(self._streams.ledger.scan(after))

    def events(self, after: int = 0) -> Iterator[tuple[int, Event]]:
        return ((stored.seq, decode_event(stored.body)) for stored in self._stored_events(after))

    def record(self, event: Event) -> None:
        self._run(self._streams.migrate())
        self._run(self._streams.ledger.append(encode_event(event)))

    def amend_events(self, change: EventChange, then: Event | None = None) -> None:
        for stored in self._stored_events(0):
            event = decode_event(stored.body)
            amended = change(event)
            if amended != event:
                self._run(self._streams.ledger.amend(stored, encode_event(amended)))
        if then:
            self.record(then)
