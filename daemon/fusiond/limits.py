"""Every bound on what the daemon holds. docs/limits.md explains them.

The bounds that a client must know too are in `fusiond_client.wire`.
"""

from typing import Annotated

from msgspec import Meta, Struct

MAX_EXPERTS = 64
MAX_POLICIES = 1_000
MAX_CLASSES = 10_000
MAX_HOPS_PER_WINDOW = 1_000
MAX_WINDOW_SECONDS = 86_400.0
MAX_MAGNITUDE = 1e100  # of any number observed, so that sums and squares stay finite
MAX_CONFIG_BYTES = 1 << 20
MAX_MODEL_BYTES = 64 << 20
MAX_TABLE_BYTES = 8 << 30  # unpacked
ALWAYS_UNPACKED_BYTES = 64 << 20
MAX_GZIP_RATIO = 250  # once past that
MAX_TABLE_COLUMNS = 100_000
MAX_TABLE_LINE = 16 << 20  # characters, in the first lines, from which the layout is told
MAX_EXPERT_SETS = 256  # that a model has thresholds for
MAX_EVALUATION_GROUPS = 200  # values of `eval --by`, and types of attack
MAX_LOCKOUT_CLAIMS = 1_000_000
MAX_BATCH_NUMBERS = 1 << 20  # observations times classes

# ZeroMQ drops the connection past these sizes; up to them, an oversized message gets an error.
# Its queues count messages, not bytes, so they are short where the peer is not the owner.
LOCAL_FRAME_BYTES = 64 << 20
KEYED_FRAME_BYTES = 2 << 20
LOCAL_QUEUE_MESSAGES = 1_000
KEYED_QUEUE_MESSAGES = 64
SEND_QUEUE_MESSAGES = 32
UNSENT_REPLY_BYTES = 4 << 20  # for each connection, on top of that queue
UNSENT_REPLY_SECONDS = 30.0
MAX_PAGE_BYTES = 2 << 20
SENDER_IDLE_SECONDS = 3_600.0

# TCP connections. A stranger is one whose handshake has not ended.
MAX_STRANGERS = 1_024
FEWEST_STRANGERS = 32  # there is room for these however few descriptors are left
HANDSHAKE_BYTES = 8 << 10  # a real one takes under 600
HANDSHAKE_SECONDS = 10
HELD_BYTES_PER_KEY = 256 << 20  # received on its connections, and not yet taken by the loop
RESERVED_FILES = 96  # for the store, the metrics port and local connections
UNSEEN_CONNECTIONS = 512  # accepted while the loop is busy; ZeroMQ would hang with under 502
DEAD_PEER_SECONDS = 60  # of silence, before TCP asks whether the other machine is still there
MAX_HEARTBEATS = 100_000  # connections whose heartbeats are counted
MAX_LOCAL_PEERS = 10_000  # whose routing ids are remembered

# The metrics port.
HTTP_CONNECTIONS = 32
HTTP_REQUEST_BYTES = 16 << 10
HTTP_SECONDS = 10

# A key's rate.
RATE_BURST_BYTES = 4 << 20
RATE_BYTES_PER_MESSAGE = 512  # what handling a message costs beyond its size

# Lines of one kind in the log, in so many seconds.
LOG_LINES = 3
LOG_SECONDS = 60.0

# What the daemon remembers in order to answer `wait_for`.
LOOK_BACK_SECONDS = 60.0
RECONNECT_SECONDS = 1.0  # for senders, after an outage: ZeroMQ tries again every 0.1 to 0.2 seconds
MAX_RECENT_DECISIONS = 500_000
MAX_WAITING_LOGINS = 100_000  # past this, one that is sent again is put off
REMEMBERED_HAND_OVERS = 1 << 15  # through a restart, by decision id
MAX_CACHED_CELLS = 400_000  # of the newest decisions, kept ready for readers
TRAIL_SECONDS = 90.0  # after a read begins, the daemon notes where its prefix's decisions lie
MAX_IDLE_TRAILS = 2_000
MAX_TRAIL_SPANS = 32
MAX_BEHIND_SECONDS = 2.0  # past this, the daemon cannot tell a reader that nothing has happened

# The stores.
DECISIONS_PER_MESSAGE = 2_000  # stored, and sent through a cluster, as one record
DISK_HEADROOM_BYTES = 32 << 20  # the store does not grow into the last of the disk
DISK_SPARE_BYTES = 2 << 20  # held in a file, and given up when something else fills the disk
WRITE_AHEAD_LOG_BYTES = 16 << 20  # kept between checkpoints
CHECKPOINT_BYTES = 2 << 20  # the log is folded into the file once it holds about this much,
CHECKPOINT_SECONDS = 5.0  # or a change that is this old,
CHECKPOINT_QUIET_SECONDS = 0.5  # or once commits have paused for this long
BULK_CHECKPOINT_BYTES = 1 << 20  # or straight after large commits of this much
PRUNE_SECONDS = 5.0  # between prunings, so that each is worth its writes
COMPACTED_AT_START_BYTES = 64 << 20  # a larger store with old pages waits for `fusiond compact`
RESERVED_IDS = 1 << 20  # decision ids set aside with one sync
REMEMBERED_OFFSETS = 100_000  # for telling the age of stored decisions
NATS_PAYLOAD_BYTES = 8 << 20
UNFILED_SENDERS = 1_024  # whose positions a node writes as one record
INBOX_BYTES = 256 << 20  # for each partition
INBOX_MESSAGE_BYTES = 2 << 20

# One round of the loop does this much at most, which bounds the time between commits.
ROUND_MESSAGES = 32_768
ROUND_BYTES = 6 << 20
ROUND_ROWS_JUDGED = 500_000
ROUND_WINDOWS_RELEASED = 50_000
ROUND_READ_SECONDS = 0.025
ROUND_PRUNED_BYTES = 4 << 20
ROUND_PRUNED_ROWS = 500
# Within a round, one socket gives this much before the other has its go.
SHARE_MESSAGES = 1_024
SHARE_BYTES = ROUND_BYTES // 8
# A visitor waits for the round that is under way too, so rounds are brief while doors are in use.
BRIEF_SHARE_BYTES = 128 << 10
BRIEF_ROWS_JUDGED = 100_000

# Candidate lists are padded to a round's longest. Where a policy takes them, each row counts for
# this much more, so that a round has at most about 50,000 rows, and 60 MB of padding.
LIST_ROW_BYTES = 128

# The longest that a frame waits at its sensor to share a message.
MAX_DELAY_SECONDS = 0.25

_Positive = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[limits]` section."""

    open_windows: _Positive = 2_000_000
    open_windows_per_key: _Positive = 200_000
    open_megabytes: _Positive = 2_048
    open_megabytes_per_key: _Positive = 256
    connections_per_key: _Positive = 4_000
    senders_per_key: _Positive = 10_000
    waiting_reads_per_key: _Positive = 2_000
    megabytes_per_second_per_key: Annotated[float, Meta(gt=0)] = 64.0


# Bridges.
MAX_SECRET_BYTES = 4_096
MIN_SIGNING_KEY_BYTES = 16
MIN_TOKEN_BYTES = 16
MAX_REQUEST_BYTES = 64 << 10  # of a body sent to the HTTP bridge
MAX_WEBHOOK_REPLY_BYTES = 64 << 10  # the rest is not read
MAX_DOOR_LEVELS = 4  # in a topic, since brokers limit its depth
MAX_ACCEPTS_UNDER_WAY = 64  # to a webhook, each in a thread
MAX_REMEMBERED_VISITS = 10_000  # so that each stranger is reported once
MAX_REMEMBERED_DOORS = 500
MAX_DOORS_ASKED_ABOUT = 2000  # in one `silent` request
MAX_FRIGATE_MESSAGE_BYTES = 64 << 10
MAX_FRIGATE_TRACKS = 10_000

# Names locked by hand. A cluster keeps them all in one message.
MAX_LOCKS = 10_000

# Labels.
LABELS_PER_EVENT = 500  # so that one fits in a message, however long its ids
LABELS_PER_REQUEST = 500
WAITING_LABEL_REQUESTS = 64  # for each key
