"""Columns of observations and a time go in, decisions come out. No I/O and no clock."""
