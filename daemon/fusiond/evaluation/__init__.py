"""Error rates of policies on labelled tables.

All that differs between verification, identification and search is in `tasks`.

Public names, by module:

- audit: audited, has_backward_expert
- comparison: compared
- display: headlines, text_tables
- evaluate: evaluate
- grades: *
- labels: labelled
- looks: at_each_look
- measures: Costs
- people: People
- report: report
- results: Errors, Figures, Questions
- sessions: session_cells, sessions_of
- truth: ATTACK, GENUINE, IMPOSTOR, LABELS, Labelled, one_spelling_each, verification_labels
- visitors: Visitors, with_directions
"""
