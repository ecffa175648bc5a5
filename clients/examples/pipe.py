"""Publishes any program's JSON lines.   Usage: PROGRAM | pipe.py EXPERT

A line holds the arguments of `publish`, such as {"attempt": "door-1/8841", "score": 0.93} or
{"attempt": "door-1", "candidates": {"ann": 0.71, "bo": 0.33}, "gallery": 250}.
"""

import json
import sys

from fusiond_client import Expert, systemd

problems = 0


def complain(problem: object) -> None:
    global problems
    problems += 1
    print(problem, file=sys.stderr)


systemd.exit_on_sigterm()
with Expert(sys.argv[1], block=True, on_error=complain) as expert:
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            if line.strip():
                expert.publish(**json.loads(line))
        except (ValueError, TypeError) as error:
            complain(f"line {number}: {error}")
sys.exit(problems > 0)
