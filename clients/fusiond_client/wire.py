"""What both ends of the wire agree on. docs/protocol.md is the reference."""

import os
from enum import StrEnum
from pathlib import Path

PROTOCOL_VERSION = 1
CREDENTIALS_VERSION = 1

MAX_MESSAGE_BYTES = 1 << 20
MAX_BATCH_LENGTH = 10_000
MAX_ID_BYTES = 256
MAX_WAIT_SECONDS = 60.0
MAX_PAGE_LENGTH = 5_000
MAX_CANDIDATES = 100  # on one list
MAX_GALLERY = 1_000_000
MAX_LOGINS_IN_A_MESSAGE = 128
MAX_LOGIN_FRAMES = 1_000  # in one login, and in all those of a message
MAX_LOGIN_BYTES = 256 << 10
FIRST_FRAMES = 3  # of a visit: enough for an early decision
MAX_DELAYED_ROWS = 256  # that wait at a sensor to share a message; a larger batch is bulk work

# Bounds on what a client holds.
MAX_MESSAGES_IN_FLIGHT = 16  # behind them, rows gather into larger batches
MAX_BULK_MESSAGES_IN_FLIGHT = 128  # of those that are large already
MAX_REMEMBERED_ATTEMPTS = 1_000
MAX_VISIT_SECONDS = 7 * 86_400  # a `since` further off than this is from some other clock


class Code(StrEnum):
    """The `error` field of a refusal."""

    MALFORMED = "malformed"
    TOO_LARGE = "too_large"
    UNSUPPORTED = "unsupported"
    UNKNOWN_FIELD = "unknown_field"
    WRONG_TYPE = "wrong_type"
    MISSING_FIELD = "missing_field"
    BAD_VALUE = "bad_value"
    UNKNOWN_EXPERT = "unknown_expert"
    WRONG_VERSION = "wrong_version"
    STALE = "stale"
    FORBIDDEN = "forbidden"
    GAP = "gap"
    UNKNOWN_TABLE = "unknown_table"
    BUSY = "busy"
    UNAVAILABLE = "unavailable"
    ATTEMPT_USED = "attempt_used"
    BAD_CURSOR = "bad_cursor"


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "fusiond"


def local_endpoint(state_dir: Path) -> str:
    """Where a daemon listens unless its configuration names another local socket."""
    return f"ipc://{state_dir / 'sock'}"
