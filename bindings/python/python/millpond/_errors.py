"""The exceptions."""

from typing import Literal

Outcome = Literal["not_applied", "unknown", "damaged"]


class Error(Exception):
    """A failure. Its message gives the cause and the remedy."""

    kind: str = "other"
    """The cause, such as `"disk_full"`."""
    outcome: Outcome = "not_applied"
    """Whether the call had no effect, may have taken effect as a whole, or met damaged data."""
    retryable: bool = False
    """Whether the same call may succeed if it is made again."""
    errno: int | None = None
    """The error of the system call that failed, if one did."""


class ConflictError(Error):
    """Somebody changed what the transaction had read. None of it was applied."""


class DeadlockError(Error):
    """Waiters were waiting for each other, and this one gave way."""


class TimedOutError(Error, TimeoutError):
    """The time allowed ran out."""


class ClosedError(Error, ValueError):
    """The store was closed, or the transaction, view or lock has ended."""


class ForkedError(Error):
    """The transaction, view or lock belongs to the process that this one was forked from."""


class StoppedError(Error):
    """The store's group stopped during the call, under a transaction, view or lock, or without flushing."""


class NotFoundError(Error, LookupError):
    """There is no map or store of that name."""


class InvalidError(Error, ValueError):
    """A name, setting or argument is not allowed, or is past its limit."""


class ReadOnlyError(Error, TypeError):
    """A view was written to."""


class DamagedError(Error):
    """Stored data fails its checks."""


# The extension module reads this too. It calls the classes, so they must have no `__init__` in Python.
CLASSES: dict[str, type[Error]] = {
    "bad_name": InvalidError,
    "bad_setting": InvalidError,
    "closed": ClosedError,
    "conflict": ConflictError,
    "damaged": DamagedError,
    "deadlock": DeadlockError,
    "forked": ForkedError,
    "invalid_input": InvalidError,
    "not_a_store": NotFoundError,
    "not_found": NotFoundError,
    "poisoned": StoppedError,
    "read_only": ReadOnlyError,
    "stopped": StoppedError,
    "timed_out": TimedOutError,
    "too_large": InvalidError,
}


def make(kind: str, message: str, *, retryable: bool = False) -> Error:
    """The exception for a kind of error, in a call that had no effect."""
    error = CLASSES.get(kind, Error)(message)
    error.kind, error.retryable = kind, retryable
    return error
