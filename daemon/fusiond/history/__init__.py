"""Reading back, explaining and erasing what a daemon or a cluster has stored.

Public names, by module:

- archive: Archive, EntryChange, PageChange, decision_with
- audit: audit_lines, is_named, summary_of
- dossier: dossier
- explain: decision_at, explain
- export: NothingStoredError, Selection, one_policy, stored_columns, stored_table, stored_tables
- facts: Facts, facts
- forget: forget
- grading: *
- issued: issued_grades
- labelling: labelled_history, sheet_to_fill_in, statements_in
- labels: *
- lists: candidate_lists, has_opinion
- pieces: page_pieces, placed_pages
- replay: reproduce
- sentence: sentence
- site_policy: SitePolicy
- visits: stored_visits
- what_if: replay_table, what_if
"""
