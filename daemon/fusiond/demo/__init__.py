"""`fusiond demo`: real speakers, three expert processes and a real daemon.

Public names, by module:

- household: run_household
- run: run_demo
"""
