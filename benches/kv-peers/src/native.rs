//! Berkeley DB and RocksDB, through the adapters in `native/`, which state their tuning.

use std::ffi::{CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::engine::{
    Connection, Key, Setup, Transfer, Value, allocated_bytes, balance, consume, key, rewrite,
};

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "the adapters make these")]
enum Outcome {
    Done,
    Missing,
    Conflict,
    Failed,
}

/// A pointer to a `Peer`. Only the functions that open one make it.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Peer(*mut c_void);

type Visitor<'a> = &'a mut dyn FnMut(&mut Value) -> bool;
type Visit = extern "C" fn(&mut Visitor<'_>, &mut Value) -> bool;

extern "C" fn visit(visitor: &mut Visitor<'_>, value: &mut Value) -> bool {
    visitor(value)
}

// SAFETY: these match `native/peer.cc`, and a `Peer` lives as long as its `Native`.
#[allow(improper_ctypes, reason = "the adapters only hand a visitor back")]
unsafe extern "C" {
    #[cfg(feature = "berkeley")]
    fn berkeley_open(dir: *const c_char, setup: Setup) -> Peer;
    #[cfg(feature = "rocksdb")]
    fn rocks_open(dir: *const c_char, setup: Setup, optimistic: bool) -> Peer;
    fn peer_close(peer: Peer);
    fn peer_get(
        peer: Peer,
        keys: *const Key,
        count: usize,
        at_once: bool,
        visit: Visit,
        visitor: &mut Visitor<'_>,
    ) -> Outcome;
    safe fn peer_begin(peer: Peer) -> Outcome;
    safe fn peer_get_for_update(peer: Peer, key: &Key, value: &mut Value) -> Outcome;
    safe fn peer_put(peer: Peer, key: &Key, value: &Value) -> Outcome;
    safe fn peer_rewrite(peer: Peer, visit: Visit, visitor: &mut Visitor<'_>) -> Outcome;
    safe fn peer_end(peer: Peer, commit: bool) -> Outcome;
    safe fn peer_scan(peer: Peer, from: &Key, visit: Visit, visitor: &mut Visitor<'_>) -> Outcome;
    safe fn peer_sync(peer: Peer) -> Outcome;
}

impl Outcome {
    fn and_then(self, next: impl FnOnce() -> Outcome) -> Outcome {
        if self == Outcome::Done { next() } else { self }
    }

    fn check(self) -> Result<()> {
        match self {
            Outcome::Done => Ok(()),
            Outcome::Missing => bail!("a key is missing"),
            Outcome::Conflict | Outcome::Failed => bail!("the peer failed"),
        }
    }
}

pub struct Native {
    peer: Peer,
    dir: PathBuf,
}

impl Native {
    #[cfg(feature = "berkeley")]
    pub fn berkeley(dir: &Path, setup: Setup) -> Result<Native> {
        // SAFETY: the path is a C string that outlives the call.
        Native::open(dir, |dir| unsafe { berkeley_open(dir, setup) })
    }

    #[cfg(feature = "rocksdb")]
    pub fn rocksdb(dir: &Path, setup: Setup, optimistic: bool) -> Result<Native> {
        // SAFETY: the path is a C string that outlives the call.
        Native::open(dir, |dir| unsafe { rocks_open(dir, setup, optimistic) })
    }

    fn open(dir: &Path, open: impl FnOnce(*const c_char) -> Peer) -> Result<Native> {
        let path = CString::new(dir.as_os_str().as_bytes())?;
        let peer = open(path.as_ptr());
        ensure!(!peer.0.is_null(), "cannot open {}", dir.display());
        let dir = dir.into();
        Ok(Native { peer, dir })
    }

    /// Runs `work` until it commits.
    fn transaction(&mut self, mut work: impl FnMut(Peer) -> Outcome) -> Result<()> {
        loop {
            peer_begin(self.peer).check()?;
            let worked = work(self.peer);
            let ended = peer_end(self.peer, worked == Outcome::Done);
            match worked.and_then(|| ended) {
                Outcome::Conflict => {}
                outcome => return outcome.check(),
            }
        }
    }

    fn read(&mut self, keys: &[Key], at_once: bool) -> Result<u64> {
        let mut found = 0;
        let mut visitor: Visitor<'_> = &mut |value| {
            found += consume(value);
            true
        };
        // SAFETY: the pointer and the count are those of a slice.
        unsafe {
            peer_get(
                self.peer,
                keys.as_ptr(),
                keys.len(),
                at_once,
                visit,
                &mut visitor,
            )
        }
        .check()?;
        Ok(found)
    }

    fn walk(&mut self, from: &Key, mut visitor: Visitor<'_>) -> Result<()> {
        peer_scan(self.peer, from, visit, &mut visitor).check()
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        // SAFETY: the peer is not used again.
        unsafe { peer_close(self.peer) }
    }
}

impl Connection for Native {
    fn load(&mut self, entries: &mut dyn Iterator<Item = (Key, Value)>) -> Result<()> {
        peer_begin(self.peer).check()?;
        for (key, value) in entries {
            peer_put(self.peer, &key, &value).check()?;
        }
        peer_end(self.peer, true).check()?;
        self.sync()
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        self.transaction(|peer| peer_put(peer, key, value))
    }

    fn transfer(&mut self, transfer: &Transfer) -> Result<()> {
        let [first, second] = &transfer.keys;
        self.transaction(|peer| {
            let mut values = [[0; _]; 2];
            peer_get_for_update(peer, first, &mut values[0])
                .and_then(|| peer_get_for_update(peer, second, &mut values[1]))
                .and_then(|| {
                    transfer.apply(&mut values);
                    peer_put(peer, first, &values[0])
                })
                .and_then(|| peer_put(peer, second, &values[1]))
        })
    }

    fn rewrite(&mut self) -> Result<u64> {
        let mut count = 0;
        let mut visitor: Visitor<'_> = &mut |value| {
            *value = rewrite(value);
            count += 1;
            true
        };
        self.transaction(|peer| peer_rewrite(peer, visit, &mut visitor))?;
        Ok(count)
    }

    fn get(&mut self, keys: &[Key]) -> Result<u64> {
        self.read(keys, false)
    }

    fn get_many(&mut self, keys: &[Key]) -> Result<u64> {
        self.read(keys, true)
    }

    fn scan(&mut self, from: &Key, limit: usize) -> Result<u64> {
        let mut count = 0;
        self.walk(from, &mut |value| {
            count += consume(value);
            count < limit as u64
        })?;
        Ok(count)
    }

    fn balances(&mut self) -> Result<Vec<u64>> {
        let mut balances = Vec::new();
        self.walk(&key(0), &mut |value| {
            balances.push(balance(value));
            true
        })?;
        Ok(balances)
    }

    fn sync(&mut self) -> Result<()> {
        peer_sync(self.peer).check()
    }

    fn data_bytes(&mut self) -> Result<u64> {
        let mut bytes = 0;
        for file in self.dir.read_dir()? {
            let path = file?.path();
            if path.extension().is_some_and(|it| it == "db" || it == "sst") {
                bytes += allocated_bytes(&path)?;
            }
        }
        Ok(bytes)
    }
}
