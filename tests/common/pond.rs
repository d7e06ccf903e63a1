//! A small store on a real group, and short ways to fill and inspect it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::fs;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use millpond::__private::lab;
use millpond::{
    Backend, Block, Error, ErrorKind, Fork, IoStats, Lsn, Options, PAGE_SIZE, Relation, Role, Store,
};

use super::{PATIENCE, Scratch, kill_group, wait_for};

/// Options for a group that is quick to start, with `settings` (`"key=value ..."`) on top. It
/// lingers, so that a test decides whether it stops or crashes.
pub fn small(settings: &str) -> Options {
    let base = "pool_size=1M wal_segment_size=1M max_relations=256 huge_pages=off linger=30s";
    let mut settings = base.split(' ').chain(settings.split_whitespace());
    let options = settings.try_fold(Options::new(), |options, setting| {
        let (key, value) = setting.split_once('=').unwrap();
        options.set(key, value)
    });
    options.unwrap()
}

/// A store, open in this process, in a scratch directory of its own.
#[derive(Debug)]
pub struct Pond {
    store: Store,
    options: Options,
    scratch: Scratch,
}

impl Pond {
    pub fn new(settings: &str) -> Pond {
        Pond::open(Scratch::new(), small(settings))
    }

    pub fn open(scratch: Scratch, options: Options) -> Pond {
        Pond {
            store: options.open(scratch.store()).unwrap(),
            options,
            scratch,
        }
    }

    pub fn dir(&self) -> PathBuf {
        self.scratch.store()
    }

    /// Kills the whole group and recovers. Backends and relations must be dropped by now.
    pub fn crash(self) -> Pond {
        self.reopen_after(|dir| kill_group(dir))
    }

    /// Stops the group cleanly and starts it again.
    pub fn restart(self) -> Pond {
        self.reopen_after(|dir| millpond::stop(dir).unwrap())
    }

    pub fn reopen_after(self, interlude: impl FnOnce(&Path)) -> Pond {
        drop(self.store);
        interlude(&self.scratch.store());
        Pond::open(self.scratch, self.options)
    }
}

impl Deref for Pond {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

/// The number at the start of a payload.
pub fn number_in(payload: &[u8]) -> u64 {
    u64::from_le_bytes(payload[..8].try_into().unwrap())
}

#[track_caller]
pub fn get(backend: &Backend, block: Block) -> u64 {
    number_in(&backend.read(block).unwrap())
}

/// Commits `number` to a page that exists.
pub fn put(backend: &Backend, block: Block, number: u64) -> millpond::Result<Lsn> {
    let change = backend.change()?;
    change.page(block)?.write(0, &number.to_le_bytes())?;
    change.commit()
}

/// Commits `number` to a new page.
pub fn put_new(backend: &Backend, block: Block, number: u64) -> millpond::Result<Lsn> {
    let change = backend.change()?;
    change.new_page(block)?.write(0, &number.to_le_bytes())?;
    change.commit()
}

/// Durably makes a relation whose pages hold the numbers 1 to `pages`.
pub fn numbered(store: &Store, name: &str, pages: u32) -> Relation {
    let relation = store.create_relation(name).unwrap();
    let backend = store.backend().unwrap();
    for block in 0..pages {
        put_new(&backend, relation.block(block), u64::from(block) + 1).unwrap();
    }
    store.flush().unwrap();
    relation
}

/// The number in each page of a fork.
#[track_caller]
pub fn numbers(store: &Store, relation: &Relation) -> Vec<u64> {
    numbers_through(&store.backend().unwrap(), relation)
}

/// The same, as `backend` sees it.
#[track_caller]
pub fn numbers_through(backend: &Backend, relation: &Relation) -> Vec<u64> {
    let blocks = relation.blocks(0..backend.pages(relation).unwrap());
    blocks.map(|block| get(backend, block)).collect()
}

/// Every relation that `backend` sees, with the numbers in each fork.
#[track_caller]
pub fn contents(backend: &Backend) -> BTreeMap<String, [Vec<u64>; 4]> {
    let relations = backend.relations().unwrap().into_iter();
    let forks = |it: &Relation| Fork::ALL.map(|fork| numbers_through(backend, &it.fork(fork)));
    relations
        .map(|it| (it.name().to_owned(), forks(&it)))
        .collect()
}

/// Waits until the status shows somebody waiting for `what`.
#[track_caller]
pub fn await_wait_for(store: &Store, what: &str) {
    super::wait_until(&format!("somebody waits for {what}"), || {
        let processes = millpond::status(store.path()).unwrap().processes;
        (processes.iter().flat_map(|it| &it.waiting)).any(|wait| wait.what == what)
    });
}

/// The number in each page of the main fork of the relation `name`.
#[track_caller]
pub fn numbers_of(store: &Store, name: &str) -> Vec<u64> {
    numbers(store, &store.existing_relation(name).unwrap())
}

pub fn names(store: &Store) -> Vec<String> {
    let relations = store.relations().unwrap();
    relations.iter().map(|it| it.name().to_owned()).collect()
}

/// The error of a call that must fail with `kind`. Its message must be one printable line.
#[track_caller]
pub fn refused<T: Debug>(result: millpond::Result<T>, kind: ErrorKind) -> Error {
    let error = result.expect_err("this should be refused");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(!error.to_string().contains(char::is_control), "{error:?}");
    error
}

#[track_caller]
pub fn assert_mentions(error: &Error, words: &[&str]) {
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
}

/// One counter, summed over all roles and contexts.
pub fn io_total(store: &Store, counter: impl Fn(&IoStats) -> u64) -> u64 {
    store.stats().io.iter().map(counter).sum()
}

/// The process that plays `role`, once there is a living one.
#[track_caller]
pub fn pid_of(dir: impl AsRef<Path>, role: Role) -> u32 {
    wait_for(&format!("there is a {role}"), || {
        let processes = millpond::status(&dir).unwrap().processes;
        let mut playing = processes.iter().filter(|process| process.role == role);
        playing.find_map(|process| super::is_alive(process.pid).then_some(process.pid))
    })
}

/// The files directly in `dir`, sorted.
pub fn files_in(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().flatten();
    let paths: BTreeSet<_> = entries.map(|entry| entry.path()).collect();
    paths.into_iter().filter(|path| path.is_file()).collect()
}

/// The space that the files directly in `dir` take up.
pub fn bytes_in(dir: impl AsRef<Path>) -> u64 {
    let files = files_in(dir).into_iter().flat_map(fs::metadata);
    files.map(|file| file.blocks() * 512).sum()
}

pub fn pages_to_bytes(pages: u64) -> u64 {
    pages * PAGE_SIZE as u64
}

/// Data files that belong to no relation.
pub fn orphans(store: &Store) -> Vec<PathBuf> {
    let relations = store.relations().unwrap();
    let ids: BTreeSet<_> = relations.iter().map(|it| it.id().to_string()).collect();
    let mut files = files_in(store.path().join("data"));
    files.retain(|file| !ids.contains(file.file_prefix().unwrap().to_str().unwrap()));
    files
}

/// On a store that nobody is using: nothing is leaked, and every page and the WAL verify.
#[track_caller]
pub fn assert_sound(store: &Store) {
    assert_no_leaks(store);
    let damage = store.verify().unwrap().damage;
    assert!(damage.is_empty(), "{damage:#?}");
}

/// On a store that nobody is using: once the dead are reaped, no frame, lock, slot or file is left.
#[track_caller]
pub fn assert_no_leaks(store: &Store) {
    let start = Instant::now();
    wait_for("nothing is leaked", || {
        let mut leaks = lab::audit(store);
        leaks.extend(orphans(store).iter().map(|file| format!("orphan {file:?}")));
        let is_late = start.elapsed() > PATIENCE / 3;
        assert!(leaks.is_empty() || !is_late, "leaked: {leaks:#?}");
        leaks.is_empty().then_some(())
    });
}
