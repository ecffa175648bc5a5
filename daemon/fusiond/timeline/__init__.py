"""The daemon's life as a list of entries.

Public names, by module:

- codec: *
- entries: Entry, Timeline, public_ids
- lockout: Changes, Failures, Lockouts, door_in, names, tries
- locks: Locks, lock_key
- placed: Placed
- sequencer: Commit, Sequencer
"""
