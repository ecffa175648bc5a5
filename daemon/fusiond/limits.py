"""Every bound on what the daemon holds. docs/limits.md explains them.

The bounds that a client must know too are in `fusiond_client.wire`.
"""

from typing import Annotated

from msgspec import Meta, Struct

MAX_EXPERTS = 64
MAX_CLASSES = 10_000
MAX_HOPS_PER_WINDOW = 1_000
MAX_WINDOW_SECONDS = 86_400.0
MAX_MAGNITUDE = 1e100  # of any number observed, so that sums and squares stay finite
MAX_CONFIG_BYTES = 1 << 20
MAX_LOCKOUT_CLAIMS = 1_000_000

# ZeroMQ drops the connection past this size; up to it, an oversized message gets an error.
MAX_FRAME_BYTES = 4 << 20
RECEIVE_QUEUE_MESSAGES = 1_000
SEND_QUEUE_MESSAGES = 1_000

# One turn of the loop takes this much at most, which bounds the time between commits.
TURN_MESSAGES = 8_192
TURN_BYTES = 3 << 20
TURN_ROWS_JUDGED = 500_000
TURN_WINDOWS_RELEASED = 50_000
TURN_DECISIONS_SCANNED = 50_000

_Positive = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[limits]` section."""

    open_windows: _Positive = 2_000_000
    open_windows_per_key: _Positive = 200_000
    open_megabytes: _Positive = 2_048
    open_megabytes_per_key: _Positive = 256
    senders_per_key: _Positive = 10_000
    waiting_reads_per_key: _Positive = 2_000
    megabytes_per_second_per_key: Annotated[float, Meta(gt=0)] = 64.0
