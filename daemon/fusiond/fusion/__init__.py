"""A window's rows become a verdict.

Public names, by module:

- claims: claims_of
- combining: combine
- judge: judge, verdicts_on
- pooling: Pooled, gate_and_calibrate, pool
- rows: Columns, Rows, expert_codes, opinion_columns
- search.arithmetic: arithmetic
- search.evidence: Entries, Pairs, by_matcher, evidence_of, gains_needed, model_of
- search.lists: Lists
- search.trained: pooled_lists
- sightings: Sightings, sightings
- validity: *
- watching: watched_scores
"""
