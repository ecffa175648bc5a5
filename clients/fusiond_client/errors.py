"""What can go wrong between a client and the daemon."""


class FusiondError(Exception):
    """The base of this library's errors."""


class RefusedError(FusiondError):
    """The daemon said no. `count` observations were refused, the first of them for this cause."""

    def __init__(self, code: str, message: str, attempts: tuple[object, ...] = ()) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.attempts = code, message, attempts
        self.count = len(attempts)


class BufferFullError(FusiondError):
    """The observation was not taken, because too many are still waiting for the daemon."""


class UnreachableError(FusiondError, TimeoutError):
    """No daemon answered in time, or none would take what was sent."""
