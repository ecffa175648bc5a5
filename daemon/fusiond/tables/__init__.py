"""Tables of observations, as people save them, to and from the columns of the engine.

A file is read in these steps:

    content     a path or standard input becomes bytes
    sheet       bytes become a grid of text (`layout` finds the separator and the header)
    formats     the columns get fusiond's names: from the user's map, or a format of the field
    trials      where each line is a trial, each gets an attempt id of its own
    long, wide  rows become observations (`cells` reads values; `suspects` spots non-scores)
    candidates  or, in a search, each list's rows become one
    joining     several files become one table, and `label_file` adds a trial key to it

To add a form of table, write a function like `long.long_opinions` and list it in `read.FORMS`.

Public names, by module:

- cells: *
- duplicates: without_duplicates
- read: read_files, read_key, with_key
- request: TableFiles
- sheet: Sheet, read_sheet
- suspects: STEADY, is_evenly_spread, moves_steadily
- table: Table
- versions: check_fit_to_learn_from, mixtures, of_other_versions, of_wanted_versions, sole_version
- write: decisions_frame, observations_frame, text_column, write_frames
"""
