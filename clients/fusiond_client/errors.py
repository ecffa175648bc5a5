"""What can go wrong between a client and the daemon."""


class FusiondError(Exception):
    """The base of this library's errors."""
