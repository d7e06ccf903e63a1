"""Flushes deferred writes when the process exits normally.

The group's own processes would do it moments later, but in a container they end with this one.
"""

import atexit
import contextlib
import functools
import weakref

from . import _native

open_stores: weakref.WeakSet[_native.Scope] = weakref.WeakSet()


@atexit.register
def _flush() -> None:
    # One store's failure must not leave the others unflushed.
    with contextlib.ExitStack() as flushes:
        for scope in list(open_stores):
            flushes.callback(scope.flush_if_connected)


@functools.cache
def expect_deferred_writes() -> None:
    """Covers the forked workers of `multiprocessing`, which skip `atexit`. The import is slow, so it waits."""
    from multiprocessing import util

    def register(_: object) -> None:
        util.Finalize(None, _flush, exitpriority=0)

    register(None)
    util.register_after_fork(_flush, register)
