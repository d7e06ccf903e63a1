//! Seeded fuzzing of the reader, in a process that dies if a length in the input sizes its memory.
//!
//! `MILLPOND_FUZZ_CASES` sets how many archives each test tries, and `MILLPOND_FUZZ_SEED` the first.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use millpond::archive::{Archive, Codec, Condition};
use nix::sys::resource::{Resource, setrlimit};

use crate::blocks::{self, HEADER, RELATION};
use crate::common::{Client, Me, scale};
use crate::support::*;

const MEMORY_MAX: u64 = 192 << 20;
/// A restore costs syncs, so only this share of the cases gets one.
const RESTORE_EVERY: u64 = 16;

/// Gives `entry` a directory with an archive of each codec, whose logs are not empty.
fn fuzz(entry: fn(&Me)) {
    let sample = Sample::empty();
    build(sample.store(), "long", (0..40).step_by(2));
    let short = build(sample.store(), "short", 0..1);
    sample.store().relation("empty").unwrap();
    for &codec in Codec::ALL {
        let short = short.clone();
        let dump = dump_around(sample.store(), 1, move |store| {
            write(store, &short, 0..1, 1)
        });
        let path = sample.scratch.path().join(codec.name());
        dump.compression(codec.into())
            .to_file(sample.store(), path)
            .unwrap();
    }
    let mut client = Client::start(sample.scratch.path(), entry);
    let last_case = std::iter::from_fn(|| client.try_hear()).last();
    let status = client.wait();
    assert!(
        status.success(),
        "{status} with MILLPOND_FUZZ_SEED={}",
        last_case.unwrap_or_default()
    );
}

fn each_case(me: &Me, mut case: impl FnMut(u64, &mut Rng)) {
    setrlimit(Resource::RLIMIT_DATA, MEMORY_MAX, MEMORY_MAX).unwrap();
    let first = scale("MILLPOND_FUZZ_SEED", 0);
    for seed in first..first + scale("MILLPOND_FUZZ_CASES", 400) {
        me.say(seed);
        case(seed, &mut Rng::with_seed(seed).fork());
    }
}

/// From a file or a stream, by the toss of a coin.
fn reader<'b>(bytes: &'b [u8], dir: &Path, rng: &mut Rng) -> Archive<'b> {
    if rng.bool() {
        return Archive::from_reader(bytes).jobs(1);
    }
    let path = dir.join("case");
    let _ = fs::remove_file(&path);
    fs::write(&path, bytes).unwrap();
    open(&path).jobs(1)
}

/// One of the things that disks, networks and people do to files.
fn mishap(bytes: &mut Vec<u8>, boundaries: &[usize], rng: &mut Rng) {
    let mut place = || match rng.u8(..3) {
        0 => rng.usize(..=bytes.len()),
        1 => boundaries[rng.usize(..boundaries.len())].min(bytes.len()),
        _ => (boundaries[rng.usize(..boundaries.len())] + rng.usize(..2 * HEADER)).min(bytes.len()),
    };
    let (one, other, third) = (place(), place(), place());
    let range = one.min(other)..one.max(other);
    match rng.u8(..8) {
        0 => bytes.truncate(one),
        1 => drop(bytes.drain(range)),
        2 => bytes[range].fill(0),
        3 => drop(bytes.splice(third..third, bytes[range].to_vec())),
        4 => bytes[range.start..].rotate_left(range.len()),
        _ => bytes
            .iter_mut()
            .skip(one)
            .take(1)
            .for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}

#[test]
fn no_mishap_goes_unseen_and_what_is_called_intact_is() {
    fuzz(|me| {
        let read = |codec: &Codec| fs::read(me.dir().join(codec.name())).unwrap();
        let archives: Vec<_> = Codec::ALL.iter().map(read).collect();
        let dir = me.dir().join("restored");
        open(&me.dir().join("zstd")).restore(&dir).unwrap();
        let expected = contents_of(&dir);

        each_case(me, |seed, rng| {
            let _ = fs::remove_dir_all(&dir);
            let sound = &archives[rng.usize(..archives.len())];
            let boundaries = Vec::from_iter(blocks::blocks(sound).iter().map(|it| it.bytes.start));
            let mut bytes = sound.clone();
            for _ in 0..rng.u8(1..=3) {
                mishap(&mut bytes, &boundaries, rng);
            }
            let _ = reader(&bytes, me.dir(), rng).list();
            let checked = reader(&bytes, me.dir(), rng).check();
            assert_eq!(
                checked.is_ok_and(|report| report.damage.is_empty()),
                bytes == *sound
            );
            if seed % RESTORE_EVERY != 0 || bytes == *sound {
                return;
            }
            assert!(reader(&bytes, me.dir(), rng).restore(&dir).is_err() && !dir.exists());
            if let Ok(report) = reader(&bytes, me.dir(), rng).salvage(true).restore(&dir) {
                let mut intact = expected.clone();
                intact.retain(|name, _| conditions(&report).contains(&(name, Condition::Intact)));
                let mut restored = contents_of(&dir);
                if report.log != Condition::Intact {
                    // It changed during the dump, so it may be as it was before or after.
                    assert_eq!(
                        restored.remove("short").is_some(),
                        intact.remove("short").is_some()
                    );
                }
                assert!(restored == intact, "{report:?}");
            }
        });
    });
}

#[test]
fn no_forged_field_is_trusted() {
    fuzz(|me| {
        let read = |name| fs::read(me.dir().join(name)).unwrap();
        let archives = ["none", "none", "none", "lz4", "zstd", "gzip"].map(read);
        let dir = me.dir().join("restored");
        each_case(me, |seed, rng| {
            let mut bytes = archives[rng.usize(..archives.len())].clone();
            let blocks = blocks::blocks(&bytes);
            for _ in 0..rng.u8(1..=3) {
                let block = &blocks[rng.usize(..blocks.len())];
                // Past its extents, a relation's block holds no lengths of ours.
                let reach = if block.kind == RELATION { 100 } else { 400 };
                let fields = &mut bytes[block.bytes.clone()][4..block.bytes.len().min(reach)];
                let value = [0, 1, 0xff, 0x7f, rng.u8(..)][rng.usize(..5)];
                let (at, len) = (rng.usize(..fields.len()), 1 << rng.u8(..4));
                fields
                    .iter_mut()
                    .skip(at)
                    .take(len)
                    .for_each(|byte| *byte = value);
                block.reseal(&mut bytes);
            }
            let _ = reader(&bytes, me.dir(), rng).list();
            let _ = reader(&bytes, me.dir(), rng).check();
            if seed % (RESTORE_EVERY / 4) == 0 {
                let mut archive = reader(&bytes, me.dir(), rng).salvage(rng.bool());
                if rng.bool() {
                    archive = archive.only(["long"]);
                }
                match archive.restore(&dir) {
                    Ok(_) => {
                        contents_of(&dir);
                        fs::remove_dir_all(&dir).unwrap();
                    }
                    Err(error) => assert!(!dir.exists(), "{error}"),
                }
            }
        });
    });
}
