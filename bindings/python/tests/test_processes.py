"""Handles under threads, forks, signals, restarts and exits."""

import asyncio
import multiprocessing
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from support import in_a_fork, is_waiting, kill_roles, python, roles, signal_all, wait_until

import millpond

HOLDER = """
    with millpond.open(sys.argv[1]).lock("key"):
        print("held")
        input()
"""


def increment(tx):
    counts = tx.map("counts")
    counts["n"] = str(int(counts.get("n", 0)) + 1)


def count(store, done, times=50):
    for _ in range(times):
        store.transact(increment)
    done[os.urandom(8)] = b""


@pytest.mark.parametrize("method", ["threads", "fork", "spawn", "forkserver"])
def test_no_increment_is_lost(store, method):
    done = store.map("done")
    context = method != "threads" and multiprocessing.get_context(method)
    with ProcessPoolExecutor(4, context) if context else ThreadPoolExecutor(4) as pool:
        list(pool.map(count, [store] * 8, [done] * 8))
    assert (store.map("counts")["n"], len(done)) == (b"400", 8)


def test_racing_callers_pop_each_entry_once(store):
    queue = store.map("queue", durable=False)
    queue.update((b"%04d" % n, b"") for n in range(2000))
    with ThreadPoolExecutor(8) as pool:
        popped = list(pool.map(lambda _: queue.popitem(last=False), range(2000)))
    assert len(set(popped)) == 2000


@pytest.mark.parametrize("reverse", [False, True])
def test_threads_that_share_an_iterator_get_each_key_once(store, reverse):
    numbers, keys = store.map("numbers", durable=False), [b"%05d" % n for n in range(20_000)]
    numbers.update(dict.fromkeys(keys, b""))
    shared, barrier = numbers.keys(reverse=reverse), threading.Barrier(4)

    def drain(_):
        barrier.wait()
        return list(shared)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(key for part in pool.map(drain, range(4)) for key in part) == keys


def test_more_threads_than_slots_work_from_asyncio(path):
    async def main(store):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        await asyncio.gather(*(asyncio.to_thread(store.transact, increment) for _ in range(200)))

    with millpond.open(path, max_backends=4) as store:
        asyncio.run(main(store))
        assert store.map("counts")["n"] == b"200"


def test_handles_work_after_a_fork_among_busy_threads(store, fruit):
    done, keys = threading.Event(), iter(fruit)
    next(keys)

    def busy():
        while not done.is_set():
            store.transact(increment, durable=False)
            assert fruit["pear"] == b"3"

    def child():
        assert list(keys)[:3] == [b"peach", b"pear", b"quince"]
        fruit[b"z%d" % os.getpid()] = b""
        store.close()

    with ThreadPoolExecutor(2) as pool:
        threads = [pool.submit(busy) for _ in range(2)]
        try:
            for _ in range(30):
                in_a_fork(child)
        finally:
            done.set()
        assert [thread.result() for thread in threads] == [None, None]
    assert len(fruit) == 34


def test_a_transaction_view_or_lock_does_not_cross_a_fork(store, fruit):
    def child():
        for call in [seen.first, ours.clear, tx.commit, lock.upgrade, lock.release]:
            with pytest.raises(millpond.ForkedError, match="fork"):
                call()
        tx.rollback()
        view.close()
        assert not store.lock("key").acquire(blocking=False)
        store.transact(increment)

    with store.view() as view, store.transaction() as tx, store.lock("key") as lock:
        seen, ours = view.map("fruit"), tx.map("fruit")
        ours["pear"] = "0"
        in_a_fork(child)
        in_a_fork(child)
        assert seen["pear"] == fruit["pear"] == b"3"
    assert fruit["pear"] == b"0"


@pytest.mark.parametrize("end", [millpond.stop, kill_roles])
def test_handles_outlive_their_group(store, fruit, path, end, monkeypatch):
    monkeypatch.setenv("PATH", "")
    calls = [
        lambda: fruit["pear"],
        lambda: fruit.update(a="b"),
        lambda: store.transact(increment),
        store.checkpoint,
    ]
    for call in [*calls, store.stats, store.maps, lambda: list(fruit), lambda: store.view().close()]:
        store.checkpoint()
        end(path)
        call()
    assert fruit["a"] == b"b" and store.map("counts")["n"] == b"1"


def test_a_transaction_view_or_lock_says_that_its_group_stopped(store, fruit, path):
    lock, seen, tx = store.lock("key"), store.view().map("fruit"), store.transaction()
    lock.acquire()
    tx.map("fruit")["pear"] = "0"
    millpond.stop(path)
    for call in [seen.first, tx.commit, lock.release]:
        with pytest.raises(millpond.StoppedError):
            call()
    assert fruit["pear"] == b"3"


@pytest.mark.skipif(not shutil.which("strace"), reason="it takes strace to fail a sync")
@pytest.mark.parametrize("flush", [millpond.Store.flush, millpond.Store.close])
def test_a_flush_says_that_an_earlier_run_may_have_lost_deferred_writes(store, fruit, path, flush):
    log = store.map("log", durable=False)
    log["first"] = "words"
    millpond.stop(path)
    store.flush()

    # It goes on until the sync is its own, and not the WAL writer's.
    writer = """
        log = millpond.open(sys.argv[1]).map("log")
        while True:
            log["random"] = os.urandom(8)
    """
    strace = ["strace", "-o", os.devnull, "-e", "trace=fdatasync", "-e", "inject=fdatasync:error=EIO"]
    log["last"] = "words"
    with python(writer, path, under=strace, stderr=subprocess.PIPE) as child:
        assert "poisoned" in child.communicate(timeout=60)[1]

    assert fruit["pear"] == b"3"
    with pytest.raises(millpond.StoppedError, match="deferred") as raised:
        flush(store)
    assert raised.value.outcome == "unknown"
    flush(store)


def test_a_lock_is_freed_when_its_holder_is_killed(store, path):
    with python(HOLDER, path) as holder, ThreadPoolExecutor(1) as pool:
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(TimeoutError), store.lock("key", timeout=0.02):
            pass
        lock = store.lock("key")
        # This thread could not go on if the waiter kept the GIL.
        waiter = pool.submit(lock.acquire)
        wait_until(lambda: is_waiting(path, os.getpid()))
        holder.kill()
        assert waiter.result()
        lock.release()


def test_a_shared_lock_is_upgraded_once_it_is_alone(store):
    other = store.lock("key", shared=True)
    with store.lock("key", shared=True) as lock:
        assert other.acquire(blocking=False) and not lock.upgrade(timeout=0)
        other.release()
        assert lock.upgrade() and not other.acquire(blocking=False)
        with pytest.raises(millpond.DeadlockError):
            other.acquire()
        lock.downgrade()
        assert other.acquire(blocking=False)
    with pytest.raises(millpond.ClosedError):
        lock.release()
    with pytest.raises(ValueError):
        lock.acquire(timeout=float("nan"))


@pytest.mark.parametrize(
    "wait", ["store.lock('key').acquire()", "fruit['pear'] = '0'", "fruit.update(pear='0')"]
)
def test_ctrl_c_ends_a_wait_and_other_handlers_only_run(store, fruit, path, wait):
    waiter = f"""
        import signal
        store = millpond.open(sys.argv[1])
        fruit = store.map("fruit")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR1, lambda *_: print(fruit["apple"]))
        try:
            {wait}
        except KeyboardInterrupt:
            print("interrupted", fruit["pear"])
    """
    with store.lock("key"), store.transaction() as tx:
        # One this large takes the map for itself.
        tx.map("fruit").update((b"%06d" % n, bytes(1000)) for n in range(50_000))
        with python(waiter, path) as child:
            for number, line in [(signal.SIGUSR1, "b'1'\n"), (signal.SIGINT, "interrupted b'3'\n")]:
                wait_until(lambda: is_waiting(path, child.pid))
                child.send_signal(number)
                assert child.stdout.readline() == line
        tx.rollback()


@pytest.mark.parametrize(
    "ending, is_flushed",
    [
        ("write()", True),
        (
            "process = get_context('fork').Process(target=write); process.start(); process.join(); os._exit(0)",
            True,
        ),
        ("write(); os._exit(0)", False),
    ],
)
def test_a_normal_exit_flushes_deferred_writes(path, ending, is_flushed):
    writer = f"""
        import ctypes
        from multiprocessing import get_context
        log = millpond.open(sys.argv[1]).map("log", durable=False)
        # As if a daemon thread had it, so that no destructor does the flush.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(log))
        def write():
            log["last"] = "words"
        print("ready")
        input()
        {ending}
    """
    with millpond.open(path, wal_flush_delay="10s") as store, python(writer, path) as child:
        assert child.stdout.readline() == "ready\n"
        pids = roles(path)
        signal_all(pids, signal.SIGSTOP)
        try:
            child.communicate("\n", timeout=30)
            wal = store.stats()["wal"]
        finally:
            signal_all(pids, signal.SIGCONT)
        assert (wal["durable_lsn"] >= wal["inserted_lsn"]) == is_flushed


def test_the_interpreter_exits_while_daemon_threads_work(store, path):
    program = """
        import threading, time
        store = millpond.open(sys.argv[1])
        def write(tx):
            tx.map("log")["key"] = "value"
        def forever(function, *arguments):
            while True:
                function(*arguments)
        for work in [(store.transact, write), (store.map("log").get, "key"), (store.lock("key").acquire,)]:
            threading.Thread(target=forever, args=work, daemon=True).start()
        time.sleep(0.1)
    """
    with store.lock("key"), python(program, path) as child:
        assert child.wait(30) == 0
    store.map("log")["key"] = "ours"


@pytest.mark.parametrize("work", ["give_keys", "fail"])
def test_the_interpreter_ends_daemon_threads_that_give_keys_or_get_errors(store, path, work):
    program = f"""
        import threading, time
        store = millpond.open(sys.argv[1])
        log, started = store.map("log"), threading.Semaphore(0)
        store.close()
        def keys():
            started.release()
            while True:
                time.sleep(0.001)
                yield "key"
        def give_keys():
            log.get_many(keys())
        def fail():
            started.release()
            while True:
                try:
                    log.get("key")
                except millpond.ClosedError:
                    pass
        # A thread is ended when it next asks for the GIL, so the exit lasts until they all have.
        class Linger:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        sys.linger = Linger()
        for _ in range(8):
            threading.Thread(target={work}, daemon=True).start()
            started.acquire()
    """
    with python(program, path) as child:
        assert child.wait(60) == 0
