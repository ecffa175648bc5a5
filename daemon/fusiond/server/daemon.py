"""The loop: take messages, commit, and only then reply."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

import msgspec

from fusiond.backend.clock import Clock
from fusiond.backend.interface import Committed, Submission
from fusiond.backends import open_backend
from fusiond.config import Config
from fusiond.errors import InputError, StoreError, suggestion
from fusiond.keys import Keyring
from fusiond.limits import BRIEF_ROWS_JUDGED, ROUND_ROWS_JUDGED
from fusiond.server.calm import Calms
from fusiond.server.crowd import Crowd
from fusiond.server.delays import Delays
from fusiond.server.hand_overs import HandOvers
from fusiond.server.holding import Holding
from fusiond.server.intake import Intake
from fusiond.server.messages import REQUESTS, Peer, Refusal, Request
from fusiond.server.monitoring.http import MetricsServer
from fusiond.server.monitoring.monitor import Monitor
from fusiond.server.numbered import NameTables
from fusiond.server.pacing import Pacer
from fusiond.server.permits import Permits
from fusiond.server.rates import RateLimits
from fusiond.server.readers import Readers
from fusiond.server.reloading import reloaded
from fusiond.server.replies import UNAVAILABLE
from fusiond.server.sockets import Sockets
from fusiond.server.widths import Widths
from fusiond.state_folder import locked
from fusiond_client.wire import Code

log = logging.getLogger("fusiond")

_RECALL_ALL_SECONDS = 0.25  # for sensors to send what they have kept; rounds go on meanwhile
_CHORE_SECONDS = 0.2
_encode = msgspec.msgpack.Encoder().encode


class Daemon:
    """Runs in rounds. Each round gathers messages, commits them and replies. Between rounds, a few
    times a second, come the chores: keys, pruning and gauges."""

    def __init__(
        self,
        config: Config,
        clock: Clock | None = None,
        stopwatch: Callable[[], float] | None = None,
    ) -> None:
        """`stopwatch` times outages. It is apart from `clock`, so that a test which skips ahead
        in time does not look like a stall."""
        self._config = config
        self._clock = clock or Clock()
        self._keyring = Keyring(config.state_dir)
        self._rates = RateLimits(config.limits.megabytes_per_second_per_key, time.monotonic)
        self._name_tables = NameTables()
        self._crowd = Crowd()
        self._next_chores = 0.0
        self._failing = False
        self._stopping = False
        with ExitStack() as stack:
            stack.enter_context(locked(config.state_dir))
            self._backend = stack.enter_context(closing(open_backend(config, self._clock)))
            self._keyring.refresh()
            self._backend.retain_keys(set(self._keyring.keys))
            self._sockets = Sockets(config, self._keyring, self._backend.bell)
            stack.callback(self._sockets.close)
            self._delays = Delays(
                config.state_dir, self._clock.boot_id, stopwatch or Clock().since_boot
            )
            stack.callback(self._delays.close)
            calms = Calms(self._backend, self._keyring)
            self._permits = Permits(calms, self._backend)
            self._holding = Holding(
                self._sockets.wait,
                self._recall,
                calms,
                self._permits,
                self._crowd,
                self._keyring,
                self._clock,
            )
            self._pacer = Pacer(self._holding.wait, self._crowd)
            self._monitor = Monitor(config, self._clock, self._backend, self._sockets)
            if config.metrics:
                stack.callback(MetricsServer(self._monitor, *config.metrics).close)
            hand_overs = stack.enter_context(closing(HandOvers(config.state_dir)))
            reads = config.limits.waiting_reads_per_key
            self._readers = Readers(self._backend, self._reply, hand_overs, reads, self._clock)
            self._widths = Widths(self._backend.routes)
            self.close = stack.pop_all().close

    def run(self, between_rounds: Callable[[], None] = lambda: None) -> None:
        """Until `stop`. Calls back several times a second for as long as the loop runs."""
        while not self._stopping:
            if time.monotonic() >= self._next_chores:
                self.chores()
                between_rounds()
            self.run_round(self._next_chores - time.monotonic())
        self._take_in_kept_frames()

    def reload(self, load: Callable[[], Config]) -> bool:
        """Swap in what `load` gives, or else change nothing. Call it only between rounds."""
        self._take_in_kept_frames()
        try:
            config, waiting = reloaded(self._config, load())
            self._backend.adopt(config)
        except Exception as error:  # whatever is wrong with a file, the doors must go on working
            log.error("the reload failed, and the old settings stay in force: %s", error)
            self._monitor.reload_failed = True
            return False
        limits = config.limits
        if limits != self._config.limits:
            self._rates = RateLimits(limits.megabytes_per_second_per_key, time.monotonic)
            self._readers.per_key = limits.waiting_reads_per_key
            self._sockets.connections.per_key = limits.connections_per_key
        self._config = config
        self._follow_routes()
        self._monitor.reload_failed = False
        self._monitor.awaiting_restart = waiting
        log.info("reloaded, with policy %s", config.routes.hash)
        if waiting:
            log.warning("these changes need a restart: %s", ", ".join(waiting))
        return True

    def _follow_routes(self) -> None:
        """The backend's are the ones in force: in a cluster, another node may have reloaded."""
        routes = self._backend.routes
        if routes is not self._widths.routes:
            self._widths = Widths(routes)
            self._monitor.follow(routes)

    def stop(self) -> None:
        """Safe in a signal handler. Open windows stay in the store, for the next run."""
        self._stopping = True

    def run_round(self, wait_seconds: float) -> None:
        """Wait at most this long for messages, commit them, and reply."""
        intake = self._new_intake()
        self._pacer.gather(intake, min(wait_seconds, self._seconds_until_due()))
        self._complete_round(intake, self._pacer.began)

    def _new_intake(self) -> Intake:
        return Intake(self._widths, self._backend, self._rates, self._name_tables)

    def _take_in_kept_frames(self) -> None:
        """Before windows are closed from outside. A frame that a sensor was still keeping would
        otherwise miss its window, and could open a new one that accepts."""
        permits = self._permits
        was_suspended = permits.suspended
        permits.suspended = True
        for peer in permits.withdraw_all():
            self._recall(peer)
        deadline = time.monotonic() + _RECALL_ALL_SECONDS
        while not permits.are_all_back and time.monotonic() < deadline:
            self.run_round(deadline - time.monotonic())
        self._commit_held_rows()
        permits.suspended = was_suspended

    def _commit_held_rows(self) -> None:
        if self._holding.holds_rows:
            self._holding.release()
            self._complete_round(self._new_intake(), time.monotonic())

    def _complete_round(self, intake: Intake, began: float) -> None:
        holding = self._holding
        if holding.holds_rows and self._backend.seconds_until_due() <= 0:
            holding.release()
        for messages in holding.remainder():
            if intake.full:
                break
            intake.take(messages)
        self._delays.measure()
        submission = self._submission(intake)

        # A read from "now" must see what the messages that came with it go on to decide.
        for peer, request in intake.requests:
            if request.read is not None:
                self._readers.begin(peer, request.read, self._keyring.keys.get(peer[0]), began)
        # A deadline that has only just come must not be judged without the rows that are held.
        committed = Committed() if holding.holds_rows else self._commit(submission)
        spent = time.monotonic() - began

        # Decisions go out first, since somebody is standing at a door.
        self._readers.serve(began + spent, self._pacer.seconds_for_readers(spent))
        self._acknowledge(intake, committed is not None)
        holding.finish()

        self._take_stock(intake, submission, committed, spent)
        self._follow_routes()
        for peer, request in intake.requests:
            if request.read is None:
                self._answer(peer, request)
        try:
            self._backend.rest()
        except StoreError as error:
            self._store_failed(error)

    def _acknowledge(self, intake: Intake, is_stored: bool) -> None:
        for peer, reply in intake.replies(is_stored):
            if "ack" in reply and not self._holding.is_recalling:
                reply.update(self._permits.grant(peer, reply["ack"], self._clock.now()))
            self._sockets.send(peer, _encode(reply))

    def _take_stock(
        self, intake: Intake, submission: Submission, committed: Committed | None, spent: float
    ) -> None:
        """Of a round whose replies are out: who is behind, and the figures for monitoring."""
        taken = submission.positions if committed else {}
        self._delays.follow(taken, intake.sequences.to_resend)
        harmless = self._widths.routes.shortest_max_age_seconds
        self._delays.settle(self._sockets.local_drained and self._holding.is_empty, harmless)
        self._monitor.refused(intake.errors.counts, intake.sequences.repeats)
        if committed:
            self._monitor.committed(submission.parts, committed, spent)
        if not self._crowd.beat_seconds:
            self._monitor.catch_up()

    def _submission(self, intake: Intake) -> Submission:
        """Held rows that are overdue count as of when they were due."""
        due = self._holding.due
        wall = self._clock.wall() - max(self._clock.now() - due, 0.0)
        submission = intake.submission(self._keyring.keys, wall, self._delays, due)
        return replace(
            submission,
            returning=self._permits.returning(submission.positions),
            rows_judged=BRIEF_ROWS_JUDGED if self._pacer.doors_in_use else ROUND_ROWS_JUDGED,
        )

    def _recall(self, peer: Peer) -> None:
        self._sockets.send(peer, _encode({"recall": True}))

    def _seconds_until_due(self) -> float:
        seconds = self._readers.seconds_until_due(time.monotonic())
        if self._backend.healthy:
            return min(seconds, self._backend.seconds_until_due())
        return seconds

    def _commit(self, submission: Submission) -> Committed | None:
        """None if the store failed."""
        for part in submission.parts:
            self._readers.saw(part)
        if submission.parts:
            self._pacer.hold_next_commit(self._backend.pace_seconds, len(submission.parts))
        self._crowd.add(submission.positions)
        try:
            committed = self._backend.commit(submission)
        except StoreError as error:
            self._store_failed(error)
            return None
        self._permits.take_back(submission.returning)
        self._publish(committed)
        return committed

    def _publish(self, committed: Committed) -> None:
        self._readers.publish(committed.issued)
        if committed.forgot:
            self._name_tables.clear()
            self._readers.drop_cache()

    def _reply(self, peer: Peer, reply: dict[str, object]) -> None:
        if "error" in reply:
            self._monitor.refused(Counter([str(reply["error"])]))
        self._sockets.send(peer, _encode(reply))

    def _answer(self, peer: Peer, request: Request) -> None:
        """Any request but a read."""
        try:
            if request.ping is not None:
                reply = self._pong(peer, request)
            elif all(getattr(request, name) is None for name in REQUESTS):
                raise Refusal(Code.MISSING_FIELD, "the request is nil")
            elif peer[0]:
                raise Refusal(Code.FORBIDDEN, "only a local socket may ask that")
            else:
                reply = self._administer(request)
        except Refusal as refusal:
            reply = refusal.reply()
        self._reply(peer, reply)

    def _pong(self, peer: Peer, request: Request) -> dict[str, object]:
        routes = self._backend.routes
        key = peer[0]
        expert = request.expert
        if expert is not None:
            if key and expert not in self._keyring.keys[key].experts:
                raise Refusal(Code.FORBIDDEN, "this key may not speak as that expert")
            if expert not in routes.experts:
                hint = suggestion(expert, list(routes.experts))
                raise Refusal(Code.UNKNOWN_EXPERT, f"unknown expert {expert!r}: {hint}")
            self._monitor.heartbeat(expert, peer)
        return {
            "pong": request.ping,
            "time": self._clock.wall(),
            "policy": routes.hash,
            "numbered": True,
            "may_wait": self._config.cluster is None,
        }

    def _administer(self, request: Request) -> dict[str, object]:
        try:
            if request.forget is not None:
                self._take_in_kept_frames()
                return {"forgotten": self._settle(*self._backend.forget(request.forget))}
            if request.lock is not None:
                changed = self._settle(*self._backend.lock(request.lock))
                self._readers.begin_epoch()
                return {"changed": changed}
            if request.unlock is not None:
                return {"changed": self._settle(*self._backend.unlock(request.unlock))}
            if request.shut_out:
                return {"shut_out": self._backend.shut_out()}
        except InputError as error:
            raise Refusal(Code.BAD_VALUE, str(error)) from None
        except StoreError as error:
            self._store_failed(error)
            raise Refusal(UNAVAILABLE.code, UNAVAILABLE.message) from None
        return {"status": self._monitor.status()}

    def _settle(self, answer: int, committed: Committed) -> int:
        """Pass on the decisions that a request brought about."""
        self._publish(committed)
        self._monitor.committed((), committed, 0.0)
        self._follow_routes()
        return answer

    def chores(self) -> None:
        self._next_chores = time.monotonic() + _CHORE_SECONDS
        self._refresh_keys()
        self._readers.tidy(visits_under_way=not self._permits.are_all_back)
        self._name_tables.sweep(self._clock.now())
        self._permits.trim(self._clock.now())
        self._crowd.count(self._clock.now())
        try:
            was_healthy = self._backend.healthy
            if self._backend.tidy():
                self._next_chores = 0.0
            if not was_healthy and self._backend.healthy:
                # The failed commit may have reached the disk after all.
                self._readers.drop_cache()
            elif self._failing and was_healthy:
                self._failing = False
                log.warning("the store can be written again")
        except StoreError as error:
            self._store_failed(error)
        self._monitor.tick(self._keyring.keys, len(self._readers), self._pacer.backlogged)

    def _refresh_keys(self) -> None:
        had_keys = bool(self._keyring.keys)
        try:
            if not self._keyring.refresh():
                return
            log.info("keys reloaded: %d are valid", len(self._keyring.keys))
        except InputError as error:
            log.error("no key is valid: %s", error)
            if not had_keys:
                return
        self._backend.retain_keys(set(self._keyring.keys))
        self._readers.retain_keys(set(self._keyring.keys))

    def _store_failed(self, error: StoreError) -> None:
        if not self._failing:
            log.error("nothing is acknowledged until the store recovers: %s", error)
        self._failing = True
