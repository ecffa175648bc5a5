"""The running daemon: its sockets, its loop, its readers and its monitoring.

An observation goes one way, through these modules:

| Module | Its job |
|---|---|
| `sockets` | Frames in and out. `connections` and `rates` bound what a peer may use. |
| `pacing` | How long to gather before a commit. |
| `intake` | Holds all that was gathered, and calls the next six. |
| `decoding` | A frame becomes one of the `messages`, or `mistakes` says why not. |
| `sequences` | Is it the sender's next message, a repeat or past a gap? |
| `assembly` | Messages become columns. Lists stay `ragged`, and `widths` says what a row costs. |
| `routing` | Which policy each row runs under. |
| `admission` | Which rows the key and the policy allow. `delays` dates those with no time. |
| `replies` | The errors, kept until the commit. |
| `daemon` | Commits, and then sends decisions to `readers`, and errors and acks to senders. |

Between rounds the daemon reads its file again if it was asked to: see `reloading`.

Public names, by module:

- logs: start_logging
- run: serve
- sockets: check_keys_exist
"""
