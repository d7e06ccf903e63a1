//! Keeping a read-only store up to date from an archive, and making it a primary.

use std::path::Path;
use std::time::{Duration, Instant};

use shmem_layout::crash_point;

use super::Remote;
use super::apply::Applier;
use super::format::{Base, LogObject};
use super::in_flight::in_order;
use super::lineage::Origin;
use super::objects::{Objects, Row, unless_damaged};
use super::position::Position;
use crate::files::control::FOLLOWER_RELATION;
use crate::files::holds::{FOLLOWING_NAME, Place, PlaceFile};
use crate::files::if_present;
use crate::{Error, ErrorKind, Lsn, Options, Relation, Result, Store, sys};

/// Asking for the next object costs least, but cannot tell one that is yet to come from one that is
/// gone. So the log is also listed, after this long without news.
const LIST_AFTER: Duration = Duration::from_secs(10);
/// After this many objects in a row there is a backlog, which is worth listing and fetching ahead.
const BACKLOG_OBJECTS: usize = 4;

impl Remote {
    /// Keeps the store in `dir` up to date, until that is [cancelled](Remote::cancel_on) or the store is
    /// [promoted](promote). A missing or empty directory becomes a follower.
    ///
    /// Others open it as usual, and see only states that the primary had. Their writes fail with
    /// [`ReadOnly`](ErrorKind::ReadOnly). Its LSNs and the ids of its relations are its own.
    ///
    /// # Errors
    /// [`AlreadyExists`](ErrorKind::AlreadyExists) if `dir` holds a store that does not follow this
    /// archive's. [`Damaged`](ErrorKind::Damaged) for an object that no later base makes up for.
    /// Those of [`Options::open`], of the store and of the bucket.
    pub fn follow(&self, options: &Options, dir: impl AsRef<Path>) -> Result<()> {
        match follow(&Objects::new(self, true), options, dir.as_ref(), true) {
            Err(error) if error.kind() == ErrorKind::Cancelled => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// [`Remote::follow`], until the store has all that the archive has. Returns the primary's LSN
    /// that it is then at.
    ///
    /// # Errors
    /// Those of [`Remote::follow`], and [`NotFound`](ErrorKind::NotFound) if the archive has no base.
    pub fn follow_once(&self, options: &Options, dir: impl AsRef<Path>) -> Result<Lsn> {
        follow(&Objects::new(self, false), options, dir.as_ref(), false)
    }
}

fn follow(objects: &Objects, options: &Options, dir: &Path, is_lasting: bool) -> Result<Lsn> {
    // No store is made for an archive that is not there.
    if crate::status(dir).is_err_and(|error| error.kind() == ErrorKind::NotAStore) {
        let mut has_said_so = false;
        while objects.list(Row::Base, 0)?.is_empty() {
            if !is_lasting {
                return Err(objects.no_base());
            }
            if !std::mem::replace(&mut has_said_so, true) {
                tracing::warn!("waiting for the first base in {}", objects.url());
            }
            objects.pause(objects.remote.interval)?;
        }
    }
    let store = options.open(dir)?;
    let hidden = become_follower(&store)?;
    let place = |old: Option<Place>| Place {
        name: objects.url().to_owned(),
        ..old.unwrap_or(Place {
            caught_up_ns: sys::unix_ns(),
            ..Place::default()
        })
    };
    let mut file = PlaceFile::open(&*store.run.files.disk, FOLLOWING_NAME.to_owned(), place)?;
    let is_promoted = {
        let hidden = hidden.clone();
        move || {
            hidden
                .pages()
                .is_err_and(|error| error.kind() == ErrorKind::StaleHandle)
        }
    };
    let objects = &objects.or_cancelled_if(is_promoted.clone());
    loop {
        let resumed = Follower::new(&store, objects, &hidden, &mut file);
        match resumed.and_then(|mut follower| follower.run(is_lasting)) {
            Err(_) if is_promoted() => {
                tracing::info!("{} has been promoted", dir.display());
                return Ok(Lsn(file.place.lsn));
            }
            // We have given way to a reader. What was committed says where to go on.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Deadlock | ErrorKind::Busy | ErrorKind::PoolExhausted
                ) =>
            {
                tracing::info!("starting again from the last change: {error}");
                objects.pause(Duration::from_millis(10))?;
            }
            outcome => return outcome.and_then(|lsn| store.flush().map(|()| lsn)),
        }
    }
}

fn find_hidden(store: &Store) -> Result<Option<Relation>> {
    match store.existing_relation(FOLLOWER_RELATION) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Lets this handle alone write to a follower, or to an empty store, which becomes one.
fn become_follower(store: &Store) -> Result<Relation> {
    store.run.write_as_follower();
    if let Some(hidden) = find_hidden(store)? {
        return Ok(hidden);
    }
    let is_unused = || Ok(store.relations()?.is_empty() && Origin::read(store).is_none());
    if is_unused()? {
        store.run.head().run.set_follower(true);
        crash_point!("follow.marked");
        // A writer may have come before the flag.
        let hidden = is_unused()
            .and_then(|is: bool| is.then(|| store.relation(FOLLOWER_RELATION)).transpose());
        store
            .run
            .head()
            .run
            .set_follower(matches!(hidden, Ok(Some(_))));
        if let Some(hidden) = hidden? {
            return store.flush().map(|()| hidden);
        }
    }
    let message = format!(
        "{} is a store of its own, and no follower; follow into a missing or empty directory",
        store.path().display()
    );
    Err(Error::new(ErrorKind::AlreadyExists, message).with_path(store.path()))
}

/// Makes a follower writable, durably, with what it has at that moment. Its readers go on, and
/// [`Remote::follow`] returns. Returns the old primary's LSN up to which it has the commits.
///
/// # Errors
/// [`InvalidInput`](ErrorKind::InvalidInput) if it is no follower, or has no data yet.
pub fn promote(store: &Store) -> Result<Lsn> {
    let dir = store.path().display();
    let refuse = |message| Err(Error::new(ErrorKind::InvalidInput, message));
    store.run.check_promotable()?;
    if !store.is_follower() {
        // A promotion that was killed may have left only this undone.
        forget_source(store)?;
        return refuse(format!("{dir} is no follower, and takes writes already"));
    }
    let mut lsn = Lsn::ZERO;
    // It is gone if a promotion was killed at its last step.
    if let Some(hidden) = find_hidden(store)? {
        // Every change that the follower makes is to this relation too, so none can come after.
        let long = store.begin_long_change(&[&hidden])?;
        let position = Position::read(&long, &hidden)?;
        if position.epoch == 0 {
            return refuse(format!(
                "{dir} has no data yet; let `millpond follow` load its first base"
            ));
        }
        Origin {
            family: position.family,
            object: position.previous,
        }
        .write(store)?;
        crash_point!("promote.origin_written");
        long.drop_relation(&hidden)?;
        long.commit()?;
        crash_point!("promote.committed");
        lsn = Lsn(position.lsn);
    }
    store.run.head().run.set_follower(false);
    crash_point!("promote.writable");
    forget_source(store).map(|()| lsn)
}

/// Removes the file by which `status` shows a follower, durably.
fn forget_source(store: &Store) -> Result<()> {
    let (files, disk) = (&store.run.files, &store.run.files.disk);
    let removed = if_present(disk.remove(FOLLOWING_NAME)).and_then(|_| disk.sync_dir("."));
    removed.map_err(|cause| files.failed("remove", FOLLOWING_NAME, cause))
}

struct Follower<'a> {
    store: &'a Store,
    objects: &'a Objects,
    hidden: &'a Relation,
    applier: Applier<'a>,
    file: &'a mut PlaceFile,
    /// When the log was last listed, or had something new.
    last_news: Option<Instant>,
    /// The number of a later author's first object, after which only a base of theirs will do.
    awaited_epoch: Option<u64>,
}

impl<'a> Follower<'a> {
    fn new(
        store: &'a Store,
        objects: &'a Objects,
        hidden: &'a Relation,
        file: &'a mut PlaceFile,
    ) -> Result<Self> {
        let applier = Applier::resume(store, objects, hidden)?;
        Ok(Self {
            store,
            objects,
            hidden,
            applier,
            file,
            last_news: None,
            awaited_epoch: None,
        })
    }

    fn run(&mut self, is_lasting: bool) -> Result<Lsn> {
        self.check_family()?;
        loop {
            let started = Instant::now();
            let is_current = self.catch_up()?;
            if is_current && self.applier.is_settled() {
                self.file.place.caught_up_ns = sys::unix_ns();
            }
            self.note_progress()?;
            if !is_lasting {
                return match self.applier.committed_lsn {
                    0 => Err(self.objects.no_base()),
                    lsn => Ok(Lsn(lsn)),
                };
            }
            self.objects.pause(
                self.objects
                    .remote
                    .interval
                    .saturating_sub(started.elapsed()),
            )?;
            self.store.run.check()?;
        }
    }

    fn note_progress(&mut self) -> Result<()> {
        self.file.place.lsn = self.applier.committed_lsn;
        self.file.save(&*self.store.run.files.disk)
    }

    fn check_family(&self) -> Result<()> {
        match self.applier.position.epoch {
            0 => Ok(()),
            _ => self.newest_base(0).map(drop),
        }
    }

    /// The newest sound base from number `from` on.
    fn newest_base(&self, from: u64) -> Result<Option<Base>> {
        let (objects, position, mut faults) = (self.objects, self.applier.position, Vec::new());
        for listed in objects.list(Row::Base, from)?.iter().rev() {
            let Some(base) = unless_damaged(objects.base(listed.number), &mut faults)? else {
                continue;
            };
            if position.epoch != 0 && position.family != base.start.author.family {
                let message = format!(
                    "{} holds another store than the one that {} follows; check the URL, or follow into a new directory",
                    objects.url(),
                    self.store.path().display()
                );
                return Err(Error::new(ErrorKind::AlreadyExists, message));
            }
            return Ok(Some(base));
        }
        faults
            .pop()
            .filter(|_| position.epoch == 0)
            .map_or(Ok(None), Err)
    }

    /// Applies all that there is, and says whether that is everything, or a base is yet to come.
    fn catch_up(&mut self) -> Result<bool> {
        loop {
            let (has_base, mut faults) = (self.applier.position.epoch != 0, Vec::new());
            if has_base && self.awaited_epoch.is_none() {
                unless_damaged(self.apply_log(), &mut faults)?;
            }
            let from = match self.awaited_epoch {
                _ if !has_base => 0,
                Some(epoch) => epoch,
                None if faults.is_empty() => return Ok(true),
                None => self.applier.position.object + 1,
            };
            let Some(base) = self.newest_base(from)? else {
                return faults.pop().map_or(Ok(false), Err);
            };
            if let Some(fault) = faults.pop() {
                self.take_back(&fault)?;
            }
            self.load(base)?;
            (self.awaited_epoch, self.last_news) = (None, None);
        }
    }

    /// Returns to the last commit, to get past `fault` by a later base.
    fn take_back(&mut self, fault: &Error) -> Result<()> {
        tracing::warn!("going on from a later base: {fault}");
        self.applier.give_up();
        self.applier = Applier::resume(self.store, self.objects, self.hidden)?;
        Ok(())
    }

    /// Loads `base`, or a later one if it is removed meanwhile.
    fn load(&mut self, mut base: Base) -> Result<()> {
        loop {
            let (url, number) = (self.objects.url(), base.start.number);
            tracing::info!("loading {url}/{}", Row::Base.name(number));
            let fault = match self.applier.load(&base) {
                Err(fault) if fault.kind() == ErrorKind::Damaged => fault,
                loaded => return loaded,
            };
            base = (self.newest_base(number + 1)?).ok_or_else(|| fault.clone())?;
            self.take_back(&fault)?;
        }
    }

    /// Applies log objects, up to the last or to a later author's first.
    fn apply_log(&mut self) -> Result<()> {
        let objects = self.objects;
        let mut must_list = self
            .last_news
            .is_none_or(|news| news.elapsed() > LIST_AFTER);
        for in_a_row in 1.. {
            let next = self.applier.position.object;
            if must_list {
                let last = self.last_listed()?;
                in_order(
                    objects.remote.jobs,
                    next..=last,
                    |number| objects.log(number),
                    |it| self.take(&it),
                )?;
            } else if let Some(object) = objects.find_log(next)? {
                self.take(&object)?;
            } else {
                break;
            }
            if must_list || self.awaited_epoch.is_some() {
                break;
            }
            must_list = in_a_row == BACKLOG_OBJECTS;
        }
        Ok(())
    }

    /// The number of the archive's last object, which cannot be before the last that we have had.
    fn last_listed(&mut self) -> Result<u64> {
        let had = (self.applier.position.object - 1).max(1);
        let listed = self.objects.list(Row::Log, had)?;
        self.last_news = Some(Instant::now());
        listed.last().map(|it| it.number).ok_or_else(|| {
            let fault = "is missing, though this follower has had it: the archive has been emptied or put back";
            self.objects.damage(&Row::Log.name(had), fault)
        })
    }

    fn take(&mut self, object: &LogObject) -> Result<()> {
        self.last_news = Some(Instant::now());
        if object.head.epoch > self.applier.position.epoch {
            self.awaited_epoch = Some(object.head.epoch);
            return Ok(());
        }
        self.applier.apply(object, None)?;
        crash_point!("follow.object_applied");
        self.note_progress()
    }
}
