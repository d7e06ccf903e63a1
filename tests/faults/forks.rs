//! A process forks while it holds a guard and a change.

use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;

use millpond::{Backend, Change, ErrorKind, PageRef, Relation, Store};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

use crate::common::pond::*;
use crate::common::{Client, Me, is_alive};

/// In the child, runs `child` and exits. In the parent, gives `held` back.
fn fork_with<T>(held: T, child: impl FnOnce(T)) -> (T, Pid) {
    // SAFETY: a client has no thread of its own beside this one.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => (held, child),
        ForkResult::Child => {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| child(held)));
            std::process::exit(outcome.is_err().into())
        }
    }
}

fn join(me: &Me) -> (Backend, Relation) {
    let store = Store::open(me.dir()).unwrap();
    (store.backend().unwrap(), store.relation("r").unwrap())
}

/// Reads page 0, and changes page 1 to 7.
fn hold<'b>(backend: &'b Backend, relation: &Relation) -> (PageRef<'b>, Change<'b>) {
    let change = backend.change().unwrap();
    change
        .page(relation.block(1))
        .unwrap()
        .write(0, &[7])
        .unwrap();
    (backend.read(relation.block(0)).unwrap(), change)
}

/// Forks with `hold`, and once the child has ended, lets the test look before it commits.
fn parent_of(me: &Me, child: impl FnOnce(&Backend, &Relation, (PageRef, Change))) {
    let (backend, relation) = join(me);
    let held = hold(&backend, &relation);
    let ((page, change), child) = fork_with(held, |held| child(&backend, &relation, held));
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    me.say("the child is gone");
    me.park();
    assert_eq!(number_in(&page), 1);
    change.commit().unwrap();
}

/// Gives the pages in the end, having seen that the child freed nothing of its parent's.
fn pages_after(parent: fn(&Me)) -> Vec<u64> {
    let pond = Pond::new("");
    let (backend, relation) = (pond.backend().unwrap(), numbered(&pond, "r", 3));
    let mut parent = Client::start(pond.dir(), parent);
    parent.expect("the child is gone");
    assert!(backend.try_read(relation.block(1)).unwrap().is_none());
    assert!(
        backend
            .change()
            .unwrap()
            .try_page(relation.block(0))
            .unwrap()
            .is_none()
    );
    parent.finish();
    assert_sound(&pond);
    numbers(&pond, &relation)
}

#[test]
fn a_child_that_drops_its_guards_frees_nothing() {
    assert_eq!(
        pages_after(|me| parent_of(me, |_, _, held| drop(held))),
        [1, 7, 3]
    );
}

#[test]
fn a_child_that_drops_the_backend_and_the_store_frees_nothing() {
    let pages = pages_after(|me| {
        let (backend, relation) = join(me);
        std::mem::forget(hold(&backend, &relation));
        let (_kept, child) = fork_with((backend, relation), drop);
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        me.say("the child is gone");
        me.park();
    });
    assert_eq!(pages, [1, 2, 3]);
}

#[test]
fn inherited_handles_refuse_work() {
    let pages = pages_after(|me| {
        parent_of(me, |backend, relation, (_, change)| {
            let store = backend.store();
            for result in [
                backend.read(relation.block(2)).map(drop),
                change.page(relation.block(2)).map(drop),
                change.commit().map(drop),
                store.backend().map(drop),
                store.relation("other").map(drop),
                store.truncate(relation, 0),
                store.checkpoint(),
            ] {
                refused(result, ErrorKind::Forked);
            }
        });
    });
    assert_eq!(pages, [1, 7, 3]);
}

#[test]
fn an_inherited_page_of_a_change_cannot_be_written() {
    let pond = Pond::new("");
    numbered(&pond, "r", 1);
    let mut parent = Client::start(pond.dir(), |me| {
        let (backend, relation) = join(me);
        let change = backend.change().unwrap();
        let (page, child) = fork_with(change.page(relation.block(0)).unwrap(), |mut page| {
            refused(page.write(0, &[9]), ErrorKind::Forked);
        });
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        assert_eq!(number_in(&page), 1);
    });
    parent.finish();
}

#[test]
fn a_child_may_open_the_store_anew() {
    let pages = pages_after(|me| {
        parent_of(me, |_, _, inherited| {
            let (backend, relation) = join(me);
            drop(inherited);
            backend
                .flush(put(&backend, relation.block(2), 8).unwrap())
                .unwrap();
        });
    });
    assert_eq!(pages, [1, 7, 8]);
}

#[test]
fn a_child_may_exec() {
    let pages =
        pages_after(|me| parent_of(me, |_, _, _held| panic!("{}", Command::new("true").exec())));
    assert_eq!(pages, [1, 7, 3]);
}

#[test]
fn a_parents_death_is_seen_although_its_children_live_on() {
    let pond = Pond::new("");
    let relation = numbered(&pond, "r", 2);
    let mut parent = Client::start(pond.dir(), |me| {
        let (backend, relation) = join(me);
        let (held, forked) = fork_with(hold(&backend, &relation), |_held| me.park());
        let (_held, execed) = fork_with(held, |_held| panic!("{}", Command::new("cat").exec()));
        me.say(forked);
        me.say(execed);
        loop {
            std::thread::park();
        }
    });
    let children = [(); 2].map(|()| parent.hear().parse().unwrap());
    // The children last until their input closes, when `parent` is dropped.
    parent.signal(crate::common::Signal::SIGKILL);

    put(&pond.backend().unwrap(), relation.block(0), 8).unwrap();
    assert_eq!(numbers(&pond, &relation), [8, 2]);
    assert!(children.into_iter().all(is_alive));
}

#[test]
fn held_pages_are_the_childs_own_where_system_pages_are_64_kib() {
    let pond = Pond::new("");
    numbered(&pond, "r", 8);
    let scratch = crate::common::Scratch::new();
    let source = r#"
        long sysconf(int name) {
            long (*real)(int) = dlsym(RTLD_NEXT, "sysconf");
            return name == _SC_PAGESIZE ? 65536 : real(name);
        }
        void *mmap(void *start, size_t len, int access, int flags, int file, off_t offset) {
            if ((flags & MAP_FIXED) && (size_t)start % 65536) return errno = EINVAL, MAP_FAILED;
            if (flags & MAP_FIXED) len = (len + 65535) / 65536 * 65536;
            return (void *)syscall(SYS_mmap, start, len, access, flags, file, offset);
        }"#;
    let Some(library) = crate::common::preload::build(&scratch, source) else {
        return;
    };
    let parent = Client::launch(pond.dir(), |me| {
        let (backend, relation) = join(me);
        let pages: Vec<_> = relation
            .blocks(0..8)
            .map(|block| backend.read(block).unwrap())
            .collect();
        let (pages, child) = fork_with(pages, |pages| {
            me.hear();
            assert!(pages.iter().map(|page| number_in(page)).eq(1..=8));
        });
        drop(pages);
        relation
            .blocks(0..8)
            .for_each(|block| _ = put(&backend, block, 99).unwrap());
        me.say("changed");
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    });
    let mut parent = parent.env("LD_PRELOAD", library).start();
    parent.expect("changed");
    parent.finish();
}
