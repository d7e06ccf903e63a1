"""Ordered maps with transactions, which many processes read and write at once.

Any of those processes can be killed, and the rest carry on::

    with millpond.open("data") as store:
        stock = store.map("stock")
        stock["pear"] = "5"
"""

from ._errors import (
    ClosedError,
    ConflictError,
    DamagedError,
    DeadlockError,
    Error,
    ForkedError,
    InvalidError,
    NotFoundError,
    ReadOnlyError,
    StoppedError,
    TimedOutError,
)
from ._lock import Lock
from ._map import Data, Map
from ._native import MAX_KEY_BYTES, MAX_VALUE_BYTES, __version__
from ._session import Transaction, View
from ._store import Store, open, restore, stop

__all__ = [
    "MAX_KEY_BYTES",
    "MAX_VALUE_BYTES",
    "ClosedError",
    "ConflictError",
    "DamagedError",
    "Data",
    "DeadlockError",
    "Error",
    "ForkedError",
    "InvalidError",
    "Lock",
    "Map",
    "NotFoundError",
    "ReadOnlyError",
    "StoppedError",
    "Store",
    "TimedOutError",
    "Transaction",
    "View",
    "__version__",
    "open",
    "restore",
    "stop",
]
