"""The running daemon. `daemon` is its loop, and `pacing` says when that commits.
`logins` answers those that come with all their scores in one message.

An observation goes one way, through these:

| Package | Its job |
|---|---|
| `transport` | Frames in and out. |
| `protocol` | A frame becomes a typed message, or is refused with the cause. |
| `intake` | Drops repeats, makes columns, sorts rows by policy, and refuses those not allowed. |
| `reading` | After the commit, hands decisions to readers. |
| `monitoring` | Metrics, health and status. |

Public names, by module:

- logs: start_logging
- protocol.logins: Scores
- run: serve
- transport.sockets: check_keys_exist
"""
