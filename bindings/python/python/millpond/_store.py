"""Stores: opening, using, stopping and restoring them."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from . import _errors, _exit, _native
from ._lock import Lock
from ._map import Data, Map, open_map
from ._session import Transaction, View, run_until_committed

if TYPE_CHECKING:
    from typing_extensions import Self

PROGRAM = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin", "millpond")

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Setting: TypeAlias = str | int | float | bool
T = TypeVar("T")

# The process and store of each `transact` that this code runs inside.
_transacting: ContextVar[tuple[tuple[int, str], ...]] = ContextVar("transacting", default=())


class Store:
    """An open store. It works from any thread, after a fork, and pickled to another process. See `open`."""

    def __init__(
        self, path: Path, *, create: bool = True, read_only: bool = False, **settings: Setting
    ) -> None:
        self._path, self._read_only, self._settings = _absolute(path), read_only, settings
        self._scope = _native.Scope(self._path, PROGRAM, create, read_only, _spell(settings))
        _exit.open_stores.add(self._scope)

    @property
    def path(self) -> str:
        """The store's directory, as an absolute path."""
        return self._path

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._scope.has_ended

    def map(self, name: str, *, create: bool = True, durable: bool = True) -> Map:
        """Opens a map, or creates it.

        Unless `durable`, a write through this handle returns before it is on disk. It then survives the
        death of this process, and is on disk after `wal_flush_delay`, `flush`, `close` or a normal exit.
        """
        return open_map(self, self._scope, name, create=create, durable=_noted(durable))

    def maps(self) -> list[str]:
        """The names of the maps, in order."""
        return self._scope.maps()

    def rename_map(self, name: str, new_name: str, *, replace: bool = False) -> None:
        """Renames a map. With `replace`, one that has the new name is dropped in the same step."""
        self.transact(lambda transaction: transaction.rename_map(name, new_name, replace=replace))

    def drop_map(self, name: str) -> None:
        """Removes a map with all its entries, and gives its space back."""
        self.transact(Transaction.drop_map, name)

    def view(self) -> View:
        """Every map as of now, until the view is closed. Use it in a `with` block."""
        return View(self._scope.view())

    def transact(self, function: Callable[..., T], /, *args: Any, durable: bool = True, **keywords: Any) -> T:
        """Calls `function(transaction, *args, **keywords)`, commits, and returns its result.

        After a conflict it calls the function again, so that should have no other effects. An exception
        from it rolls the transaction back.
        """
        token = _transacting.set((*_transacting.get(), self._refuse_nesting()))
        try:
            return run_until_committed(self._scope.attempts(_noted(durable)), function, args, keywords)
        finally:
            _transacting.reset(token)

    def _refuse_nesting(self) -> tuple[int, str]:
        """An inner transaction would commit again each time that the outer one is run again."""
        if (mark := (os.getpid(), self._path)) in _transacting.get():
            message = "a transaction cannot start inside another; pass the outer one to this call"
            raise _errors.make("change_in_progress", message)
        return mark

    def transaction(self, *, durable: bool = True) -> Transaction:
        """One attempt at a transaction, which commits at the end of a `with` block.

        Any of its reads, and its commit, can raise `ConflictError`.
        """
        self._refuse_nesting()
        return Transaction(self._scope.begin(_noted(durable)))

    def lock(self, key: Data, *, shared: bool = False, timeout: float | None = None) -> Lock:
        """A lock on any key of your choosing, which `with` or `acquire` takes.

        A `with` block raises `TimedOutError` after waiting for `timeout` seconds.
        """
        self._scope.check()
        return Lock(self, key, shared, timeout)

    def flush(self) -> None:
        """Returns once every write so far, by any process, is on disk.

        Raises `StoppedError`, once, if this store defers writes and its group has ended without flushing.
        """
        self._scope.flush()

    def checkpoint(self) -> None:
        """Writes every changed page to its file, so that a recovery has nothing to redo."""
        self._scope.checkpoint()

    def stats(self) -> dict[str, Any]:
        """The counters of the whole group. It runs `millpond stats --json`, which takes a few milliseconds."""
        self._scope.connect()
        flags = ["--json", "--read-only"] if self._read_only else ["--json"]
        ran = subprocess.run([PROGRAM, "stats", self._path, *flags], capture_output=True, check=False)
        if not ran.stdout:
            raise _errors.make("io", ran.stderr.decode(errors="replace").strip())
        stats: dict[str, Any] = json.loads(ran.stdout)
        return stats

    def settings(self) -> dict[str, str]:
        """The settings in force."""
        return dict(self._scope.settings())

    def configure(self, **settings: Setting) -> None:
        """Changes live settings for the whole group, until it stops."""
        for key, value in _spell(settings):
            self._scope.set(key, value)

    def dump(
        self,
        path: Path,
        *,
        format: Literal["file", "directory"] = "file",
        compression: str | None = None,
        jobs: int | None = None,
    ) -> None:
        """Writes a consistent archive of the store while others use it. `compression` is like `"zstd:3"`."""
        self._scope.dump(_absolute(path), format, compression, jobs)

    def close(self) -> None:
        """Flushes deferred writes and lets go of the store. Its maps, views and transactions stop working."""
        self._scope.close()

    def __enter__(self) -> Self:
        self._scope.check()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<millpond.Store {self._path!r}{' closed' if self.closed else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._scope.check()
        return _unpickle, (self._path, self._read_only, self._settings)


def open(path: Path, *, create: bool = True, read_only: bool = False, **settings: Setting) -> Store:
    """Opens the store in a directory, and starts its background processes if nobody has.

    With `create`, a missing or empty directory becomes a store. The other keywords are settings, such as
    `pool_size="1G"`. They take effect if this call starts the group.
    """
    return Store(path, create=create, read_only=read_only, **settings)


def stop(path: Path) -> None:
    """Stops a store's group after a checkpoint. A handle that is used afterwards starts it again."""
    _native.stop(_absolute(path), PROGRAM)


def restore(archive: Path, path: Path, *, only: Iterable[str] | None = None, jobs: int | None = None) -> None:
    """Makes a new store in a missing or empty directory from a dump, with all its maps or `only` some."""
    names = [only] if isinstance(only, str) else None if only is None else list(only)
    _native.restore(_absolute(archive), _absolute(path), names, jobs)


def _unpickle(path: str, read_only: bool, settings: dict[str, Setting]) -> Store:
    return Store(path, create=False, read_only=read_only, **settings)


def _absolute(path: Path) -> str:
    # Not abspath, which would take `link/..` for the working directory.
    text = os.fsdecode(path)
    return text if not text or os.path.isabs(text) else os.path.join(os.getcwd(), text)


def _noted(durable: bool) -> bool:
    if not durable:
        _exit.expect_deferred_writes()
    return bool(durable)


def _spell(settings: Mapping[str, Setting]) -> list[tuple[str, str]]:
    """As in millpond.toml, which has `true` where Python has `True`."""
    return [
        (key, str(value).lower() if isinstance(value, bool) else str(value))
        for key, value in settings.items()
    ]
