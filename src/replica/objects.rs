//! The objects of an archive by name: requests that are tried again, and what their answers hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::Remote;
use super::format::{Base, Entry, Head, LogObject, OBJECT_BYTES_MAX, PART_BYTES_MAX, Part};
use crate::archive::object::{pack, packed_len_max, unpack};
use crate::{Error, ErrorKind, Result, sys};

/// The pauses between tries double from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(4)];
/// How long one piece of work waits for a bucket that has never answered, and for one that has.
const PATIENCE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(120)];
const MALFORMED: &str = "is malformed, or belongs elsewhere";

/// The two rows of numbered objects. Each has a second folder for its pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Row {
    Base,
    Log,
}

impl Row {
    fn folder(self) -> &'static str {
        match self {
            Self::Base => "base",
            Self::Log => "log",
        }
    }

    pub fn name(self, number: u64) -> String {
        format!("{}/{number:016x}", self.folder())
    }

    pub fn part_name(self, number: u64, copy: u64, part: u64) -> String {
        format!(
            "{}-pages/{number:016x}-{copy:016x}-{part:08x}",
            self.folder()
        )
    }
}

/// An object in a listing. A month's log has millions, so its name is not kept.
#[derive(Clone, Copy, Debug)]
pub(super) struct Listed {
    pub number: u64,
    pub bytes: u64,
}

/// A part of a copy, in a listing.
#[derive(Clone, Copy, Debug)]
pub(super) struct ListedPart {
    pub number: u64,
    pub copy: u64,
    pub part: u64,
    pub bytes: u64,
}

impl ListedPart {
    /// Listings are sorted by this.
    pub fn key(&self) -> (u64, u64, u64) {
        (self.number, self.copy, self.part)
    }

    pub fn name_in(&self, row: Row) -> String {
        row.part_name(self.number, self.copy, self.part)
    }
}

/// What has crossed to and from the bucket.
#[derive(Debug, Default)]
pub(super) struct Traffic {
    has_answered: AtomicBool,
    is_failing: AtomicBool,
    pub objects_sent: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub bytes_read: AtomicU64,
    /// How much the watcher is told that there is to read, or zero if it is told nothing.
    pub bytes_expected: AtomicU64,
}

/// One piece of work's way to the bucket.
#[derive(Clone)]
pub(super) struct Objects {
    pub remote: Remote,
    /// It goes on until it is stopped, and so outlasts any outage.
    is_lasting: bool,
    is_cancelled: Arc<dyn Fn() -> bool + Send + Sync>,
    pub traffic: Arc<Traffic>,
}

impl Objects {
    pub fn new(remote: &Remote, is_lasting: bool) -> Self {
        let flag = Arc::clone(&remote.cancelled);
        Self {
            remote: remote.clone(),
            is_lasting,
            is_cancelled: Arc::new(move || flag.load(Relaxed)),
            traffic: Arc::default(),
        }
    }

    /// The same, but cancelled by this too.
    pub fn or_cancelled_if(&self, is_over: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let outer = Arc::clone(&self.is_cancelled);
        Self {
            is_cancelled: Arc::new(move || outer() || is_over()),
            ..self.clone()
        }
    }

    pub fn url(&self) -> &str {
        self.remote.bucket.url()
    }

    pub fn check_cancelled(&self) -> Result<()> {
        match (self.is_cancelled)() {
            true => Err(Error::new(ErrorKind::Cancelled, "interrupted; start again")),
            false => Ok(()),
        }
    }

    pub fn pause(&self, time: Duration) -> Result<()> {
        let started = Instant::now();
        loop {
            self.check_cancelled()?;
            match time.checked_sub(started.elapsed()) {
                Some(left) => std::thread::sleep(left.min(PAUSES[0])),
                None => return Ok(()),
            }
        }
    }

    fn request<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let (traffic, started, mut pause) = (&self.traffic, Instant::now(), PAUSES[0]);
        loop {
            let error = match attempt() {
                Err(error) => error,
                answer => {
                    traffic.has_answered.store(true, Relaxed);
                    if traffic.is_failing.swap(false, Relaxed) {
                        tracing::info!("{} answers again", self.url());
                    }
                    return answer;
                }
            };
            let has_answered = traffic.has_answered.load(Relaxed);
            let tries_again = match self.is_lasting {
                // Keys and space that were there before may be put back.
                true => error.is_retryable() || has_answered,
                false => {
                    error.is_retryable() && started.elapsed() < PATIENCE[usize::from(has_answered)]
                }
            };
            if !tries_again {
                return Err(error);
            }
            // One failure is usually a connection that was closed while it was idle.
            if pause > PAUSES[0] && !traffic.is_failing.swap(true, Relaxed) {
                tracing::warn!("{error}; trying again");
            }
            self.pause(pause.mul_f64(0.5 + fastrand::f64() / 2.0))?;
            pause = PAUSES[1].min(2 * pause);
        }
    }

    /// Describes what is wrong with an object.
    pub fn damage(&self, name: &str, fault: &str) -> Error {
        let message = format!(
            "{}/{name} {fault}; put it back, or restore a moment that does not need it",
            self.url()
        );
        Error::new(ErrorKind::Damaged, message)
    }

    pub fn no_base(&self) -> Error {
        let message = format!(
            "{} has no base to start from; check the URL, or let `millpond replicate` finish its first",
            self.url()
        );
        Error::new(ErrorKind::NotFound, message)
    }

    fn find<T>(
        &self,
        name: &str,
        limit: usize,
        decode: impl FnOnce(Vec<u8>) -> Option<T>,
    ) -> Result<Option<T>> {
        self.check_cancelled()?;
        let Some(packed) = self.request(|| self.remote.bucket.get(name, packed_len_max(limit)))?
        else {
            return Ok(None);
        };
        let read = packed.len() as u64
            + self
                .traffic
                .bytes_read
                .fetch_add(packed.len() as u64, Relaxed);
        if let expected @ 1.. = self.traffic.bytes_expected.load(Relaxed) {
            (self.remote.watcher)(read, Some(expected.max(read)));
        }
        let data = unpack(&packed, limit).map_err(|fault| self.damage(name, fault))?;
        decode(data)
            .map(Some)
            .ok_or_else(|| self.damage(name, MALFORMED))
    }

    fn get<T>(
        &self,
        name: &str,
        limit: usize,
        decode: impl FnOnce(Vec<u8>) -> Option<T>,
    ) -> Result<T> {
        (self.find(name, limit, decode)?).ok_or_else(|| self.damage(name, "is missing"))
    }

    pub fn find_log(&self, number: u64) -> Result<Option<LogObject>> {
        let decode = |bytes| LogObject::decode(bytes).filter(|it| it.head.number == number);
        self.find(&Row::Log.name(number), OBJECT_BYTES_MAX, decode)
    }

    pub fn log(&self, number: u64) -> Result<LogObject> {
        self.find_log(number)?.ok_or_else(|| self.gap(number))
    }

    /// The place in `log` of the first object that `is_past` something, or that cannot be read. All
    /// that follow one are past it too.
    pub fn first_past(
        &self,
        log: &[Listed],
        is_past: impl Fn(&Head) -> bool,
    ) -> Result<Option<usize>> {
        let is_past = |listed: &Listed| {
            let found = unless_damaged(self.log(listed.number), &mut Vec::new())?;
            Result::Ok(found.is_none_or(|it| is_past(&it.head)))
        };
        // Most restores are to the end.
        if !log.last().map_or(Ok(false), is_past)? {
            return Ok(None);
        }
        let mut range = 0..log.len() - 1;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            range = if is_past(&log[middle])? {
                range.start..middle
            } else {
                middle + 1..range.end
            };
        }
        Ok(Some(range.start))
    }

    pub fn gap(&self, number: u64) -> Error {
        self.damage(&Row::Log.name(number), "is missing, so the log has a gap")
    }

    pub fn discontinuity(&self, number: u64) -> Error {
        self.damage(
            &Row::Log.name(number),
            "does not continue the object before it",
        )
    }

    pub fn entries<'o>(&self, object: &'o LogObject) -> Result<Vec<Entry<'o>>> {
        (object.entries()).ok_or_else(|| self.damage(&Row::Log.name(object.head.number), MALFORMED))
    }

    pub fn base(&self, number: u64) -> Result<Base> {
        let decode = |bytes: Vec<u8>| Base::decode(&bytes).filter(|it| it.start.number == number);
        self.get(&Row::Base.name(number), OBJECT_BYTES_MAX, decode)
    }

    pub fn part(&self, row: Row, number: u64, copy: u64, part: u64) -> Result<Part> {
        let decode = |bytes| Part::decode(bytes, copy, part);
        self.get(&row.part_name(number, copy, part), PART_BYTES_MAX, decode)
    }

    /// Stores `data`, and returns its size there, unless another has taken the name.
    pub fn create(&self, name: &str, data: Vec<u8>) -> Result<Option<u64>> {
        if data.len() > OBJECT_BYTES_MAX {
            let message = format!(
                "the catalog takes more than {OBJECT_BYTES_MAX} bytes, and cannot be shipped; drop some relations"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let (bucket, packed) = (&self.remote.bucket, pack(&data, self.remote.compression)?);
        drop(data);
        let is_ours = self.request(|| {
            if bucket.create(name, &packed)? {
                return Ok(true);
            }
            // It is ours if only the answer to an earlier try was lost.
            let found = bucket.get(name, packed.len() + 1)?.ok_or_else(|| {
                Error::new(
                    ErrorKind::Busy,
                    format!("another is writing {}/{name}", self.url()),
                )
            })?;
            Ok(found == packed)
        })?;
        self.traffic.objects_sent.fetch_add(1, Relaxed);
        self.traffic
            .bytes_sent
            .fetch_add(packed.len() as u64, Relaxed);
        Ok(is_ours.then_some(packed.len() as u64))
    }

    /// Refuses storage that would let two writers have one name.
    pub fn check_conditional_writes(&self) -> Result<()> {
        let name = format!("probe/{:016x}", sys::random());
        let create = || self.request(|| self.remote.bucket.create(&name, b"millpond"));
        let is_replaced = create().and_then(|_| create())?;
        // Storage that keeps everything can still be written to.
        let _ = self.remote.bucket.remove(&[name]);
        if is_replaced {
            let message = format!(
                "{} ignores conditional writes, so two stores could mix there; use storage that honours If-None-Match",
                self.url()
            );
            return Err(Error::new(ErrorKind::Incompatible, message));
        }
        Ok(())
    }

    /// The objects of `row` from number `from` on, in order.
    pub fn list(&self, row: Row, from: u64) -> Result<Vec<Listed>> {
        let mut listed = self.list_folder(row.folder(), from, |words, bytes| match *words {
            [number] => Some((row.name(number), Listed { number, bytes })),
            _ => None,
        })?;
        listed.sort_unstable_by_key(|it| it.number);
        Ok(listed)
    }

    /// The parts that belong to those, or were meant to.
    pub fn list_parts(&self, row: Row, from: u64) -> Result<Vec<ListedPart>> {
        let folder = format!("{}-pages", row.folder());
        let mut listed = self.list_folder(&folder, from, |words, bytes| {
            let [number, copy, part] = words.try_into().ok()?;
            let listed = ListedPart {
                number,
                copy,
                part,
                bytes,
            };
            Some((listed.name_in(row), listed))
        })?;
        listed.sort_unstable_by_key(ListedPart::key);
        Ok(listed)
    }

    /// `read` gets the numbers in a name and a size. An object is left out unless it has exactly the
    /// name that `read` gives it.
    fn list_folder<T>(
        &self,
        folder: &str,
        from: u64,
        read: impl Fn(&[u64], u64) -> Option<(String, T)>,
    ) -> Result<Vec<T>> {
        let after = format!("{folder}/{:016x}", from.saturating_sub(1));
        let parse = |found: &str, bytes| {
            let words = found.split_once('/')?.1.split('-');
            let words: Vec<_> =
                (words.map(|it| u64::from_str_radix(it, 16).ok())).collect::<Option<_>>()?;
            let (name, listed) = read(&words, bytes)?;
            (name == found && (from.max(1)..1 << 60).contains(&words[0])).then_some(listed)
        };
        self.request(|| {
            let mut listed = Vec::new();
            let mut found = |name: &str, bytes| listed.extend(parse(name, bytes));
            self.remote.bucket.list(folder, &after, &mut found)?;
            Ok(listed)
        })
    }

    /// Removes objects. What stays only takes space, so an outage is not waited out.
    pub fn remove(&self, mut names: impl Iterator<Item = String>) -> Result<()> {
        loop {
            let names = Vec::from_iter(names.by_ref().take(1000));
            if names.is_empty() {
                return Ok(());
            }
            self.check_cancelled()?;
            self.remote.bucket.remove(&names)?;
        }
    }
}

/// Gives nothing for an object that is damaged or missing, and notes why in `faults`.
pub(super) fn unless_damaged<T>(found: Result<T>, faults: &mut Vec<Error>) -> Result<Option<T>> {
    match found {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            faults.push(error);
            Ok(None)
        }
        other => other.map(Some),
    }
}
