"""Keeps users' text from acting as anything but text."""

from datetime import datetime

# A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
FORMULA_START = r"'*[-=+@\t\r]"


def printable(text: str) -> str:
    """Spell out control characters, which could drive a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def clock_time(unix: float) -> str:
    return datetime.fromtimestamp(unix).astimezone().isoformat(" ", "milliseconds")
