use std::io::{Read, Write, pipe};
use std::os::unix::fs::{FileExt, MetadataExt};

use nix::fcntl::OFlag;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid};
use shmem_layout::{
    ChangeState, ClaimedFrame, FrameId, Geometry, LAYOUT_VERSION_OFFSET, ReadGuards, SlotId, Tag,
};
use tempfile::TempDir;

use super::*;
use crate::ErrorKind;

const SMALL: shm::Plan = shm::Plan {
    geometry: Geometry {
        max_frames: 4,
        slots: 1,
        relations: 1,
        wal_ring: 4096,
        old_versions: 1,
        locks: 1,
    },
    slots: 1,
    frames: 4,
};

/// A directory, and a name for a segment. Both go when it is dropped.
struct Scratch {
    directory: Directory,
    name: String,
    _temporary: TempDir,
}

impl Scratch {
    fn new(access: AccessMode) -> Scratch {
        let temporary = TempDir::new().unwrap();
        Scratch {
            directory: Directory::open(temporary.path(), access).unwrap(),
            name: format!("millpond-test.{:x}", fastrand::u64(..)),
            _temporary: temporary,
        }
    }

    fn lock_file(&self) -> Locks {
        Locks::on_file(&self.directory, "lock", OFlag::O_RDWR | OFlag::O_CREAT).unwrap()
    }

    fn segment(&self) -> shm::SharedSegment {
        shm::create(&self.name, SMALL, true, &self.directory).unwrap()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        shm::unlink(&self.name);
    }
}

/// Forks, runs `in_parent`, and only then `in_child`, which must say yes.
fn across_a_fork(in_parent: impl FnOnce(), in_child: impl FnOnce() -> bool) {
    let ((mut started, mut say_started), (mut go, mut say_go)) = (pipe().unwrap(), pipe().unwrap());
    // SAFETY: the child takes no lock that another thread could hold, and never returns.
    let child: Pid = match unsafe { nix::unistd::fork() }.unwrap() {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            drop(say_go);
            let is_well = say_started
                .write_all(&[0])
                .and(go.read_exact(&mut [0]))
                .is_ok()
                && in_child();
            process::exit_now(i32::from(!is_well));
        }
    };
    started.read_exact(&mut [0]).unwrap();
    in_parent();
    say_go.write_all(&[0]).unwrap();
    assert_eq!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 0));
}

#[test]
fn locks_belong_to_their_holder_and_not_to_the_process() {
    let scratch = Scratch::new(AccessMode::Private);
    let (first, second) = (scratch.lock_file(), scratch.lock_file());
    first.share(5..6).unwrap();
    drop(scratch.lock_file());
    assert!(second.is_held(0..9).unwrap() && !first.is_held(0..9).unwrap());
    assert!(!second.try_lock(5..6, Hold::Exclusive).unwrap());
    drop(first);
    assert!(second.try_lock(5..6, Hold::Exclusive).unwrap());

    for byte in [9, 1 << 60, 7] {
        second.share(byte..byte + 1).unwrap();
    }
    assert_eq!(
        scratch.lock_file().list(6..1 << 61).unwrap(),
        [7, 9, 1 << 60]
    );
}

#[test]
fn one_contender_at_a_time_claims_a_byte_of_a_directory() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    let (scratch, is_taken) = (Scratch::new(AccessMode::Private), AtomicBool::new(false));
    let contend = || {
        let locks = Locks::on_directory(&scratch.directory).unwrap();
        for _ in 0..2000 {
            while !locks.try_claim(3..4).unwrap() {
                std::thread::yield_now();
            }
            assert!(!is_taken.swap(true, SeqCst));
            assert!(!locks.is_held(0..3).unwrap());
            is_taken.store(false, SeqCst);
            locks.unlock(3..4);
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(contend)));
}

#[test]
fn a_forked_child_neither_keeps_nor_frees_its_parents_locks() {
    let scratch = Scratch::new(AccessMode::Private);
    let (lock, generation) = (scratch.lock_file(), ForkGeneration::now());
    assert!(lock.try_lock(0..1, Hold::Exclusive).unwrap());
    let descriptor = format!("/proc/self/fd/{}", lock.descriptor());
    across_a_fork(
        || assert!(!generation.is_forked()),
        || {
            lock.unlock(0..1);
            generation.is_forked()
                && std::fs::read_link(descriptor).is_err()
                && lock.is_held(0..1).is_err()
        },
    );
    assert!(scratch.lock_file().is_held(0..1).unwrap());
}

#[test]
fn pages_held_at_a_fork_are_the_childs_own() {
    let scratch = Scratch::new(AccessMode::Private);
    let (segment, me) = (scratch.segment().segment, SlotId::new(0));
    let [shared, owned, other] = [0, 1, 2].map(FrameId::new);
    let own = |id| {
        ClaimedFrame::try_claim(&segment, id, me, 1)
            .unwrap()
            .try_own()
            .unwrap()
    };
    let tag = Tag::new(
        segment
            .relations()
            .reserve(me, "r", 0, 1, 1, |_| Ok(()))
            .unwrap(),
        0,
        0,
    );
    let (mut page, table) = (own(shared), segment.table());
    let partition = table.partitions[table.partition_of(tag)]
        .lock
        .try_hold(me)
        .unwrap();
    page.set_tag(tag, &partition).unwrap();
    page.validate(0);
    let (guards, changes) = (
        ReadGuards::new(segment.clone(), me),
        ChangeState::new(segment.clone(), me),
    );
    let (_guard, change) = (guards.downgrade(page.into()), changes.begin().unwrap());
    change.hold(own(owned), ());
    let _fork_guard = ForkGuard::new(segment.clone(), me);

    let last_bytes = [shared, owned, other].map(|id| {
        segment
            .page(id)
            .as_ptr()
            .wrapping_add(1)
            .cast::<u8>()
            .wrapping_sub(1)
    });
    // SAFETY: the bytes are mapped, and the two processes take turns.
    let replace = |value| last_bytes.map(|byte| unsafe { byte.replace(value) });
    replace(1);
    across_a_fork(
        || assert_eq!(replace(2), [1, 1, 1]),
        || replace(3) == [1, 1, 2],
    );
    assert_eq!(replace(0), [2, 2, 3]);
}

#[test]
fn only_a_finished_segment_of_this_version_is_attached() {
    let scratch = Scratch::new(AccessMode::Private);
    let path = format!("/dev/shm/{}", scratch.name);
    assert!(shm::attach(&scratch.name).unwrap().is_none());

    let created = scratch.segment();
    assert_eq!(
        std::fs::metadata(&path).unwrap().blocks() * 512,
        created.bytes()
    );
    assert!(shm::create(&scratch.name, SMALL, false, &scratch.directory).is_err());
    let attached = shm::attach(&scratch.name).unwrap().unwrap();
    created.segment.head().clock.advance(1);
    assert_eq!(attached.segment.head().clock.hand(), 1);
    assert_eq!(
        std::ptr::from_ref(attached.segment.head()).addr() % (2 << 20),
        0
    );

    let file = std::fs::File::options().write(true).open(&path).unwrap();
    file.write_all_at(&99u32.to_ne_bytes(), LAYOUT_VERSION_OFFSET as u64)
        .unwrap();
    assert_eq!(
        shm::attach(&scratch.name).unwrap_err().kind(),
        ErrorKind::Incompatible
    );
    file.write_all_at(&[0; 8], 0).unwrap();
    assert!(shm::attach(&scratch.name).unwrap().is_none());

    assert!(!attached.is_lost());
    shm::unlink(&scratch.name);
    assert!(attached.is_lost());
}

#[test]
fn access_decides_the_mode_of_all_that_is_created() {
    for (access, modes) in [
        (AccessMode::Private, [0o600, 0o700, 0o600]),
        (AccessMode::Group, [0o660, 0o770, 0o660]),
    ] {
        let scratch = Scratch::new(access);
        scratch.directory.open_file("file", OFlag::O_CREAT).unwrap();
        scratch.directory.create_dir("dir").unwrap();
        scratch.segment();
        let mode = |name: &str| {
            scratch
                .directory
                .path()
                .join(name)
                .metadata()
                .unwrap()
                .mode()
                & 0o777
        };
        assert_eq!(
            ["file", "dir", &format!("/dev/shm/{}", scratch.name)].map(mode),
            modes
        );
    }
}

#[test]
fn only_code_in_the_executable_can_start_it_again() {
    let own = |hook| program::own_program(hook).is_ok_and(|it| it.path.starts_with("/proc"));
    assert!(own(monotonic_ns as *const ()));
    if !cfg!(target_feature = "crt-static") {
        // SAFETY: the name is a C string.
        let in_libc = unsafe { libc::dlsym(libc::RTLD_NEXT, c"getpid".as_ptr()) };
        assert!(!own(in_libc.cast()));
    }
}
