"""The daemon's life as a list of entries.

Public names, by module:

- codec: *
- entries: Entry, Timeline, public_ids
- lockout: Changes, Failures, Lockouts, claim_key, door_in, names, tries
- locks: Locks, lock_key
- sequencer: Commit, Sequencer
"""
