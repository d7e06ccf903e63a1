"""Views and transactions."""

from __future__ import annotations

from collections.abc import Callable
from types import CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from . import _native
from ._map import Map, open_map

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")


class _Session:
    __slots__ = ("_scope",)

    def __init__(self, scope: _native.Scope) -> None:
        self._scope = scope

    def maps(self) -> list[str]:
        """The names of the maps, in order."""
        return self._scope.maps()

    def __enter__(self) -> Self:
        self._scope.check()
        return self

    def __repr__(self) -> str:
        return f"<millpond.{type(self).__name__}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a view or transaction stays in its process; pickle the store or one of its maps")


class View(_Session):
    """Every map as of one moment. Writers do not wait for it. Get one from `Store.view`."""

    __slots__ = ()

    def map(self, name: str) -> Map:
        """A map as it was, to read only. Raises `NotFoundError` if it did not exist."""
        return open_map(self, self._scope, name, create=False)

    def close(self) -> None:
        """Ends the view, so that the store need no longer keep old pages for it."""
        self._scope.close()

    def __exit__(self, *exception: object) -> None:
        self.close()


class Transaction(_Session):
    """Serializable reads and writes over any maps. See `Store.transact` and `Store.transaction`."""

    __slots__ = ()

    def map(self, name: str, *, create: bool = True) -> Map:
        """A map that shows this transaction's writes. Creating it is part of the transaction."""
        return open_map(self, self._scope, name, create=create)

    def rename_map(self, name: str, new_name: str, *, replace: bool = False) -> None:
        """Renames a map. With `replace`, one that has the new name is dropped."""
        self._scope.rename_map(name, new_name, replace)

    def drop_map(self, name: str) -> None:
        """Removes a map with all its entries."""
        self._scope.drop_map(name)

    def commit(self) -> None:
        """Applies all the writes and ends the transaction, or raises `ConflictError` and applies none."""
        self._scope.commit()

    def rollback(self) -> None:
        """Ends the transaction and applies nothing."""
        self._scope.close()

    def __exit__(self, exception_type: object, *exception: object) -> None:
        if exception_type is not None:
            self.rollback()
        elif not self._scope.has_ended:
            self.commit()


def run_until_committed(
    attempts: _native.Attempts, function: Callable[..., T], args: tuple[Any, ...], keywords: dict[str, Any]
) -> T:
    while True:
        scope = attempts.begin()
        try:
            result = function(Transaction(scope), *args, **keywords)
            if isinstance(result, CoroutineType | GeneratorType):
                result.close()
                raise TypeError("transact takes a plain function, since this one would run after the commit")
        except Exception:
            # After a conflict, whatever the function made of it counts for nothing.
            if attempts.end(scope, False):
                raise
        else:
            if attempts.end(scope, True):
                return result
        finally:
            scope.close()
