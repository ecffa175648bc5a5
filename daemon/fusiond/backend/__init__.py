"""What both stores implement and share.

Public names, by module:

- ages: Offsets, UNKNOWN
- clock: Clock
- congestion: EVERYONE, limit_for, limits_reached, usage_of
- interface: Backend, Committed, DecisionLog, Gauges, Issued, RoutedRows, Submission, new_store_id
- ledger: *
- locking: Locking, ShutOut, list_shut_out
- retention: Allowance, Allowances, Horizon
- senders: SenderId, Senders, longest_max_age, remembered_seconds, sender_name
- witness: Progress, Witness, id_after_any_issued
"""
