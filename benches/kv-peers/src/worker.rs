//! One timed run of a workload, in several processes or, for RocksDB, threads.

use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::Arguments;
use crate::engine::{Engine, Setup};
use crate::workload::{Driver, Workload};

/// What one worker did.
pub struct Tally {
    /// Entries read or written, or transfers, per second.
    pub rate: f64,
    /// The most private memory that its process had, where that is measured.
    pub private_bytes: f64,
}

pub fn measure(
    workload: &Workload,
    arguments: &Arguments,
    dir: &Path,
    engine: Engine,
) -> Result<Vec<Tally>> {
    thread::scope(|scope| {
        let (mut threads, mut pipes) = (Vec::new(), Vec::new());
        for _ in 0..workload.processes {
            let ((input, orders), (answers, output)) = (io::pipe()?, io::pipe()?);
            threads.push(scope.spawn(move || {
                if engine.needs_threads() {
                    work(
                        workload,
                        arguments,
                        dir,
                        engine,
                        BufReader::new(input),
                        output,
                    )
                } else {
                    work_in_a_process(workload, arguments, dir, engine, input, output)
                }
            }));
            pipes.push((orders, BufReader::new(answers).lines()));
        }
        let tallies = direct(pipes);
        for thread in threads {
            thread.join().expect("a worker panicked")?;
        }
        tallies
    })
}

fn direct(mut pipes: Vec<(PipeWriter, io::Lines<BufReader<PipeReader>>)>) -> Result<Vec<Tally>> {
    for (_, answers) in &mut pipes {
        answers.next().context("a worker failed to start")??;
    }
    for (orders, _) in &mut pipes {
        writeln!(orders, "go")?;
    }
    let tallies = pipes.iter_mut().map(|(_, answers)| {
        let answer = answers.next().context("a worker failed")??;
        let (rate, private_bytes) = answer.split_once(' ').context("a worker is confused")?;
        Ok(Tally {
            rate: rate.parse()?,
            private_bytes: private_bytes.parse()?,
        })
    });
    tallies.collect()
}

fn work_in_a_process(
    workload: &Workload,
    arguments: &Arguments,
    dir: &Path,
    engine: Engine,
    input: PipeReader,
    output: PipeWriter,
) -> Result<()> {
    let status = Command::new(std::env::current_exe()?)
        .args(["--worker", &crate::name(engine), "--only", workload.name])
        .args(["--keys", &arguments.keys.to_string()])
        .args(["--seconds", &arguments.seconds.to_string()])
        .arg("--dir")
        .arg(dir)
        .stdin(input)
        .stdout(output)
        .status()?;
    ensure!(status.success(), "a worker ended with {status}");
    Ok(())
}

/// One worker of [`measure`].
pub fn work(
    workload: &Workload,
    arguments: &Arguments,
    dir: &Path,
    engine: Engine,
    input: impl BufRead,
    mut output: impl Write,
) -> Result<()> {
    let setup = Setup {
        durable: workload.durable,
        is_first: false,
        ..workload.cache.setup(arguments.keys)
    };
    let mut store = engine.open(dir, setup)?;
    let mut driver = Driver::ready(workload, &mut *store, arguments.keys)?;
    let mut orders = input.lines();
    writeln!(output, "ready")?;
    orders.next().context("the run was given up")??;
    let mut run = || driver.rate(arguments.seconds);
    let (rate, private_bytes) = if workload.is_one_transaction() {
        watching_memory(run)
    } else {
        (run(), 0)
    };
    writeln!(output, "{} {private_bytes}", rate?)?;
    // Closing may write, so it waits until every worker has finished.
    orders.next();
    Ok(())
}

/// The kernel's own peak would count mapped files and shared memory, so this samples.
fn watching_memory<T>(work: impl FnOnce() -> T) -> (T, u64) {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut peak = private_bytes();
            while !is_done.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(5));
                peak = peak.max(private_bytes());
            }
            peak
        });
        let result = work();
        is_done.store(true, Ordering::Relaxed);
        (result, watcher.join().expect("/proc has the figure"))
    })
}

fn private_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "RssAnon:");
    words
        .nth(1)
        .and_then(|kib| kib.parse::<u64>().ok())
        .expect("it is a number")
        << 10
}
