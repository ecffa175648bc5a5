"""What can go wrong between a client and the daemon."""

from fusiond_client.wire import Code


class FusiondError(Exception):
    """The base of this library's errors."""


class RefusedError(FusiondError):
    """The daemon said no. `count` observations were refused, the first of them for this cause."""

    def __init__(self, code: str, message: str, attempts: tuple[object, ...] = ()) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.attempts = attempts
        self.count = len(attempts)

    def __reduce__(self) -> tuple[object, ...]:
        """A worker process hands its error over as a pickle, and `args` holds only the text."""
        return Exception.__new__, (type(self), *self.args), self.__dict__


class BufferFullError(FusiondError):
    """The observation was not taken, because too many are still waiting for the daemon."""


class UnreachableError(FusiondError, TimeoutError):
    """No daemon answered in time, or none would take what was sent."""


class InvalidValueError(RefusedError, TypeError, ValueError):
    """The call was given something that is not a number, an id or a flag, and took nothing."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.WRONG_TYPE, message)
