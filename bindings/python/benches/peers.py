"""Measures millpond, with its default settings, beside sqlite3, lmdb and diskcache.

    pip install './bindings/python[bench]' && python bindings/python/benches/peers.py

Keys have 16 bytes and values 100. Every write is on disk when it returns. The stores take turns, and each
figure is the median of the rounds, in operations per second for all processes together.
"""

import argparse
import multiprocessing
import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

import diskcache
import lmdb

import millpond

Entries = Iterator[tuple[bytes, bytes]]
BATCH = 1000


def key_of(number: int) -> bytes:
    return b"%016d" % number


def value_of(balance: int) -> bytes:
    return b"%0100d" % balance


class Peer(Protocol):
    def load(self, entries: Entries) -> None: ...
    def put(self, key: bytes, value: bytes) -> None: ...
    def transfer(self, source: bytes, target: bytes) -> None: ...
    def get_each(self, keys: Sequence[bytes]) -> list[Any]: ...
    def get_together(self, keys: Sequence[bytes]) -> list[Any]: ...
    def close(self) -> None: ...


def move_one(
    read: Callable[[bytes], Any], write: Callable[[bytes, bytes], object], source: bytes, target: bytes
) -> None:
    have, gets = int(read(source)), int(read(target))
    write(source, value_of(have - 1))
    write(target, value_of(gets + 1))


class Millpond:
    def __init__(self, path: Path) -> None:
        self.store = millpond.open(path)
        self.data = self.store.map("data")
        self.close = self.store.close

    def load(self, entries: Entries) -> None:
        self.data.update(entries)

    def put(self, key: bytes, value: bytes) -> None:
        self.data[key] = value

    def transfer(self, source: bytes, target: bytes) -> None:
        def move(tx: millpond.Transaction) -> None:
            data = tx.map("data")
            move_one(data.get, data.__setitem__, source, target)

        self.store.transact(move)

    def get_each(self, keys: Sequence[bytes]) -> list[Any]:
        data = self.data
        return [data[key] for key in keys]

    def get_together(self, keys: Sequence[bytes]) -> list[Any]:
        with self.store.view() as view:
            data = view.map("data")
            return [data[key] for key in keys]


class Lmdb:
    """With its default syncs, which are the only ones that make a commit durable."""

    def __init__(self, path: Path) -> None:
        self.env = lmdb.open(str(path), map_size=64 << 30, readahead=False)
        self.close = self.env.close

    def load(self, entries: Entries) -> None:
        with self.env.begin(write=True) as txn:
            txn.cursor().putmulti(entries, append=True)

    def put(self, key: bytes, value: bytes) -> None:
        with self.env.begin(write=True) as txn:
            txn.put(key, value)

    def transfer(self, source: bytes, target: bytes) -> None:
        with self.env.begin(write=True) as txn:
            move_one(txn.get, txn.put, source, target)

    def get_each(self, keys: Sequence[bytes]) -> list[Any]:
        begin, values = self.env.begin, []
        for key in keys:
            with begin() as txn:
                values.append(txn.get(key))
        return values

    def get_together(self, keys: Sequence[bytes]) -> list[Any]:
        with self.env.begin() as txn:
            get = txn.get
            return [get(key) for key in keys]


class Sqlite:
    """In WAL mode with full syncs, a clustered table and memory-mapped reads."""

    def __init__(self, path: Path) -> None:
        path.mkdir(exist_ok=True)
        self.db = sqlite3.connect(path / "data.db", timeout=60, isolation_level=None)
        for pragma in ["journal_mode=WAL", "synchronous=FULL", "cache_size=-262144", "mmap_size=1073741824"]:
            self.db.execute(f"PRAGMA {pragma}")
        self.close = self.db.close

    def load(self, entries: Entries) -> None:
        self.db.execute("CREATE TABLE data (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")
        with self.db:
            self.db.execute("BEGIN")
            self.db.executemany("INSERT INTO data VALUES (?, ?)", entries)

    def put(self, key: bytes, value: bytes) -> None:
        self.db.execute(
            "INSERT INTO data VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value", (key, value)
        )

    def get(self, key: bytes) -> Any:
        return self.db.execute("SELECT value FROM data WHERE key = ?", (key,)).fetchone()[0]

    def transfer(self, source: bytes, target: bytes) -> None:
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            move_one(self.get, self.put, source, target)

    def get_each(self, keys: Sequence[bytes]) -> list[Any]:
        return [self.get(key) for key in keys]

    def get_together(self, keys: Sequence[bytes]) -> list[Any]:
        with self.db:
            self.db.execute("BEGIN")
            return self.get_each(keys)


class Diskcache:
    """With full syncs, which it does not make by default, and no eviction."""

    def __init__(self, path: Path) -> None:
        self.cache = diskcache.Cache(
            str(path), eviction_policy="none", cull_limit=0, sqlite_synchronous=2, sqlite_mmap_size=1 << 30
        )
        self.close = self.cache.close

    def load(self, entries: Entries) -> None:
        with self.cache.transact():
            for key, value in entries:
                self.put(key, value)

    def put(self, key: bytes, value: bytes) -> None:
        self.cache[key] = value

    def transfer(self, source: bytes, target: bytes) -> None:
        with self.cache.transact(retry=True):
            move_one(self.cache.get, self.put, source, target)

    def get_each(self, keys: Sequence[bytes]) -> list[Any]:
        return [self.cache[key] for key in keys]

    # Its transactions all take the write lock.
    get_together = get_each


PEERS: dict[str, Callable[[Path], Peer]] = {
    "millpond": Millpond,
    "sqlite3": Sqlite,
    "lmdb": Lmdb,
    "diskcache": Diskcache,
}
# The number of processes in each. A `get` sees the latest value, and a `view-get` is one of 1,000 in a
# read transaction. A `transfer` reads two keys and writes both.
WORKLOADS = {"get": 2, "view-get": 2, "transfer": 8, "put": 8}


def perform(peer: Peer, workload: str, keys: list[bytes]) -> int:
    if workload == "put":
        peer.put(random.choice(keys), value_of(random.getrandbits(300)))
    elif workload == "transfer":
        peer.transfer(*random.sample(keys, 2))
    else:
        start = random.randrange(len(keys) - BATCH + 1)
        read = peer.get_each if workload == "get" else peer.get_together
        assert all(read(keys[start : start + BATCH]))
        return BATCH
    return 1


def work(name: str, path: Path, workload: str, arguments: argparse.Namespace, barrier: Any) -> float:
    keys = [key_of(number) for number in random.sample(range(arguments.keys), arguments.keys)]
    with closing(PEERS[name](path)) as peer:
        barrier.wait(60)
        # An untimed stretch first, by the end of which all the processes are running.
        start = time.perf_counter() + arguments.seconds / 5
        end, done = start + arguments.seconds, 0
        while True:
            count = perform(peer, workload, keys)
            if (now := time.perf_counter()) >= end:
                break
            done += count if now >= start else 0
        # Closing may write, so it waits until every process has finished.
        barrier.wait(60)
    return float(done / arguments.seconds)


def total(name: str, path: Path, keys: int) -> int:
    with closing(PEERS[name](path)) as peer:
        return sum(map(int, peer.get_together([key_of(number) for number in range(keys)])))


def measure(name: str, path: Path, workload: str, arguments: argparse.Namespace) -> float:
    processes = WORKLOADS[workload]
    context = multiprocessing.get_context("fork")
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
        barrier = manager.Barrier(processes)
        workers = [pool.submit(work, name, path, workload, arguments, barrier) for _ in range(processes)]
        return sum(worker.result() for worker in workers)


def compare(scratch: Path, arguments: argparse.Namespace) -> None:
    for name, open_peer in PEERS.items():
        with closing(open_peer(scratch / name)) as peer:
            peer.load((key_of(number), value_of(0)) for number in range(arguments.keys))
    print(f"{'per second':<12}{'procs':>6}", *(f"{name:>11}" for name in PEERS), " to best peer")
    for workload in filter(arguments.only.__contains__, WORKLOADS):
        rounds = [
            [measure(name, scratch / name, workload, arguments) for name in PEERS]
            for _ in range(arguments.rounds)
        ]
        rates = [statistics.median(turns) for turns in zip(*rounds, strict=True)]
        cells = (f"{rate:>11.0f}" for rate in rates)
        print(
            f"{workload:<12}{WORKLOADS[workload]:>6}",
            *cells,
            f"{rates[0] / max(rates[1:]):>12.2f}x",
            flush=True,
        )
        if workload == "transfer":
            assert all(total(name, scratch / name, arguments.keys) == 0 for name in PEERS), "money was lost"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--dir", default=".", help="where the stores are made, on the disk to be measured")
    parser.add_argument("--keys", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=2.0, help="how long each turn is timed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    arguments = parser.parse_args()
    if arguments.keys < BATCH or arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error(f"give at least {BATCH} keys, one round and some time")
    with tempfile.TemporaryDirectory(dir=arguments.dir) as scratch:
        path = Path(scratch, "millpond")
        try:
            # It stays open, as a server's does, so that its group is not started again for each turn.
            with millpond.open(path):
                compare(Path(scratch), arguments)
        finally:
            millpond.stop(path)


if __name__ == "__main__":
    main()
