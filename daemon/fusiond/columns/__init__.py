"""Observations and decisions as columns.

Public names, by module:

- arrays: AscendingGroups, Bools, Column, Floats, Ints, Objects, count_below, grouping_order, grow,
  microseconds, objects, ranges, ranks_within, starts_of, widened
- batch: Batch, Coded, NOTHING, QUALIFIERS, join_columns
- decisions: ACCEPT, DEFAULT_ROUTE, Decisions, Legend, OUTCOMES, OUTCOME_OF, REASON_NAMES, REJECT,
  Reason, UNDECIDED, Verdicts
- records: ExpertRecord, Record, or_none, records
"""
