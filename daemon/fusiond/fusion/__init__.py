"""A window's rows become a verdict.

Public names, by module:

- claims: claims_of
- combining: combine
- judge: judge, verdicts_on
- margins: FEWEST_FRAMES
- moments: BESIDE_A_FRAME, BESIDE_A_TAKE, SAME_MOMENT, UNBROKEN
- pooling: Pooled, gate_and_calibrate, pool, pool_at
- rows: Columns, DOUBTED, IGNORED, REPEATED, Rows, capture_times, expert_codes, has_fate,
  opinion_columns, without_ignored
- search.arithmetic: arithmetic
- search.evidence: Entries, Pairs, by_matcher, evidence_of, gains_needed, model_of
- search.lists: Lists
- search.trained: pooled_lists
- sightings: ASIDE, EMPTY, GATED, GOOD, SHADOW, SWIPE, claims_made, kinds_of, sightings
- spellings: are_forms_of, with_one_spelling
- steps: OF_FIRST_STEP, of_first_experts
- validity: *
- watching: watched_scores
"""
