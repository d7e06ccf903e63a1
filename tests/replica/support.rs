//! A bucket in memory that can be made to fail, and a primary with its copies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use millpond::replica::{Bucket, Remote, Shipped, Until};
use millpond::{Backend, Error, ErrorKind, Fork, Options, Result, Store};
use twox_hash::XxHash3_64;

use crate::common::Scratch;
use crate::common::pond::small;

#[derive(Clone, Debug, Default)]
pub struct Shelf {
    pub objects: BTreeMap<String, Vec<u8>>,
    pub requests: u64,
    /// Every request fails in a way that may pass.
    pub is_down: bool,
    /// From this request on, each fails for good, as if its sender had been killed.
    pub cut_off_at: Option<u64>,
    /// Every other write is carried out, and its answer lost.
    pub loses_answers: bool,
    pub ignores_conditions: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Memory(Arc<Mutex<Shelf>>);

fn unreachable() -> Error {
    Error::new(ErrorKind::TimedOut, "the bucket is down")
}

impl Memory {
    pub fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.0.lock().unwrap()
    }

    pub fn copy(&self) -> Memory {
        Memory(Arc::new(Mutex::new(self.shelf().clone())))
    }

    pub fn remote(&self) -> Remote {
        Remote::new(self.clone()).interval(Duration::from_millis(5))
    }

    pub fn names(&self, prefix: &str) -> Vec<String> {
        let shelf = self.shelf();
        (shelf
            .objects
            .keys()
            .filter(|name| name.starts_with(prefix))
            .cloned())
        .collect()
    }

    fn request(&self) -> Result<MutexGuard<'_, Shelf>> {
        let mut shelf = self.shelf();
        shelf.requests += 1;
        match shelf.cut_off_at {
            Some(last) if shelf.requests >= last => Err(Error::new(ErrorKind::Io, "cut off")),
            _ if shelf.is_down => Err(unreachable()),
            _ => Ok(shelf),
        }
    }
}

impl Bucket for Memory {
    fn url(&self) -> &str {
        "memory://test"
    }

    fn get(&self, name: &str, _limit: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.request()?.objects.get(name).cloned())
    }

    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        let mut shelf = self.request()?;
        if shelf.objects.contains_key(name) && !shelf.ignores_conditions {
            return Ok(false);
        }
        shelf.objects.insert(name.to_owned(), bytes.to_vec());
        if shelf.loses_answers && shelf.objects.len().is_multiple_of(2) {
            return Err(unreachable());
        }
        Ok(true)
    }

    fn list(&self, folder: &str, after: &str, found: &mut dyn FnMut(&str, u64)) -> Result<()> {
        let (shelf, folder) = (self.request()?, format!("{folder}/"));
        let listed = (shelf.objects.iter().rev())
            .filter(|(name, _)| name.starts_with(&folder) && name.as_str() > after);
        listed.for_each(|(name, bytes)| found(name, bytes.len() as u64));
        Ok(())
    }

    fn remove(&self, names: &[String]) -> Result<()> {
        for name in names {
            self.request()?.objects.remove(name);
        }
        Ok(())
    }
}

/// A [`Memory`] in which something happens just before the first get or put in one folder.
pub struct Interrupted {
    bucket: Memory,
    folder: &'static str,
    interlude: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Interrupted {
    pub fn remote(
        bucket: &Memory,
        folder: &'static str,
        interlude: impl FnOnce() + Send + 'static,
    ) -> Remote {
        Remote::new(Interrupted {
            bucket: bucket.clone(),
            folder,
            interlude: Mutex::new(Some(Box::new(interlude))),
        })
    }

    fn reach(&self, name: &str) -> &Memory {
        let mut interlude = self.interlude.lock().unwrap();
        if let Some(interlude) = interlude.take_if(|_| name.starts_with(self.folder)) {
            interlude();
        }
        &self.bucket
    }
}

impl Bucket for Interrupted {
    fn url(&self) -> &str {
        self.bucket.url()
    }

    fn get(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        self.reach(name).get(name, limit)
    }

    fn create(&self, name: &str, bytes: &[u8]) -> Result<bool> {
        self.reach(name).create(name, bytes)
    }

    fn list(&self, folder: &str, after: &str, found: &mut dyn FnMut(&str, u64)) -> Result<()> {
        self.bucket.list(folder, after, found)
    }

    fn remove(&self, names: &[String]) -> Result<()> {
        self.bucket.remove(names)
    }
}

/// For each relation, whether it is unlogged, and each fork's size and a hash of its pages.
pub type Contents = BTreeMap<String, (bool, [(u64, u64); 4])>;

/// What a copy should have of all that `backend` sees.
pub fn contents_through(backend: &Backend) -> Contents {
    let describe = |relation: millpond::Relation| {
        let forks = Fork::ALL.map(|fork| {
            let fork = relation.fork(fork);
            let pages = if fork.is_unlogged() {
                0
            } else {
                backend.pages(&fork).unwrap()
            };
            let hash =
                |hash, block| XxHash3_64::oneshot_with_seed(hash, &backend.read(block).unwrap());
            (pages, fork.blocks(0..pages).fold(0, hash))
        });
        (relation.name().to_owned(), (relation.is_unlogged(), forks))
    };
    backend
        .relations()
        .unwrap()
        .into_iter()
        .map(describe)
        .collect()
}

pub fn contents(store: &Store) -> Contents {
    contents_through(&store.view().unwrap())
}

/// A hold breaks after about 4 MiB.
pub fn options() -> Options {
    small("pool_size=4M max_wal_size=2M wal_segment_size=256K")
}

/// A primary, its archive, and room for copies.
pub struct Site {
    pub primary: Store,
    pub bucket: Memory,
    pub scratch: Scratch,
}

impl Site {
    pub fn new() -> Site {
        // Each restore syncs its whole file system, which takes long on a disk that others use.
        let scratch = Scratch::under("/dev/shm");
        let primary = options().open(scratch.store()).unwrap();
        Site {
            primary,
            bucket: Memory::default(),
            scratch,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn open(&self, name: &str) -> Store {
        options().open(self.path(name)).unwrap()
    }

    pub fn remote(&self) -> Remote {
        self.bucket.remote()
    }

    #[track_caller]
    pub fn ship(&self) -> Shipped {
        self.remote().replicate_once(&self.primary).unwrap()
    }

    /// Brings the follower up to date, and opens it.
    #[track_caller]
    pub fn follow(&self) -> Store {
        self.remote()
            .follow_once(&options(), self.path("follower"))
            .unwrap();
        self.open("follower")
    }

    #[track_caller]
    pub fn restored(&self, until: Until) -> Contents {
        self.remote().restore(self.path("restored"), until).unwrap();
        take_contents(&self.path("restored"))
    }

    /// Both a restore and the follower have what the primary has.
    #[track_caller]
    pub fn assert_copies_agree(&self) {
        let expected = contents(&self.primary);
        assert_eq!(self.restored(Until::Latest), expected, "the restore");
        assert_eq!(contents(&self.follow()), expected, "the follower");
    }

    pub fn restart(&mut self) {
        millpond::stop(self.scratch.store()).unwrap();
        self.primary = self.open("store");
    }

    /// Writes so much log, to one page, that every hold is passed over.
    pub fn break_holds(&self) {
        fill_log(&self.primary, 640);
        let holds = millpond::status(self.primary.path()).unwrap().holds;
        assert!(holds.iter().all(|hold| hold.is_broken), "{holds:?}");
    }
}

/// Logs one new page so many times, and takes a checkpoint.
pub fn fill_log(store: &Store, rounds: u32) {
    let name = format!("filler at {}", store.stats().wal.inserted);
    let (filler, backend) = (store.relation(&name).unwrap(), store.backend().unwrap());
    for round in 0..rounds {
        let change = backend.change().unwrap();
        change
            .overwrite(filler.block(0))
            .unwrap()
            .write(0, &[round as u8 | 1; 8000])
            .unwrap();
        change.commit().unwrap();
    }
    store.checkpoint().unwrap();
}

/// Verifies the store in `dir`, and removes it.
#[track_caller]
pub fn take_contents(dir: &Path) -> Contents {
    let store = options().create(false).open(dir).unwrap();
    assert!(store.verify().unwrap().damage.is_empty());
    let found = contents(&store);
    drop(store);
    millpond::stop(dir).unwrap();
    std::fs::remove_dir_all(dir).unwrap();
    found
}

/// `replicate` or `follow`, on a thread.
pub struct Lasting {
    cancelled: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Lasting {
    fn start(remote: Remote, work: impl FnOnce(Remote) -> Result<()> + Send + 'static) -> Lasting {
        let cancelled = Arc::new(AtomicBool::new(false));
        let remote = remote.cancel_on(Arc::clone(&cancelled));
        Lasting {
            cancelled,
            thread: Some(thread::spawn(move || work(remote))),
        }
    }

    pub fn replicate(remote: Remote, store: &Store) -> Lasting {
        let store = store.clone();
        Lasting::start(remote, move |remote| remote.replicate(&store))
    }

    pub fn follow(remote: Remote, dir: PathBuf) -> Lasting {
        Lasting::start(remote, move |remote| remote.follow(&options(), dir))
    }

    /// Waits until it ends by itself.
    pub fn outcome(mut self) -> Result<()> {
        let thread = self.thread.take().unwrap();
        crate::common::wait_until("it ends", || thread.is_finished());
        thread.join().unwrap()
    }

    #[track_caller]
    pub fn stop(self) {
        self.cancelled.store(true, Relaxed);
        self.outcome().unwrap();
    }
}

impl Drop for Lasting {
    fn drop(&mut self) {
        self.cancelled.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Waits until the follower in `dir` has all that `primary` has committed.
#[track_caller]
pub fn await_follower(primary: &Store, dir: &Path) {
    primary.flush().unwrap();
    let lsn = primary.stats().wal.durable;
    let has_it = || {
        millpond::status(dir).is_ok_and(|status| status.follower.is_some_and(|it| it.lsn >= lsn))
    };
    crate::common::wait_until("the follower has caught up", has_it);
}

/// The call fails in this way, and says these things.
#[track_caller]
pub fn refused<T: std::fmt::Debug>(outcome: Result<T>, kind: ErrorKind, phrases: &[&str]) {
    let error = outcome.unwrap_err();
    let says_all = phrases
        .iter()
        .all(|phrase| error.to_string().contains(phrase));
    assert!(error.kind() == kind && says_all, "{error:?}");
}
