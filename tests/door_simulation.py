"""A seeded door, through the real client, sockets and daemon, on a clock that the test moves.

Members and strangers come under one id while the daemon restarts, its wall clock steps, its disk
fills, sensors are lost or stall, and controllers crash. There are two assertions: in `World.open`,
that only a member is let in, and in `World.expect_opening`, that each is while no fault is acting.
In a third of the seeds nobody claims a name, and the sensors send candidate lists.

    python tests/door_simulation.py 1000

A seed fixes the policy, the people and the faults. The sockets are real, so a message may still
come a tick earlier or later from run to run.
"""

import logging
import random
import resource
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from unittest.mock import patch

from fusiond_client import Expert, FusiondError, Reader, Session, clock, conversation, in_process
from fusiond_client.delivery import Delivery, deliveries
from serving import site_for

DOOR = "door-1"
MEMBERS = ("ann", "bo")
TICK = 0.25
WINDOW = 2.0
MAX_AGE = 3.0
# A frame may wait, then sit in a window, and then its accept lasts. A member waits that long.
PATIENCE = MAX_AGE + WINDOW + MAX_AGE + 1
HOP = 0.5
FRAME = 0.125
RECOVERY = 2 * MAX_AGE + WINDOW  # after a fault, until nothing of it can be left


def is_search(seed):
    return seed % 3 == 0


class WrongOpening(AssertionError):
    pass


class NeedlessRefusal(AssertionError):
    pass


class World:
    """The daemon, the sensors, the clocks, and who is at the door."""

    def __init__(self, seed, site, experts):
        self.seed = seed
        self.site = site
        self.searching = is_search(seed)
        self.random = random.Random(seed)
        self.member = None  # the one who is there now, if any
        self.openings = 0
        self.is_lucky = self.chance(0.25)  # it has no faults at all
        self.troubled_until = 0.0
        self.last_seen = {}  # by the name that was claimed, or looked like
        self.down_until = 0.0
        self.disk_full_until = 0.0
        self.cut_until = dict.fromkeys(experts, 0.0)
        self.endpoint = site.config.local_endpoint
        self.sensors = {
            name: Expert(name, self.endpoint, on_error=lambda _: None) for name in experts
        }

    def open(self):
        if self.member is None:
            raise WrongOpening(f"seed {self.seed}: the door opened with no member there")
        self.openings += 1

    def expect_opening(self, began, openings_before):
        """For the visit that began then, if it is a member's."""
        if self.member and began >= self.troubled_until and self.openings == openings_before:
            raise NeedlessRefusal(f"seed {self.seed}: {self.member} was not let in")

    def trouble(self, seconds=0.0):
        self.troubled_until = max(self.troubled_until, self.now + seconds + RECOVERY)

    def is_new(self, name):
        """Whether they cannot be taken for somebody who has just had an accept."""
        return self.now - self.last_seen.get(name, -PATIENCE) > 2 * WINDOW + 1

    @property
    def now(self):
        return self.site.since_boot

    def chance(self, probability):
        return self.random.random() < probability

    def turn(self, wait=0.0, chores=False):
        site = self.site
        if site.daemon is None and self.now >= self.down_until:
            site.start()
        if site.daemon is not None:
            with _full_disk() if self.now < self.disk_full_until else ExitStack():
                site.daemon.run_round(wait)
                if chores:
                    site.daemon.chores()

    def deliver(self):
        """Do the work of the sensors' threads, until there is none that can be done now."""
        busy = [
            sensor._delivery
            for name, sensor in self.sensors.items()
            if self.now >= self.cut_until[name] and sensor.pending
        ]
        for _ in range(6):
            busy = [delivery for delivery in busy if delivery.pending]
            for delivery in busy:
                delivery.receive()
                delivery.send()
            if not busy or self.site.daemon is None:
                return
            self.turn(0.001)
            busy[0]._link.socket.poll(1)

    def pass_time(self, seconds):
        self.site.since_boot += seconds
        self.site.wall += seconds
        self.turn(chores=True)
        self.deliver()

    def wait_on(self, socket, milliseconds):
        """In place of a reader's wait. Time passes only when no reply is on its way."""
        self.deliver()
        if self.site.daemon is not None:
            self.turn(0.001)
            if socket.poll(1):
                return
        if milliseconds:
            self.pass_time(TICK)

    def mishap(self, likely=None):
        """Perhaps a fault. The `likely` one is that to which this moment is most open."""
        kind = self.random.choice(["restart", "step", "disk", "cut", *[likely] * 4, None, None])
        seconds = self.random.choice([0.0, 0.5, 0.5, 6.0, 15.0])
        if kind is None or self.is_lucky:
            return
        self.trouble(seconds)
        if kind == "restart":
            self.site.stop()
            self.down_until = self.now + seconds
        elif kind == "step":
            self.site.wall += self.random.choice([-3600, -15, -6, -2, 2, 6, 3600])
        elif kind == "disk":
            self.disk_full_until = self.now + seconds
        elif kind == "cut":
            self.cut_until[self.random.choice(list(self.sensors))] = self.now + seconds

    def arrive(self):
        """Returns the newcomer's claim and score. Strangers mostly claim to be a member."""
        claim = self.random.choice(MEMBERS)
        if self.chance(0.3 if self.member else 0.7):
            self.member = claim
            return claim, 0.97
        self.member = None
        return self.random.choice([claim, claim, "eve"]), 0.2

    def show(self, claim, score, end=True, lost=(), most_frames=4):
        self.last_seen[claim] = self.now
        for name, sensor in self.sensors.items():
            if name in lost:
                continue
            for _ in range(self.random.randint(1, most_frames)):
                if self.searching:
                    listed = dict.fromkeys(MEMBERS, 0.1) | {claim: score}
                    sensor.publish(DOOR, candidates=listed, gallery=3)
                else:
                    sensor.publish(DOOR, score, claim=claim)
            if end:
                sensor.end(DOOR)

    def close(self):
        for sensor in self.sensors.values():
            with suppress(FusiondError):
                sensor.close(0)
            sensor._delivery.run()  # it has been stopped, so this only closes its sockets


@contextmanager
def _full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def _asking(world, give_since):
    """A controller that calls `wait_for` for each visitor."""
    reader = Reader(world.endpoint)
    collected = True
    pause = WINDOW
    try:
        for _ in range(8):
            world.mishap("restart" if world.chance(0.4) else None)
            began = world.now
            claim, score = world.arrive()
            lost = [name for name in world.sensors if world.chance(0.2)]
            if world.chance(0.4) and world.member is None:
                lost = list(world.sensors)
            if not give_since and not collected:
                # With no `since` and no frames, nothing at all says that this is somebody new.
                lost = []
            openings = world.openings
            # Nobody can take another's place in a hundredth of a second.
            is_fair = world.is_new(claim) and not lost and pause > 0.25
            world.show(claim, score, end=not give_since or world.chance(0.6), lost=lost)
            if world.chance(0.5):
                world.deliver()
                world.mishap()
            if world.chance(0.5):
                reader.close()
                reader = Reader(world.endpoint)
            collected = False
            if world.chance(0.35):  # the controller misses this visitor
                world.deliver()
                pause = 0.6
                world.pass_time(pause)
                continue
            with suppress(TimeoutError):
                decision = reader.wait_for(DOOR, WINDOW + 0.5, since=began if give_since else None)
                collected = True
                if decision.accepted:
                    world.open()
            if is_fair:
                world.expect_opening(began, openings)
            pause = world.random.choice([0.01, 0.01, 0.3, 1.5, 4.0])
            world.pass_time(pause)
    finally:
        reader.close()


def asking_with_since(world):
    # These sensors are on other machines, so the reader cannot see what they still hold.
    deliveries.clear()
    _asking(world, give_since=True)


def asking(world):
    _asking(world, give_since=False)


def asking_after_a_missed_visitor(world):
    """Chance seldom lines this up, so it is spelled out."""
    with Reader(world.endpoint) as reader:
        world.show("ann", 0.97)
        world.deliver()
        world.pass_time(0.6)
        world.cut_until = dict.fromkeys(world.sensors, world.now + 0.5)
        world.show("ann", 0.2, end=False)
        with suppress(TimeoutError):
            if reader.wait_for(DOOR, WINDOW + 0.5).accepted:
                world.open()


def following(world):
    """A controller that opens on each accept, stalls, and is killed at the worst moment."""
    start = world.random.choice(
        [{"cursor_file": world.site.folder / "cursor"}, {"cursor": "oldest"}, {}]
    )
    reader = Reader(world.endpoint, **start)
    try:
        for _ in range(6):
            # A new reader hears only what is decided once it has connected.
            with suppress(TimeoutError):
                if any(reader.read(0.1)):
                    world.open()
            world.mishap()
            began, openings = world.now, world.openings
            claim, score = world.arrive()
            is_new = world.is_new(claim)
            world.show(claim, score)
            leaves = world.now + (PATIENCE if world.member else 1.0)
            if world.chance(0.4):  # the controller stalls, perhaps with a reply in its queue
                world.deliver()
                world.pass_time(PATIENCE + 1)
                world.member = None
                world.mishap("step")
                if world.chance(0.5):
                    reader.__exit__(KeyboardInterrupt)
                    reader = Reader(world.endpoint, **start)
                leaves = world.now + 1.0
            while world.now < leaves:
                decisions = []
                with suppress(TimeoutError):
                    decisions = reader.read(1.0, most=1)
                if any(decisions):
                    world.open()
                    world.member = None
                    leaves = world.now + 1.0
                    if world.chance(0.6):
                        reader.__exit__(KeyboardInterrupt)
                        world.pass_time(0.3)
                        world.mishap()
                        reader = Reader(world.endpoint, **start)
            if is_new:
                world.expect_opening(began, openings)
    finally:
        reader.close()


def _stand(world, reader, name, score, seconds):
    """In view for that long, at a camera that sends no `end`."""
    for _ in range(round(seconds / FRAME)):
        if name:
            world.show(name, score, end=False, most_frames=1)
        world.deliver()
        world.pass_time(FRAME)
        with suppress(TimeoutError):
            for decision in reader.read(0):
                if decision.accepted:
                    yield decision


def queueing(world):
    """Members, strangers who follow with no gap, and passers-by, while the camera's link stalls."""
    members = [f"member-{number}" for number in range(7)]
    with Reader(world.endpoint) as reader:
        list(_stand(world, reader, None, 0.0, 0.5))
        for name in members:
            if not world.is_lucky and world.chance(0.3):
                seconds = world.random.choice([0.3, 1.0, 2.5])
                world.cut_until = dict.fromkeys(world.sensors, world.now + seconds)
                world.trouble(seconds)
            began, openings = world.now, world.openings
            # Unless it is a search, the door waits for the whole window.
            stay = world.random.choice([1.0, 1.5] if world.searching else [WINDOW + 0.75])
            others = [
                ("passer-by", 0.2, 0.5),
                (name, 0.2, 1.0),
                (None, 0.0, 0.25),
                (None, 0.0, 3.0),
            ]
            for visitor in ((name, 0.97, stay), world.random.choice(others)):
                stepped_up = world.now
                for decision in _stand(world, reader, *visitor):
                    # Until the stall is over, the daemon cannot know that anybody else has come.
                    is_known = world.now > max(stepped_up, *world.cut_until.values()) + 0.5
                    is_theirs = visitor[1] > 0.5 and name in (decision.claim, decision.winner)
                    world.member = name if is_theirs or not (is_known and visitor[0]) else None
                    world.open()
                if visitor[1] > 0.5:
                    world.member = name
                    world.expect_opening(began, openings)
            if world.openings > openings + 1 and began >= world.troubled_until:
                raise WrongOpening(f"seed {world.seed}: one visit opened the door twice")


def holding_open(world):
    """A session. "Now" is the sliding window, with the time that a frame may take to get there."""
    vouched_until = 0.0
    with Session(DOOR, world.endpoint, timeout=0.6) as session:
        for is_first in (True, False, False, False):
            began, openings = world.now, world.openings
            claim, score = world.arrive()
            member = world.member
            lost = world.sensors if world.chance(0.2) else ()
            world.mishap(None if member else "disk")
            for _ in range(3 if member else 15):
                world.show(claim, score, end=False, lost=lost)
                if member:
                    vouched_until = world.now + MAX_AGE + WINDOW + 2 * HOP
                world.deliver()
                world.pass_time(HOP)
                if session.good:
                    world.member = MEMBERS[0] if world.now <= vouched_until else None
                    world.open()
            # The window may still hold the frames of whoever came before.
            if is_first and not lost:
                world.expect_opening(began, openings)


CONTROLLERS = (asking_with_since, asking, following, holding_open, queueing)


def _policy(controller, experts, choices, searching):
    window = f"[window]\nseconds = {WINDOW}\nmax_age_seconds = {MAX_AGE}\n"
    if controller is holding_open:
        window += f'kind = "sliding"\nhop_seconds = {HOP}\n'
        window += f"changes_only = {choices.choice(['true', 'true', 'false'])}\n"
    else:
        window += f"cooldown_seconds = {choices.choice([0.0, 1.0])}\n"
    # Lockout would hide a wrong opening behind a refusal.
    window += "[lockout]\nenabled = false\n"
    fusion = '[fusion]\ntask = "search"\n' if searching else ""
    matcher = 'input = "similarity"\nthreshold = 0.5\n' if searching else ""
    return window + fusion + "".join(f"[experts.{name}]\n{matcher}" for name in experts)


@contextmanager
def _simulated_time(site):
    """The client's clocks and the loop's follow the site's. No thread runs."""
    real = time.monotonic

    def now():
        return site.since_boot

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("fusiond_client") and hasattr(module, "local_now"):
                stack.enter_context(patch.object(module, "local_now", now))
        stack.enter_context(patch.object(clock, "time", SimpleNamespace(time=now)))
        stack.enter_context(patch.object(time, "monotonic", lambda: real() + now()))
        stack.enter_context(patch.object(Delivery, "start", lambda _: None))
        stack.enter_context(patch.object(Delivery, "join", lambda _: None))
        stack.callback(deliveries.update, deliveries.copy())
        deliveries.clear()
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        for name in ("_refused", "_stale"):
            emptied = getattr(in_process, name).copy()
            emptied.clear()
            stack.enter_context(patch.object(in_process, name, emptied))
        yield


def simulate(seed, controller=None):
    """Returns how often the door rightly opened."""
    controller = controller or CONTROLLERS[seed % len(CONTROLLERS)]
    choices = random.Random(f"policy {seed}")
    experts = choices.choice([("face",), ("face", "voice")])
    with (
        site_for(_policy(controller, experts, choices, is_search(seed)), start=False) as site,
        _simulated_time(site),
    ):
        site.start()
        world = World(seed, site, experts)
        try:
            with patch.object(conversation, "wait_on", world.wait_on):
                controller(world)
        finally:
            world.close()
    return world.openings


def main(seeds):
    openings = Counter()
    for seed in seeds:
        openings[CONTROLLERS[seed % len(CONTROLLERS)].__name__] += simulate(seed)
    print(f"{len(seeds)} seeds, {time.process_time():.0f} s of CPU, no wrong opening")
    print(f"right openings: {dict(openings)}")


if __name__ == "__main__":
    main(range(*map(int, sys.argv[1:])))
