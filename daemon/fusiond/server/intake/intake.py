"""All that the daemon takes in from one commit to the next. It joins up the forward path:

frame -> decoding -> sequences -> assembly -> routing -> admission -> (the commit) -> replies
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np

from fusiond import limits
from fusiond.backend.interface import Backend, RoutedRows, Submission
from fusiond.columns.arrays import Bools, Floats
from fusiond.keys import Key
from fusiond.server.intake import admission
from fusiond.server.intake.assembly import Assembler
from fusiond.server.intake.delays import Delays
from fusiond.server.intake.rates import RateLimits
from fusiond.server.intake.replies import UNAVAILABLE, Errors, Reply
from fusiond.server.intake.routing import by_route, in_capture_order
from fusiond.server.intake.sequences import Sequences
from fusiond.server.intake.wholes import Whole, Wholes
from fusiond.server.protocol.decoding import (
    UNDECODABLE,
    Flawed,
    SoundBatch,
    decode_batch,
    decode_other,
    decode_single,
    decode_usual_single,
)
from fusiond.server.protocol.logins import Verify
from fusiond.server.protocol.messages import (
    NO_POLICY,
    Peer,
    Refusal,
    Request,
    Single,
    Source,
    UsualSingle,
)
from fusiond.server.protocol.widths import Widths
from fusiond.server.reading.reads import Read
from fusiond.server.transport.sockets import REMOVED
from fusiond_client.wire import MAX_DELAYED_ROWS, MAX_MESSAGE_BYTES, Code

_KEY_REMOVED = Refusal(Code.FORBIDDEN, "this key was removed")
_TOO_FAST = Refusal(Code.BUSY, "the limit megabytes_per_second_per_key is reached")
_FLAWED_ROW_COST = 16  # in sound rows, since taking a batch apart is slow


class Intake:
    """Call `take` any number of times, then `submission` once, then `replies` once."""

    def __init__(self, widths: Widths, backend: Backend, rates: RateLimits, delays: Delays) -> None:
        # These two hold only what has yet to be dealt with.
        self.reads: list[tuple[Peer, Read]] = []
        self.requests: list[tuple[Peer, Request]] = []  # of any other kind
        self.logins: list[tuple[Peer, Verify, bool]] = []  # with whether it is not a repeat
        self.messages = 0
        self.bytes = 0  # of the frames, and of the columns that they become
        self.share_bytes = limits.SHARE_BYTES
        self.errors = Errors()
        self.sequences = Sequences(backend, self.errors)
        self._routes = widths.routes
        self._rates = rates
        self._delays = delays
        self._widths = widths
        self._assembler = Assembler()
        self._wholes: list[Whole] = []
        self.filled_a_share = False  # in the last `take`, which may have left messages waiting
        self.has_door_frames = False  # that waited at their sensor
        self._all_requests = 0
        self._patient_messages = 0
        self._asks_for_commit = False
        self._is_closed = False

    @property
    def observations(self) -> int:
        """How many of the messages were not requests."""
        return self.messages - self._all_requests

    @property
    def awaited(self) -> int:
        """How many `end`s, badges and reads of a visit it has. Behind each, somebody may wait."""
        return self._endings + len(self._visits_asked_about())

    @property
    def is_urgent(self) -> bool:
        if self._asks_for_commit or self._endings:
            return True
        # A sensor that flushes pings after its rows. A reader only wants to know the time.
        pinging = {p for p, asked in self.requests if asked.ping is not None and not asked.expert}
        if pinging and not pinging.isdisjoint(self._owed_a_reply()):
            return True
        return self._has_rows_asked_about()

    @property
    def asks_only_of_stored_visits(self) -> bool:
        """Whether it has reads, each with a ticket for an attempt that none of its rows is of."""
        all_have_tickets = 0 < len(self.reads) == len(self._visits_asked_about())
        return all_have_tickets and not self._has_rows_asked_about()

    def _has_rows_asked_about(self) -> bool:
        """They may show that somebody else has stepped up since the last decision."""
        return any(map(self._assembler.has_rows_of, self._visits_asked_about()))

    @property
    def _endings(self) -> int:
        badges = self._widths.badges & self._assembler.experts
        return self._assembler.ends + len(badges) + len(self.logins)

    def _visits_asked_about(self) -> list[str]:
        return [read.attempt for _, read in self.reads if read.ticket is not None and read.attempt]

    @property
    def may_wait(self) -> bool:
        """Whether every observation message says so."""
        return self._patient_messages == self.observations

    @property
    def full(self) -> bool:
        if self._is_closed:
            return True
        return self.messages >= limits.ROUND_MESSAGES or self.bytes >= limits.ROUND_BYTES

    def _owed_a_reply(self) -> set[Peer]:
        others = self.errors.replies + self.sequences.acks()
        return self._assembler.peers() | {peer for peer, _ in others}

    def pop_lone_pings(self) -> list[tuple[Peer, Request]]:
        """Those that need not wait for the commit, since no other reply has to go before theirs."""
        owed = self._owed_a_reply()
        lone = [
            (p, asked) for p, asked in self.requests if asked.ping is not None and p not in owed
        ]
        self.requests = [each for each in self.requests if each[1].ping is None or each[0] in owed]
        return lone

    def take(self, messages: Iterable[tuple[Peer, bytes]]) -> None:
        """Take a share of the messages.

        This loop runs for every message, and a call costs as much as decoding one. So the usual
        case, a single observation that is its sender's next, is dealt with in place. That
        must do just what `Sequences.is_next` does when the seq is the one expected.
        """
        self._delays.measure()
        if self._delays.outage_seconds:
            messages = self._up_to_an_untimed_end(messages)
        add = self._assembler.singles.append
        add_source = self._assembler.sources.append
        row_bytes = self._widths.row_bytes
        bytes_left = self.share_bytes
        taken = 0
        last_peer: Peer | None = None
        in_run_of_batches = bool(self._assembler.sources)
        decode: Callable[[bytes], UsualSingle] = decode_usual_single
        for taken, (peer, frame) in enumerate(islice(messages, limits.SHARE_MESSAGES), 1):  # noqa: B007
            if peer is not last_peer:
                if self._assembler.singles and last_peer and bool(last_peer[0]) != bool(peer[0]):
                    self._assembler.end_run()  # all of a run has keys, or none of it
                # Most that comes with a key is from the client library, which sends only batches.
                in_run_of_batches |= last_peer is None and bool(peer[0])
                last_peer = peer
                key = peer[0]
                progress_of = self.sequences.streams[key]
                progress = None
            size = len(frame)
            bytes_left -= size + row_bytes
            if key and not self._key_may_send(peer, size):
                pass
            elif in_run_of_batches and (batch := decode_batch(frame, self._widths)):
                bytes_left -= max(0, self._take_batch(peer, batch) * row_bytes - size)
            else:
                try:
                    single = decode(frame) if size <= MAX_MESSAGE_BYTES else None
                except UNDECODABLE:
                    single = self._unusual_single(frame) if decode is decode_usual_single else None
                    if single is not None:
                        decode = decode_single
                if single is None:
                    rows = self._take_other(peer, frame)
                    bytes_left -= max(0, rows * row_bytes - size)
                    in_run_of_batches = True
                else:
                    if in_run_of_batches:
                        in_run_of_batches = False
                        self._assembler.end_run()
                    if progress is None or single.sender != progress.sender:
                        progress = progress_of.get(single.sender)
                    if (
                        progress
                        and single.seq == progress.expected
                        and progress.source.peer is peer
                    ):
                        progress.expected += 1
                        add(single)
                        add_source(progress.source)
                    elif self.sequences.is_next(peer, single.sender, single.seq):
                        add(single)
                        add_source(Source(peer, single.sender))
            if bytes_left <= 0:
                break
        if self._assembler.singles:  # a run of small batches is cheaper the longer it grows
            self._assembler.end_run()
        self.filled_a_share = bytes_left <= 0 or taken == limits.SHARE_MESSAGES
        self.messages += taken
        self.bytes += self.share_bytes - bytes_left

    def _up_to_an_untimed_end(
        self, messages: Iterable[tuple[Peer, bytes]]
    ) -> Iterator[tuple[Peer, bytes]]:
        """Untimed rows of one commit count as one instant. After an outage, those behind an `end`
        may be the next person's, so they are left for the next commit."""
        for message in messages:
            yield message
            latest = self._assembler.latest
            if latest is not None and latest.end and latest.time is None:
                self._is_closed = True
                return

    def _unusual_single(self, frame: bytes) -> Single | None:
        """It begins a run of its own, and the rest of the share is decoded as it was."""
        try:
            single = decode_single(frame)
        except UNDECODABLE:
            return None
        self._assembler.end_run()
        return single

    def _key_may_send(self, peer: Peer, size: int) -> bool:
        if peer[0] == REMOVED:
            self.errors.put_off(peer, _KEY_REMOVED)
            return False
        if not self._rates.allows(peer[0], size):
            self.errors.put_off(peer, _TOO_FAST)
            return False
        return True

    def _take_other(self, peer: Peer, frame: bytes) -> int:
        """Anything but a sound single observation. Returns its cost, in rows."""
        try:
            decoded = decode_other(frame, self._widths)
        except Refusal as refusal:
            self.errors.refuse(peer, refusal)
            return 0
        if isinstance(decoded, SoundBatch):
            return self._take_batch(peer, decoded)
        if isinstance(decoded, Flawed):
            return self._take_flawed(peer, decoded)
        if isinstance(decoded, Verify):
            return self._take_logins(peer, decoded)
        self._all_requests += 1
        if decoded.read is not None:
            self.reads.append((peer, decoded.read))
        else:
            self.requests.append((peer, decoded))
            self._asks_for_commit |= decoded.ping is None
        return 0

    def _take_batch(self, peer: Peer, batch: SoundBatch) -> int:
        many = batch.message
        length = batch.length
        if many.may_wait:
            self._patient_messages += 1
            self.has_door_frames |= length <= MAX_DELAYED_ROWS
        if self.sequences.is_next(peer, many.sender, many.seq) and length:
            self._assembler.add_batch(Source(peer, many.sender), many, length)
        return length

    def _take_flawed(self, peer: Peer, flawed: Flawed) -> int:
        if flawed.refusals and flawed.refusals[0][0].code == Code.UNKNOWN_TABLE:
            self.sequences.put_off(peer, flawed.refusals[0][0], flawed.sender, flawed.seq)
        elif self.sequences.is_next(peer, flawed.sender, flawed.seq):
            self._assembler.add_rows(Source(peer, flawed.sender), flawed.seq, flawed.good)
            for refusal, places in flawed.refusals:
                self.errors.refuse(peer, refusal, flawed.seq, places)
        rows = len(flawed.good) + sum(len(places) for _, places in flawed.refusals)
        return rows * _FLAWED_ROW_COST

    def _take_logins(self, peer: Peer, message: Verify) -> int:
        is_new = self.sequences.is_next(peer, message.sender, message.seq)
        if is_new or self.sequences.has_had(peer, message.sender, message.seq):
            self.logins.append((peer, message, is_new))
        return sum(login.most_rows for login in message.verify)

    def add_wholes(self, source: Source, seq: int, wholes: list[Whole]) -> None:
        """One message's. Call it after the last `take`."""
        rows = {place: row for own in wholes for place, row in enumerate(own.rows, own.place)}
        self._assembler.add_rows(source, seq, rows)
        self._wholes += wholes

    def submission(self, keys: Mapping[str, Key], wall: float, arrived_by: float) -> Submission:
        """All that is fit to commit. The other rows get their errors."""
        positions = self.sequences.positions()
        received = self._assembler.finish()
        if received is None:
            return Submission(positions=positions, arrived_by=arrived_by)
        waited = self._waited(len(received.batch))
        refused: defaultdict[tuple[Code, str], Bools] = defaultdict(
            lambda: np.zeros(len(received.batch), bool)
        )
        needs_merging = received.captured is not None and len(self._assembler.peers()) > 1
        connections = self._assembler.connections() if needs_merging else None
        wholes = Wholes(self._wholes, len(received.batch)) if self._wholes else None
        parts = []
        for route, places, own in by_route(self._routes, received):
            if route is None:
                refused[Code.BAD_VALUE, NO_POLICY][places] = True
                continue
            own_waits = None if waited is None else waited[places]
            batch, faults = admission.check(route.policy, own, keys, wall, own_waits)
            good = np.ones(len(batch), bool)
            for fault in faults:
                refused[fault.code, fault.message][places[fault.rows & good]] = True
                good &= ~fault.rows
            if wholes:
                good &= wholes.kept(places, faults)
            if not good.all():
                batch = batch[good]
                places = places[good]
            if connections is not None and batch.age is not None and len(batch):
                order = in_capture_order(batch.age, connections[places])
                batch = batch[order]
                places = places[order]
            if len(batch):
                provenance = partial(self._assembler.provenance, places)
                parts.append(RoutedRows(route.name, batch, provenance))
        for (code, message), rows in refused.items():
            details = {"time": wall} if code == Code.STALE else {}
            loose = rows & wholes.loose_rows if wholes else rows
            for source, seq, listed in self._assembler.messages_of(loose):
                self.errors.refuse(source.peer, Refusal(code, message), seq, listed, **details)
        return Submission(parts, positions, wall, arrived_by)

    def _waited(self, rows: int) -> Floats | None:
        """How long each row may have waited, where that is too long. NaN for the others."""
        delays = self._delays
        harmless = self._routes.shortest_max_age_seconds
        senders = {s: delay for s, delay in delays.of_senders().items() if delay.seconds > harmless}
        outage = delays.outage_seconds > harmless
        if not outage and not senders:
            return None
        waited = np.full(rows, delays.outage_seconds if outage else np.nan)
        for row, (source, seq) in enumerate(self._assembler.senders_of_rows() if senders else ()):
            delay = senders.get(source.sender or "")
            if delay and 0 < seq <= delay.last_seq:
                waited[row] = np.fmax(waited[row], delay.seconds)
        return waited

    def replies(self, committed: bool) -> list[Reply]:
        """Errors, then acks. If the commit failed, no seq was used up and nothing was taken."""
        if committed:
            return self.errors.replies + self.sequences.acks()
        peers = self.sequences.abandon() | self._assembler.peers()
        peers |= {peer for peer, _ in self.errors.replies}
        self.errors.counts = Counter({Code.UNAVAILABLE: self.observations})
        return [(peer, UNAVAILABLE.reply()) for peer in peers]
