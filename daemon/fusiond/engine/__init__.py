"""Columns of observations and a time go in, decisions come out. No I/O and no clock.

Public names, by module:

- engine: END_OF_TIME, Engine, Usage
- offline: decide, final_decisions, rows_at, rows_behind
- presence_marks: without_person
- windows: Marks, NEVER, Placing, Present, joined_marks
"""
