"""Maps. The extension module has the calls that must be quick, and this has what is built on them."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, overload

from . import _native

if TYPE_CHECKING:
    from _typeshed import SupportsKeysAndGetItem
    from typing_extensions import Unpack

    from ._session import Transaction, View
    from ._store import Store

Data: TypeAlias = bytes | bytearray | memoryview | str
"""What a key or value can be given as. Text is stored as UTF-8, and all of them come back as bytes."""

T = TypeVar("T")
K = TypeVar("K", bound=Data)
_MISSING: Any = object()


class Range(TypedDict, total=False):
    prefix: Data | None
    start: Data | None
    stop: Data | None
    reverse: bool


class Map(_native.Map, MutableMapping[bytes, bytes]):
    """An ordered mapping of bytes, shared by every process that has the store open.

    Get one from `Store.map`, where each call is atomic by itself, or from `View.map` or `Transaction.map`.
    """

    __slots__ = ("_owner",)
    _owner: Store | View | Transaction

    @overload
    def keys(self) -> KeysView[bytes]: ...
    @overload
    def keys(self, **range: Unpack[Range]) -> Iterator[bytes]: ...
    def keys(self, **range: Unpack[Range]) -> Iterable[bytes]:
        """The keys in order. It takes the arguments of `items`."""
        return self._scan(True, False, **range) if range else _Keys(self)

    @overload
    def values(self) -> ValuesView[bytes]: ...
    @overload
    def values(self, **range: Unpack[Range]) -> Iterator[bytes]: ...
    def values(self, **range: Unpack[Range]) -> Iterable[bytes]:
        """The values in the order of their keys. It takes the arguments of `items`."""
        return self._scan(False, True, **range) if range else _Values(self)

    @overload
    def items(self) -> ItemsView[bytes, bytes]: ...
    @overload
    def items(self, **range: Unpack[Range]) -> Iterator[tuple[bytes, bytes]]: ...
    def items(self, **range: Unpack[Range]) -> Iterable[tuple[bytes, bytes]]:
        """The entries in order, read as they are needed.

        With no arguments it is a view, like a dict's. Otherwise it is an iterator over the keys that begin
        with `prefix`, from `start` up to but not including `stop`, and backwards if `reverse` is true.
        """
        return self._scan(True, True, **range) if range else _Items(self)

    def __iter__(self) -> Iterator[bytes]:
        return self._scan(True, False)

    def __reversed__(self) -> Iterator[bytes]:
        return self._scan(True, False, reverse=True)

    def __bool__(self) -> bool:
        return next(iter(self), None) is not None

    def first(self) -> tuple[bytes, bytes] | None:
        """The entry with the least key, if there is any."""
        return next(self.items(reverse=False), None)

    def last(self) -> tuple[bytes, bytes] | None:
        """The entry with the greatest key, if there is any."""
        return next(self.items(reverse=True), None)

    def get_many(self, keys: Iterable[Data]) -> list[bytes | None]:
        """The keys' values, with `None` for each that has none. It is faster than a get for each."""
        if isinstance(keys, str):
            raise TypeError("get_many takes several keys, not one str")
        return self._get_many(list(keys))

    def update(
        self, other: SupportsKeysAndGetItem[K, Data] | Iterable[tuple[Data, Data]] = (), /, **more: Data
    ) -> None:
        """Stores all the entries in one transaction, or none of them."""
        source: Any = other
        if hasattr(source, "items"):
            source = source.items()
        elif hasattr(source, "keys"):
            source = [(key, source[key]) for key in source.keys()]  # noqa: SIM118 (it need not be iterable)
        self._put_many([*((key, value) for key, value in source), *more.items()])

    def setdefault(self, key: Data, default: Data) -> bytes:
        """The key's value, which is first set to `default` if there is none. Racing callers get the same."""
        while (value := self.get(key)) is None:
            if self.compare_and_swap(key, None, default):
                return default.encode() if isinstance(default, str) else bytes(default)
        return value

    @overload
    def pop(self, key: Data, /) -> bytes: ...
    @overload
    def pop(self, key: Data, /, default: T) -> bytes | T: ...
    def pop(self, key: Data, /, default: Any = _MISSING) -> Any:
        """Removes a key and returns its value. Only one of several racing callers gets it."""
        while (value := self.get(key)) is not None:
            if self.compare_and_swap(key, value, None):
                return value
        if default is _MISSING:
            raise KeyError(key)
        return default

    def popitem(self, last: bool = True) -> tuple[bytes, bytes]:
        """Removes and returns the entry with the greatest key, or with the least if `last` is false."""
        while (entry := self.last() if last else self.first()) is not None:
            if self.compare_and_swap(*entry, None):
                return entry
        raise KeyError("the map is empty")

    def __repr__(self) -> str:
        return f"<millpond.Map {self.name!r} of {self._owner!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._owner, self.name, self.durable)


def open_map(
    owner: Store | View | Transaction, scope: _native.Scope, name: str, *, create: bool, durable: bool = True
) -> Map:
    opened = Map(scope, name, create, durable)
    opened._owner = owner
    return opened


def _unpickle(store: Store, name: str, durable: bool) -> Map:
    return store.map(name, create=False, durable=durable)


# The abstract views would look each key up again, and fail at one that has just been deleted.
class _Keys(KeysView[bytes]):
    _mapping: Map

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._mapping)

    def __reversed__(self) -> Iterator[bytes]:
        return reversed(self._mapping)


class _Values(ValuesView[bytes]):
    _mapping: Map

    def __iter__(self) -> Iterator[bytes]:
        return self._mapping.values(reverse=False)

    def __reversed__(self) -> Iterator[bytes]:
        return self._mapping.values(reverse=True)

    def __contains__(self, value: object) -> bool:
        return any(ours == value for ours in self)


class _Items(ItemsView[bytes, bytes]):
    _mapping: Map

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._mapping.items(reverse=False)

    def __reversed__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._mapping.items(reverse=True)
