"""The rows that ./compare prints: what is run, which figures are set side by side, and targets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

MIB = 1 << 20
GIB = 1 << 30
IOPS_CAP = 7500
MODES = ("direct", "buffered")
PEER_COMMIT_DELAYS_US = (50, 400)


@dataclass(frozen=True)
class Run:
    """One command. Rows that name the same run share its measurements."""

    program: Literal["bench", "stress", "postgres"]
    flags: str
    iops: int | None = None
    caps_reads: bool = False  # reads count against iops too
    spinners: int = 0  # processes that keep a core busy meanwhile
    at_half_rate_of: Run | None = None
    repeatable: bool = True  # a second measurement starts from the same state as the first
    duration: float | None = None  # in place of --duration

    def plus(self, flags: str) -> Run:
        return replace(self, flags=f"{self.flags} {flags}")

    def on_postgres(self) -> Run:
        return replace(self, program="postgres")


@dataclass(frozen=True)
class Row:
    """A figure of ours, alone or beside another. Of several runs, the best figure counts.

    The target bounds the ratio of the two, or a lone figure itself.
    """

    title: str
    key: str
    ours: tuple[Run, ...]
    beside: tuple[Run, ...] = ()
    beside_name: str = "PostgreSQL"
    beside_key: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    allowance: float = 0  # taken off our figure before at_most is applied


def bench(flags: str) -> Run:
    return Run("bench", f"--workload {flags}")


def title_of(run: Run) -> str:
    title = f"`{run.flags.removeprefix('--workload ')}`"
    if run.iops:
        title += f", {run.iops} {'' if run.caps_reads else 'write '}IOPS"
    return title + (f", beside {run.spinners} spinning processes" if run.spinners else "")


def peers_of(run: Run) -> tuple[Run, ...]:
    """PostgreSQL with the same flags, and with each commit_delay that may help it."""
    peer = run.on_postgres()
    if "--sync-commit on" not in run.flags:
        return (peer,)
    tuned = (f"--set commit_delay={us} --set commit_siblings=0" for us in PEER_COMMIT_DELAYS_US)
    return (peer, *map(peer.plus, tuned))


def versus(
    run: Run, key: str = "ops_per_s", at_least: float | None = None, at_most: float | None = None
) -> Row:
    """The same flags for both."""
    return Row(title_of(run), key, (run,), peers_of(run), at_least=at_least, at_most=at_most)


def in_both_modes(run: Run) -> tuple[Run, ...]:
    """PostgreSQL's direct I/O is a setting for its developers, and often its worse one."""
    return tuple(peer for mode in MODES for peer in peers_of(run.plus(f"--io {mode}")))


def alone(run: Run, key: str, at_least: float | None = None, at_most: float | None = None) -> Row:
    return Row(title_of(run), key, (run,), at_least=at_least, at_most=at_most)


TPCB = bench("tpcb --data 1G --pool 512M --clients 8")
CAPPED = replace(TPCB.plus("--io direct"), iops=IOPS_CAP)
CAPPED_SYNC = CAPPED.plus("--sync-commit on")


def read() -> Iterator[Row]:
    yield versus(bench("read --data 8M --pool 128M"), at_least=4)
    yield versus(bench("read --data 8M --pool 128M --dist zipf --clients 2"), at_least=3)
    large = bench("read --data 1G --pool 1088M --clients 2")
    yield versus(large, at_least=5)
    hinted = large.plus("--prefetch")
    yield Row(title_of(hinted), "ops_per_s", (hinted,), (large,), "no hints")


def update() -> Iterator[Row]:
    run = bench("update --data 256M --pool 512M")
    yield versus(run.plus("--clients 2"), at_least=3)
    yield versus(run.plus("--clients 8"), at_least=3)
    durable = run.plus("--clients 8 --sync-commit on")
    yield Row(title_of(durable), "ops_per_s", (durable,), in_both_modes(durable), at_least=1.7)
    busy = replace(durable, spinners=2)
    undelayed = (busy.plus("--set commit_delay=0"),)
    yield Row(title_of(busy), "ops_per_s", (busy,), undelayed, "`commit_delay=0`", at_least=1)


def defaults() -> Iterator[Row]:
    """Our default settings, for long enough that checkpoints run. The peer's pool holds the data."""

    def row(flags: str, at_least: float | None = None) -> Row:
        run = replace(bench(f"{flags} --after-checkpoint"), duration=30, repeatable=False)
        # Our pool grows during the warm-up.
        ours = run.plus("--defaults --warmup 10")
        peer = run.plus("--pool 1088M --set max_wal_size=1GB --set min_wal_size=1GB")
        return Row(title_of(ours), "ops_per_s", (ours,), in_both_modes(peer), at_least=at_least)

    updates = row("update --data 1G --clients 2", at_least=1.5)
    yield updates
    yield alone(updates.ours[0], "written_per_op", at_most=600)
    yield alone(updates.ours[0], "p999_us", at_most=1000)
    yield row("tpcb --data 1G --clients 8")
    reads = bench("read --data 1G --clients 2")
    ours = reads.plus("--defaults --warmup 10")
    yield Row(title_of(ours), "ops_per_s", (ours,), peers_of(reads.plus("--pool 1088M")))


def eviction() -> Iterator[Row]:
    """The warm-up lets the runs of dirty pages reach their steady lengths."""
    run = bench("update --data 1G --pool 512M --io direct --warmup 15")
    by_page = (run.plus("--set backend.run_samples=0 --set bgwriter.run_samples=0"),)
    yield alone(run, "write_ios_per_1000", at_most=85)
    for key in ("write_ios_per_1000", "pages_written_per_1000", "ops_per_s"):
        at_most = 1 if key.startswith("pages") else None
        yield Row(title_of(run), key, (run,), by_page, "`run_samples=0`", at_most=at_most)


def recovery() -> Iterator[Row]:
    """After a kill amid random updates, with the default pool and limits."""
    flags = "--pool 128M --clients 8 --io direct --set max_wal_size=1G"
    large, small = (
        replace(bench(f"redo --data {data} {flags}"), duration=20, repeatable=False)
        for data in ("4G", "400M")
    )
    yield alone(large, "restart_s", at_most=15)
    yield Row(title_of(large), "restart_s", (large,), (small,), "a tenth of the data", at_most=10)


def tpcb() -> Iterator[Row]:
    for mode in MODES:
        yield versus(TPCB.plus(f"--io {mode}"), at_least=1.3)


def capped() -> Iterator[Row]:
    """Only direct I/O is capped in full, so the peer has no better mode here."""
    for sync, times in (("on", 2.4), ("off", 4.5)):
        run = CAPPED.plus(f"--sync-commit {sync} --warmup 10")
        yield versus(run, at_least=times)
        single = (run.plus("--combine off"),)
        yield Row(title_of(run), "ops_per_s", (run,), single, "`--combine off`")


def cloud() -> Iterator[Row]:
    for sync in ("on", "off"):
        yield versus(replace(CAPPED.plus(f"--sync-commit {sync} --warmup 10"), caps_reads=True))


def tails() -> Iterator[Row]:
    """At a rate that both can hold under the cap."""
    for sync in ("on", "off"):
        run = CAPPED.plus(f"--sync-commit {sync} --rate 2500")
        yield from (versus(run, key) for key in ("ops_per_s", "p99_us", "p999_us"))


def budgets() -> Iterator[Row]:
    for budget in ("0us", "50us", "250us", "1ms", "4ms"):
        run = CAPPED_SYNC.plus(f"--set backend.budget={budget} --set bgwriter.budget={budget}")
        title = f"capped `tpcb --sync-commit on`, backend and bgwriter budgets of {budget}"
        for key in ("ops_per_s", "pages_per_write"):
            yield Row(title, key, (run,))


def half_rate() -> Iterator[Row]:
    for top in (CAPPED_SYNC, CAPPED.plus("--sync-commit off")):
        run = replace(top, at_half_rate_of=top)
        yield Row(f"{title_of(top)}, at half its rate", "backend_write_share", (run,), at_most=0.1)


def checkpoint() -> Iterator[Row]:
    for flags in ("--data 1G", "--data 2G --dirty 0.5"):
        run = bench(f"checkpoint --pool 1088M {flags}")
        ours = run.plus("--io direct")
        yield Row(title_of(ours), "ops_per_s", (ours,), in_both_modes(run), at_least=1)


def spread_checkpoint() -> Iterator[Row]:
    flags = "--data 256M --pool 512M --clients 8 --io direct --sync-commit on"
    run = replace(bench(f"spread-checkpoint {flags}"), at_half_rate_of=bench(f"tpcb {flags}"))
    title = f"{title_of(run)}, at half its rate"
    yield Row(title, "p99_us", (run,), (run,), "no checkpoint", "baseline_p99_us", at_most=1.5)


def bulk() -> Iterator[Row]:
    for run in (bench("append --clients 4 --data 1G"), bench("scan --data 2G")):
        modes = tuple(run.plus(f"--io {mode}") for mode in MODES)
        yield from map(versus, modes)
        peers = tuple(mode.on_postgres() for mode in modes)
        yield Row(
            f"{title_of(run)}, each in its better mode", "ops_per_s", modes, peers, at_least=1
        )


def hot_set() -> Iterator[Row]:
    sizes = {
        "scan": ["pages_per_read"],
        "load": ["pages_per_write"],
        "vacuum": ["pages_per_read", "pages_per_write"],
    }
    for name, keys in sizes.items():
        run = replace(bench(f"hot-set --pass {name} --data 1280M --pool 128M"), repeatable=False)
        run = run.plus("--io direct")
        yield alone(run, "hot_resident", at_least=0.95)
        yield from (alone(run, key, at_least=16) for key in keys)


def crash() -> Iterator[Row]:
    run = bench("crash --data 256M --pool 1G --clients 8")
    yield versus(replace(run, repeatable=False), "seconds")
    kills, calm = (Run("stress", f"--pool 1G --kill {whom}") for whom in ("backends", "none"))
    title = f"stress {title_of(kills)}"
    yield Row(title, "longest_stall_ms", (kills,), at_most=100)
    yield Row(title, "longest_stall_ms", (kills,), (calm,), "`--kill none`")


def redo() -> Iterator[Row]:
    flags = "--data 256M --pool 1G --clients 8"
    run = bench(f"redo {flags}")
    peer = replace(bench(f"crash {flags}").on_postgres(), repeatable=False)
    name = "PostgreSQL's `crash`, whose records differ"
    yield Row(title_of(run), "redo_records_per_s", (run,), (peer,), name, at_least=3)
    long, short = (bench(f"redo --data 8M --records {n}") for n in (10_000_000, 1_000_000))
    yield Row(title_of(long), "seconds", (long,), (short,), "a tenth of the records", at_most=12)


def copy() -> Iterator[Row]:
    run = bench("copy --data 1G")
    peer = run.on_postgres().plus("--strategy file_copy")
    for method in ("auto", "fallocate", "write_zeros", "sparse"):
        ours = run.plus(f"--set extend_method={method}")
        yield Row(title_of(ours), "seconds", (ours,), (peer,), at_most=1)
        yield alone(ours, "device.write_bytes", at_most=1.05 * GIB)


def drops() -> Iterator[Row]:
    yield versus(replace(bench("drop-recovery --pool 8G"), repeatable=False), "seconds", None, 0.01)
    extended = "drop-recovery --extend 16"
    for flags in ("drop-recovery", extended, f"{extended} --keep", "drop", "truncate"):
        large, small = (
            replace(bench(f"{flags} --pool {pool}"), repeatable=False) for pool in ("8G", "128M")
        )
        row = Row(title_of(large), "seconds", (large,), (small,), "`--pool 128M`")
        yield replace(row, at_most=1.5, allowance=0.02)


def restore_last() -> Iterator[Row]:
    run = bench("restore-last --data 1G --tables 1")
    yield versus(run, "seconds")
    yield alone(run, "read_share", at_most=0.01)


def scale() -> Iterator[Row]:
    yield versus(bench("read --data 8M --pool 128M --dist zipf --clients 64"))
    yield versus(bench("update --data 256M --pool 512M --clients 64"))
    yield versus(bench("tpcb --data 1G --pool 512M --clients 64 --io direct --sync-commit on"))
    yield versus(bench("read --data 4G --pool 8G --clients 2 --io direct"))


def footprint() -> Iterator[Row]:
    for pool in (128 * MIB, 8 * GIB):
        idle = replace(bench(f"idle --data 64M --pool {pool // MIB}M"), repeatable=False)
        yield alone(idle, "cpu_percent", at_most=1)
        yield alone(idle, "segment_overhead_bytes", at_most=0.02 * pool + 32 * MIB)
        yield alone(bench(f"join --data 64M --pool {pool // MIB}M"), "p50_us", at_most=5000)
    large, small = (bench(f"read --pool 128M --data {data}") for data in ("2G", "200M"))
    yield Row(title_of(large), "client_private_bytes", (large,), (small,), "`--data 200M`")


GROUPS = {
    group.__name__.replace("_", "-"): list(group())
    for group in (
        defaults,
        read,
        update,
        eviction,
        recovery,
        tpcb,
        capped,
        cloud,
        tails,
        half_rate,
        checkpoint,
        spread_checkpoint,
        bulk,
        hot_set,
        crash,
        redo,
        copy,
        drops,
        restore_last,
        footprint,
        budgets,
        scale,
    )
}
