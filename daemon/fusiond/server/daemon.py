"""The loop: take messages, commit, and only then reply."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import msgspec

from fusiond.backend.clock import Clock
from fusiond.backend.interface import Committed, Submission
from fusiond.backend.ledger import Event
from fusiond.backends import open_backend
from fusiond.config import Config
from fusiond.errors import InputError, StoreError, suggestion
from fusiond.history.labels import BadStatementError
from fusiond.keys import Keyring
from fusiond.limits import BRIEF_ROWS_JUDGED, ROUND_READ_SECONDS
from fusiond.server.confirming import confirm
from fusiond.server.intake.delays import Delays
from fusiond.server.intake.intake import Intake
from fusiond.server.intake.rates import RateLimits
from fusiond.server.intake.replies import UNAVAILABLE
from fusiond.server.labelling import Found, Labeller
from fusiond.server.logins import Logins
from fusiond.server.monitoring.http import MetricsServer
from fusiond.server.monitoring.monitor import Monitor
from fusiond.server.pacing import Crowd, Pacer
from fusiond.server.protocol.messages import REQUESTS, Confirm, Peer, Refusal, Request
from fusiond.server.protocol.widths import Widths
from fusiond.server.reading.decision_cache import Page
from fusiond.server.reading.hand_overs import HandOvers
from fusiond.server.reading.readers import Readers
from fusiond.server.transport.sockets import Sockets
from fusiond.state_folder import locked
from fusiond_client.wire import Code

log = logging.getLogger("fusiond")

_CHORE_SECONDS = 0.2
_WAIT_FOR_DEADLINE_SECONDS = 0.06
_TICKETS_SECONDS = 0.002  # for which a commit may wait while they are answered
_LABEL_SECONDS = 0.01  # between looks at the thread that finds labels' decisions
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
            self._pacer = Pacer(self._sockets.wait, self._crowd, self._clock)
            self._labeller = stack.enter_context(closing(Labeller(config)))
            self._monitor = Monitor(
                config, self._clock, self._backend, self._sockets, self._labeller
            )
            if config.metrics:
                stack.callback(MetricsServer(self._monitor, *config.metrics).close)
            hand_overs = stack.enter_context(closing(HandOvers(config.state_dir)))
            reads = config.limits.waiting_reads_per_key
            self._readers = Readers(self._backend, self._reply, hand_overs, reads, self._clock)
            self._logins = Logins(
                self._backend, self._readers, self._keyring, self._reply, self._clock
            )
            self._widths = Widths(self._backend.routes)
            self.close = stack.pop_all().close

    def run(self, between_rounds: Callable[[], None] = lambda: None) -> None:
        """Until `stop`. Calls back several times a second for as long as the loop runs."""
        while not self._stopping:
            if time.monotonic() >= self._next_chores:
                self.chores()
                between_rounds()
            # Rows that are waiting for their commit do not get it early for the sake of chores.
            self.run_round(_CHORE_SECONDS if self._next_chores else 0.0)

    def reload(self, load: Callable[[], Config]) -> bool:
        """Swap in what `load` gives, or else change nothing. Call it only between rounds."""
        try:
            config, waiting = _reloaded(self._config, load())
            self._backend.adopt(config)
        except Exception as error:  # whatever is wrong with a file, the doors must go on working
            log.error("the reload failed, and the old settings stay in force: %s", error)
            self._monitor.reload_failed = True
            self._record_reload("failed")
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
        self._record_reload(f"policy {config.routes.hash}")
        if waiting:
            log.warning("these changes need a restart: %s", ", ".join(waiting))
        return True

    def _record_reload(self, detail: str) -> None:
        try:
            self._backend.record(Event(self._clock.wall(), "reload", "signal", detail=detail))
        except StoreError as error:
            self._store_failed(error)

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
        """Gather messages for at most about this long, commit them, and reply."""
        if self._labeller.is_busy:
            wait_seconds = min(wait_seconds, _LABEL_SECONDS)
        round_ends = time.monotonic() + wait_seconds
        pacer = self._pacer
        intake = Intake(self._widths, self._backend, self._rates, self._delays)
        deadline_seconds = self._seconds_until_deadline()
        wait_seconds = min(wait_seconds, deadline_seconds, self._seconds_until_readers())
        pacer.gather(intake, wait_seconds, deadline_seconds)
        self._hear_every_sensor(intake)
        while (seconds := min(self._patience(intake), round_ends - time.monotonic())) > 0:
            self._begin_reads(intake)
            self._readers.serve(time.monotonic(), ROUND_READ_SECONDS)
            self._answer_requests(intake)
            pacer.take_next(intake, min(seconds, self._seconds_until_readers()))
        self._complete_round(intake)

    def _patience(self, intake: Intake) -> float:
        seconds = self._pacer.patience(intake, self._widths.delay_seconds)
        if seconds <= 0:
            return 0.0
        until_deadline = self._seconds_until_deadline()
        # Each commit begets deadlines, so one made just before a deadline's would multiply them.
        if until_deadline < seconds + _WAIT_FOR_DEADLINE_SECONDS:
            return until_deadline
        return seconds

    def _hear_every_sensor(self, intake: Intake) -> None:
        """Just after an outage, so that all that queued shares a commit, and is put in order."""
        until = time.monotonic() + self._delays.seconds_until_all_read()
        while intake.observations and not intake.full and time.monotonic() < until:
            # A sensor that has connected again sends nothing before its pong.
            for peer, ping in intake.pop_lone_pings():
                self._answer(peer, ping)
            self._pacer.take_next(intake, until - time.monotonic())

    def _seconds_until_deadline(self) -> float:
        return self._backend.seconds_until_due() if self._backend.healthy else math.inf

    def _seconds_until_readers(self) -> float:
        return self._readers.seconds_until_due(time.monotonic())

    def _complete_round(self, intake: Intake) -> None:
        began = self._pacer.began
        self._delays.measure()
        self._logins.begin(intake)
        if intake.asks_only_of_stored_visits and self._seconds_until_deadline() > 0:
            # The commit cannot change their answers, so they need not wait for it.
            self._begin_reads(intake)
            self._readers.serve(time.monotonic(), _TICKETS_SECONDS)
        submission = self._submission(intake)

        # A read from "now" must see what the messages that came with it go on to decide.
        self._begin_reads(intake)
        committed = self._commit(submission)
        spent = time.monotonic() - began

        # Decisions go out first, since somebody is standing at a door.
        self._readers.serve(began + spent, self._pacer.seconds_for_readers(spent))
        for peer, reply in intake.replies(committed is not None):
            self._sockets.send(peer, _encode(reply))
        self._pacer.note_replies()

        self._take_stock(intake, submission, committed, spent)
        self._follow_routes()
        self._answer_requests(intake)
        if committed and committed.untidy:
            self._next_chores = 0.0

    def _begin_reads(self, intake: Intake) -> None:
        for peer, read in intake.reads:
            self._readers.begin(peer, read, self._keyring.keys.get(peer[0]), self._pacer.began)
        intake.reads.clear()

    def _answer_requests(self, intake: Intake) -> None:
        for peer, request in intake.requests:
            self._answer(peer, request)
        intake.requests.clear()
        if self._labeller.is_busy:
            self._store_labels()

    def _store_labels(self) -> None:
        for peer, finding in self._labeller.finished():
            try:
                self._reply(peer, {"labelled": self._record_labels(peer, finding.result)})
            except Refusal as refusal:
                self._reply(peer, refusal.reply())

    def _record_labels(self, peer: Peer, result: Callable[[], Found]) -> int:
        if peer[0] and peer[0] not in self._keyring.keys:
            raise Refusal(Code.FORBIDDEN, "this key was removed")
        try:
            found = result()
            for event in found.events:
                self._backend.record(event)
        except BadStatementError as error:
            raise Refusal(Code.BAD_VALUE, f"label[{error.index}]: {error}") from None
        except (InputError, StoreError) as error:
            log.error("labels cannot be stored: %s", error)
            raise Refusal(UNAVAILABLE.code, UNAVAILABLE.message) from None
        return found.decisions

    def _take_stock(
        self, intake: Intake, submission: Submission, committed: Committed | None, spent: float
    ) -> None:
        """Of a round whose replies are out: who is behind, and the figures for monitoring."""
        taken = submission.positions if committed else {}
        self._delays.follow(taken, intake.sequences.to_resend)
        harmless = self._widths.routes.shortest_max_age_seconds
        self._delays.settle(self._sockets.local_drained, harmless)
        self._monitor.refused(intake.errors.counts, intake.sequences.repeats)
        if committed:
            self._monitor.committed(submission.parts, committed, spent)
        # Counting can wait for the chores if there is anything better to do.
        if not self._crowd.beat_seconds and not self._sockets.has_messages:
            self._monitor.catch_up()

    def _submission(self, intake: Intake) -> Submission:
        arrived = self._pacer.arrived
        wall = self._clock.wall() - max(self._clock.now() - arrived, 0.0)
        submission = intake.submission(self._keyring.keys, wall, arrived)
        if self._pacer.doors_in_use:
            return replace(submission, rows_judged=BRIEF_ROWS_JUDGED)
        return submission

    def _commit(self, submission: Submission) -> Committed | None:
        """None if the store failed."""
        if submission.parts:
            self._pacer.hold_next_commit(self._backend.pace_seconds, len(submission.parts))
        self._crowd.add(submission.positions)
        try:
            committed = self._backend.commit(submission)
        except StoreError as error:
            self._store_failed(error)
            self._logins.abandon()
            return None
        self._publish(committed)
        return committed

    def _publish(self, committed: Committed) -> None:
        pages = [Page(issued, self._clock.since_boot()) for issued in committed.issued]
        self._readers.publish(pages)
        for page in pages:
            self._logins.publish(page)
        if committed.forgot:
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
            elif request.label is not None:
                key = self._keyring.keys[peer[0]] if peer[0] else None
                by = _who(peer, request)
                self._labeller.begin(peer, request.label, key, by, self._clock.wall())
                return
            elif request.silent is not None:
                reply = {"silent": self._silent(peer, request.silent)}
            elif request.confirm is not None:
                reply = self._confirm(peer, request.confirm, _who(peer, request))
            elif all(getattr(request, name) is None for name in REQUESTS):
                raise Refusal(Code.MISSING_FIELD, "the request is nil")
            elif peer[0]:
                raise Refusal(Code.FORBIDDEN, "only a local socket may ask that")
            else:
                reply = self._administer(request, _who(peer, request))
        except Refusal as refusal:
            reply = refusal.reply()
        self._reply(peer, reply)

    def _confirm(self, peer: Peer, request: Confirm, by: str) -> dict[str, object]:
        wall = self._clock.wall()
        echo: dict[str, object] = {"tag": request.tag, "time": wall}
        key = self._keyring.keys[peer[0]] if peer[0] else None
        try:
            with self._refusing_failures():
                self._settle(True, confirm(self._backend, request, key, by, wall))
        except Refusal as refusal:
            return refusal.reply() | echo
        return {"confirmed": True, **echo}

    @contextmanager
    def _refusing_failures(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise Refusal(Code.BAD_VALUE, str(error)) from None
        except StoreError as error:
            self._store_failed(error)
            raise Refusal(UNAVAILABLE.code, UNAVAILABLE.message) from None

    def _pong(self, peer: Peer, request: Request) -> dict[str, object]:
        routes = self._backend.routes
        key = peer[0]
        expert = request.expert
        pong: dict[str, object] = {
            "pong": request.ping,
            "time": self._clock.wall(),
            "policy": routes.hash,
            "delay_seconds": self._widths.delay_seconds,
        }
        if expert is None:
            return pong
        if key and expert not in self._keyring.keys[key].experts:
            raise Refusal(Code.FORBIDDEN, "this key may not speak as that expert")
        if expert not in routes.experts:
            hint = suggestion(expert, list(routes.experts))
            raise Refusal(Code.UNKNOWN_EXPERT, f"unknown expert {expert!r}: {hint}")
        self._monitor.heartbeat(expert, peer)
        pong["distances"] = expert in self._widths.distances
        pong["first_frames"] = self._widths.first_frames
        return pong

    def _silent(self, peer: Peer, doors: list[str]) -> dict[str, list[str]]:
        if self._monitor.cluster:
            return {}  # a node hears only the sensors that are connected to it
        routes = self._backend.routes
        return self._monitor.sensors.silent(doors, routes, self._keyring.keys, peer[0])

    def _administer(self, request: Request, by: str) -> dict[str, object]:
        with self._refusing_failures():
            if request.forget is not None:
                return {"forgotten": self._settle(*self._backend.forget(request.forget))}
            if request.lock is not None:
                changed = self._settle(*self._backend.lock(request.lock, by))
                self._readers.begin_epoch()
                return {"changed": changed}
            if request.unlock is not None:
                return {"changed": self._settle(*self._backend.unlock(request.unlock, by))}
            if request.record is not None:
                self._backend.record(request.record)
                return {"recorded": True}
            if request.shut_out:
                return {"shut_out": self._backend.shut_out()}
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
        self._readers.tidy(visits_under_way=self._pacer.doors_in_use)
        self._logins.tidy()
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


def _who(peer: Peer, request: Request) -> str:
    """For the ledger. A local peer, which could write the store itself, is taken at its word."""
    return f"key {peer[0]}" if peer[0] else request.by or "local socket"


def _reloaded(running: Config, on_disk: Config) -> tuple[Config, list[str]]:
    """What to run from now on, and the changed settings that must wait for a restart."""
    differs = {
        "daemon.state_dir": running.state_dir != on_disk.state_dir,
        "daemon.endpoint": running.endpoints != on_disk.endpoints,
        "daemon.metrics": running.metrics != on_disk.metrics,
        "[cluster]": running.cluster != on_disk.cluster,
    }
    waiting = [setting for setting, changed in differs.items() if changed]
    config = replace(
        running, routes=on_disk.routes, retention=on_disk.retention, limits=on_disk.limits
    )
    return config, waiting
