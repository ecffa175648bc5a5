"""What only the running daemon knows: how its sensors are, and who is shut out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from fusiond.backend.locking import ShutOut
from fusiond_client import FusiondError, request

_PATIENCE_SECONDS = 1.0
_SILENT_SECONDS = 10.0
_MOSTLY = 0.5


class Sensor(NamedTuple):
    policy_name: str
    name: str
    state: str  # "working", "poor" or "silent"
    last_heard: float | None
    last_score: float | None
    gated_share: float | None


@dataclass(frozen=True)
class Health:
    sensors: list[Sensor]
    shut_out: list[ShutOut]
    troubles: list[str]


def ask_daemon(endpoint: str) -> Health | None:
    """None if it does not answer.

    The store could say who is shut out too, but only by taking the folder from a daemon that may
    be about to start.
    """
    try:
        status = request({"status": True}, endpoint, timeout=_PATIENCE_SECONDS)["status"]
        shut_out = request({"shut_out": True}, endpoint, timeout=_PATIENCE_SECONDS)["shut_out"]
    except FusiondError:
        return None
    sensors = [
        _sensor(policy_name, name, figures, status["time"])
        for policy_name, policy in status["policies"].items()
        for name, figures in policy["experts"].items()
    ]
    troubles = []
    if not status["store_healthy"]:
        troubles.append(
            "The daemon cannot write to its store, so nobody is let in. Check the disk."
        )
    if status["reload_failed"]:
        troubles.append("The last reload failed, so the old settings hold. The log says why.")
    return Health(sensors, msgspec.convert(shut_out, list[ShutOut]), troubles)


def _sensor(policy_name: str, name: str, figures: dict[str, Any], now: float) -> Sensor:
    times = filter(None, (figures["last_seen"], figures["last_heartbeat"]))
    last_heard = max(times, default=None)
    if last_heard is None or now - last_heard > _SILENT_SECONDS:
        state = "silent"
    elif (figures["gated_share"] or 0) > _MOSTLY:
        state = "poor"
    else:
        state = "working"
    return Sensor(
        policy_name, name, state, last_heard, figures["last_seen"], figures["gated_share"]
    )
