"""The wire protocol, spoken to a daemon that runs in a process of its own."""

import time

import msgpack
import zmq


def claimed(attempt, claim, score):
    shared = {"attempt": attempt, "claim": claim, "score": score, "end": True}
    return [shared | {"expert": expert} for expert in ("face", "voice")]


def listed(attempt, leader, score=0.9375, **more):
    candidates = {"ann": 0.25, "bo": 0.1875, "cy": 0.125, "gone": 0.0625} | {leader: score}
    return {"expert": "face", "attempt": attempt, "candidates": candidates, "gallery": 6} | more


def swiped(attempt, claim):
    return {"expert": "badge", "attempt": attempt, "claim": claim}


def _ask(endpoint, *messages, until):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.rcvtimeo = 60_000
        socket.connect(endpoint)
        for message in messages:
            socket.send(msgpack.packb(message))
        while True:
            reply = msgpack.unpackb(socket.recv())
            assert "error" not in reply, reply
            if until(reply):
                return reply


def store(endpoint, *messages):
    """Returns once all are acknowledged."""
    sender = f"s{time.monotonic_ns()}"
    numbered = [each | {"sender": sender, "seq": seq} for seq, each in enumerate(messages, 1)]
    _ask(endpoint, *numbered, until=lambda reply: reply.get("ack") == len(messages))


def decisions(endpoint, count):
    """All that the daemon has, once there are at least `count`."""
    found = []
    after = 0
    deadline = time.monotonic() + 60
    while len(found) < count:
        assert time.monotonic() < deadline, found
        reply = _ask(endpoint, {"read": {"after": after, "wait_seconds": 1}}, until=bool)
        found += reply["decisions"]
        after = reply["next"]
    return found
