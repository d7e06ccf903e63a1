"""Locks on users' keys."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any

from . import _errors, _native

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._map import Data
    from ._store import Store


class Lock:
    """A lock among all processes and threads of a store, freed if its holder dies. See `Store.lock`.

    As with `threading.Lock`, one object can serve many threads, and it is not reentrant.
    """

    def __init__(self, store: Store, key: Data, shared: bool, timeout: float | None) -> None:
        self._store, self._key, self._shared, self._timeout = store, key, shared, timeout
        # Each with the process and thread that took it. There are several only if they are shared.
        self._holds: list[tuple[int, int, _native.Hold]] = []

    def acquire(self, blocking: bool = True, timeout: float | None = None) -> bool:
        """Takes the lock. Returns false if it stays taken for `timeout` seconds, or now if not `blocking`."""
        timeout = self._timeout if timeout is None else timeout
        hold = self._store._scope.lock(self._key, self._shared, timeout if blocking else 0)
        if hold is not None:
            self._holds.append((os.getpid(), threading.get_ident(), hold))
        return hold is not None

    def release(self) -> None:
        """Frees the lock. Raises `StoppedError` if the group stopped meanwhile, since that freed it early."""
        ours = self._ours()
        self._holds.remove(ours)
        ours[2].release()

    def upgrade(self, timeout: float | None = None) -> bool:
        """Makes a shared lock exclusive. Returns false, and leaves it shared, after `timeout` seconds."""
        return self._ours()[2].upgrade(self._timeout if timeout is None else timeout)

    def downgrade(self) -> None:
        """Makes the lock shared, with no moment between in which it is free."""
        self._ours()[2].downgrade()

    def _ours(self) -> tuple[int, int, _native.Hold]:
        pid, thread = os.getpid(), threading.get_ident()
        if not (holds := self._holds[:]):
            raise _errors.make("closed", "the lock is not held; acquire it first")
        return max(holds, key=lambda hold: (hold[0] == pid, hold[1] == thread))

    def __enter__(self) -> Self:
        if not self.acquire():
            message = f"the lock {self._key!r} stayed taken for {self._timeout} s; try again"
            raise _errors.make("timed_out", message, retryable=True)
        return self

    def __exit__(self, exception_type: object, *exception: object) -> None:
        try:
            self.release()
        except _errors.Error:
            # Such as the SystemExit with which a forked child leaves its parent's block.
            if exception_type is None:
                raise

    def __reduce__(self) -> tuple[Any, ...]:
        # The copy is not held.
        return Lock, (self._store, self._key, self._shared, self._timeout)
