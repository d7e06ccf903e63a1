//! What stores cost while they do little.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use millpond::Store;
use millpond::kv::Map;

use crate::gets::{Kind, Large, MAP, key};
use crate::{median, mib};

const TESTS: usize = 48;
const IDLE_BEFORE: Duration = Duration::from_secs(5);
const IDLE_TIMED: Duration = Duration::from_secs(12);

/// Puts a hundred keys, and reads them back.
fn use_small_map(store: &Store) -> Result<()> {
    let backend = store.backend()?;
    let map = Map::open(&backend, MAP)?;
    (0..100).try_for_each(|number| map.put(&backend, key(number), [7; 100]))?;
    ensure!(map.iter(&backend).count() == 100, "keys are missing");
    Ok(())
}

fn disk_bytes(path: &Path) -> Result<u64> {
    let mut bytes = path.metadata()?.blocks() * 512;
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            bytes += disk_bytes(&entry?.path())?;
        }
    }
    Ok(bytes)
}

pub fn small(dir: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let store = Store::open(scratch.path())?;
    use_small_map(&store)?;
    let shared = mib(millpond::status(store.path())?.segment_bytes);
    store.checkpoint()?;
    let disk = mib(disk_bytes(store.path())?);
    println!("a small store: {shared:.2} MiB of shared memory, {disk:.2} MiB of disk");
    Ok(millpond::stop(store.path())?)
}

/// The processor time of all the threads of these processes, in nanoseconds.
fn cpu_ns(pids: &[u32]) -> Result<u64> {
    let mut total = 0;
    for pid in pids {
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let stat = fs::read_to_string(thread?.path().join("schedstat"))?;
            total += stat.split(' ').next().context("no time")?.parse::<u64>()?;
        }
    }
    Ok(total)
}

pub fn idle(dir: &Path, count: usize, backends: usize) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let mut options = millpond::Options::new();
    if backends > 100 {
        options = options.set("max_backends", "4000")?;
    }
    let (mut stores, mut held) = (Vec::new(), Vec::new());
    for number in 0..count {
        let store = options.open(scratch.path().join(number.to_string()))?;
        use_small_map(&store)?;
        held.extend(
            (0..backends)
                .map(|_| store.backend())
                .collect::<Result<Vec<_>, _>>()?,
        );
        stores.push(store);
    }
    thread::sleep(IDLE_BEFORE);
    let mut pids = Vec::new();
    for store in &stores {
        pids.extend(
            millpond::status(store.path())?
                .processes
                .iter()
                .map(|it| it.pid),
        );
    }
    pids.sort_unstable();
    pids.dedup();
    // Reading those files is our own work.
    pids.retain(|&pid| pid != std::process::id());
    let (before, began) = (cpu_ns(&pids)?, Instant::now());
    thread::sleep(IDLE_TIMED);
    let percent = (cpu_ns(&pids)? - before) as f64 / began.elapsed().as_nanos() as f64 * 100.0;
    println!(
        "{count} idle stores with {backends} backends each: {percent:.2}% of a core, in {} processes",
        pids.len()
    );
    Ok(stores
        .iter()
        .try_for_each(|store| millpond::stop(store.path()))?)
}

pub fn tests(threads: usize) -> Result<()> {
    let test = |_| {
        let store = Store::temporary()?;
        use_small_map(&store)?;
        Ok(store.close()?)
    };
    let began = Instant::now();
    thread::scope(|scope| {
        let run = |first| scope.spawn(move || (first..TESTS).step_by(threads).try_for_each(test));
        let running: Vec<_> = (0..threads).map(run).collect();
        (running.into_iter())
            .try_for_each(|it| -> Result<()> { it.join().expect("a test panicked") })
    })?;
    println!(
        "{TESTS} tests passed on {threads} threads in {:.2?}",
        began.elapsed()
    );
    Ok(())
}

pub fn command(dir: &Path, millpond: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(dir)?;
    let small = Large {
        dir: scratch.path(),
        keys: 1000,
    };
    small.load(Kind::Millpond)?;
    small.load(Kind::Lmdb)?;
    let store = small.path(Kind::Millpond);
    let (mut ours, mut theirs) = (Command::new(millpond), Command::new(env::current_exe()?));
    ours.args(["kv", "get"])
        .arg(&store)
        .args([MAP, str::from_utf8(&key(1))?]);
    theirs.arg(scratch.path()).arg("lmdb-get");
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..101 {
        for (command, times) in [&mut ours, &mut theirs].into_iter().zip(&mut times) {
            let began = Instant::now();
            ensure!(
                command.stdout(Stdio::null()).status()?.success(),
                "{command:?} failed"
            );
            times.push(began.elapsed().as_secs_f64() * 1e3);
            millpond::stop(&store)?;
        }
    }
    let [ours, theirs] = times.map(median);
    println!("one get in a new process: millpond {ours:.1} ms, LMDB {theirs:.1} ms");
    Ok(())
}

pub fn hog(mib: u32, seconds: u32) {
    let (began, mut taken) = (Instant::now(), Vec::new());
    for count in 1..=mib {
        taken.push(std::hint::black_box(vec![1_u8; 1 << 20]));
        let due = Duration::from_secs(seconds.into()) * count / mib;
        thread::sleep(due.saturating_sub(began.elapsed()));
    }
    thread::sleep(Duration::from_secs(2));
    println!("took {} MiB, and was not killed", taken.len());
}
