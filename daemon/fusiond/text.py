"""Keeps users' text from acting as anything but text."""


def printable(text: str) -> str:
    """Spell out control characters, which could drive a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
