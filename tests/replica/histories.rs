//! Random histories of everything that a store can do. Each copy must be in a state that the primary had.

use fastrand::Rng;
use millpond::replica::Until;
use millpond::{Backend, Fork, Lsn, PAYLOAD_SIZE, Relation, Store};

use crate::common::scale;
use crate::support::{Contents, Lasting, Site, await_follower, contents, take_contents};

fn edit(backend: &Backend, fork: &Relation, random: &mut Rng, count: usize) {
    let (size, change) = (
        backend.pages(fork).unwrap() as u32,
        backend.change().unwrap(),
    );
    let blocks = std::collections::BTreeSet::from_iter((0..count).map(|_| random.u32(..size + 6)));
    for block in blocks {
        let is_new = block >= size || random.u8(..8) == 0;
        let page = if is_new {
            change.overwrite(fork.block(block))
        } else {
            change.page(fork.block(block))
        };
        page.unwrap()
            .write(
                random.usize(..PAYLOAD_SIZE - 8),
                &random.u64(..).to_le_bytes(),
            )
            .unwrap();
    }
    change.commit().unwrap();
}

/// Makes one atomic change.
pub fn step(store: &Store, random: &mut Rng) {
    let (mut relations, name) = (store.relations().unwrap(), format!("r{}", random.u32(..)));
    random.shuffle(&mut relations);
    let [one, other, ..] = &relations[..] else {
        return drop(store.create_relation(&name).unwrap());
    };
    let fork =
        one.fork(Fork::ALL[random.usize(..6).saturating_sub(3) + usize::from(random.u8(..9) == 0)]);
    let (size, has_room) = (fork.pages().unwrap(), relations.len() < 6);
    match random.u8(..24) {
        0 => store.extend(&fork, size + random.u64(1..40)).unwrap(),
        1 | 2 => store.truncate(&fork, random.u64(..=size)).unwrap(),
        3 => store.drop_relation(one).unwrap(),
        4 => drop(store.rename(one, &name).unwrap()),
        5 if has_room => drop(store.create_unlogged_relation(&name).unwrap()),
        6 if has_room && !one.is_unlogged() => drop(store.copy(one, &name).unwrap()),
        7 | 8 => {
            let mut builder = if has_room {
                store.build(&name)
            } else {
                store.build_replacement(one)
            }
            .unwrap();
            (0..random.u32(..30)).for_each(|_| {
                builder
                    .write(random.u32(..40), &random.u64(..).to_le_bytes())
                    .unwrap()
            });
            builder.publish().unwrap();
        }
        9 | 10 => {
            let long = store.long_change(&[one, other]).unwrap();
            long.truncate(&fork, random.u64(..=2 * size)).unwrap();
            (0..random.usize(1..8)).for_each(|_| edit(&long, &fork, random, 30));
            if has_room {
                edit(&long, &long.create_relation(&name).unwrap(), random, 5);
            } else {
                long.rename(one, &name).unwrap();
                long.rename(other, one.name()).unwrap();
                long.rename(one, other.name()).unwrap();
            }
            long.commit().unwrap();
        }
        11 => edit(&store.backend().unwrap(), &fork, random, 80),
        _ => edit(&store.backend().unwrap(), &fork, random, 3),
    }
}

/// The primary's states, each with an LSN by which it had been reached.
struct History(Vec<(Lsn, Contents)>);

impl History {
    fn note(&mut self, store: &Store) {
        store.flush().unwrap();
        self.0.push((store.stats().wal.durable, contents(store)));
    }

    /// Whether the primary had `found` at `lsn`. Between two notes it had one or the other.
    fn had(&self, lsn: Lsn, found: &Contents) -> bool {
        let next = self.0.partition_point(|(noted, _)| *noted <= lsn);
        let is_exact = self.0[next - 1].0 == lsn;
        self.0[next - 1].1 == *found
            || (!is_exact && self.0.get(next).is_some_and(|it| it.1 == *found))
    }
}

fn check_restores(site: &Site, history: &History, random: &mut Rng) {
    let span = site.remote().check().unwrap();
    assert!(span.damage.is_empty(), "{span:?}");
    let lsns = (history.0.iter().map(|it| it.0))
        .filter(|lsn| (span.bases[0].lsn..=span.last.lsn).contains(lsn));
    for lsn in random.choose_multiple(lsns, 8) {
        let restored = site
            .remote()
            .restore(site.path("at"), Until::Lsn(lsn))
            .unwrap();
        let (reached, found) = (restored.moment.lsn, take_contents(&site.path("at")));
        assert!(
            reached <= lsn && history.had(reached, &found),
            "{restored:?} for {lsn}"
        );
        assert!(
            restored.is_in_gap || history.had(lsn, &found),
            "{restored:?} for {lsn}"
        );
    }
}

#[test]
fn copies_agree_when_the_log_is_shipped_now_and_then() {
    for seed in 0..scale("MILLPOND_REPLICA_SEEDS", 3) {
        println!("seed {seed}");
        let (mut site, mut random, mut history) =
            (Site::new(), Rng::with_seed(seed), History(Vec::new()));
        history.note(&site.primary);
        site.ship();
        for _ in 0..14 {
            for _ in 0..random.usize(1..16) {
                step(&site.primary, &mut random);
                history.note(&site.primary);
            }
            match random.u8(..8) {
                0 | 1 => {
                    site.break_holds();
                    history.note(&site.primary);
                }
                2 => site.restart(),
                _ => {}
            }
            site.ship();
            if random.bool() {
                assert_eq!(contents(&site.follow()), contents(&site.primary));
            }
        }
        site.assert_copies_agree();
        check_restores(&site, &history, &mut random);
    }
}

#[test]
fn every_view_on_a_follower_is_a_state_of_the_primary_while_bases_are_being_made() {
    for seed in 0..scale("MILLPOND_REPLICA_SEEDS", 2) {
        println!("seed {seed}");
        let (site, mut random, mut history) =
            (Site::new(), Rng::with_seed(!seed), History(Vec::new()));
        history.note(&site.primary);
        site.ship();
        let (follower, mut seen) = (site.follow(), Vec::new());
        // With no retention, there is a new base after every change.
        let replicator = Lasting::replicate(
            site.remote().retain(std::time::Duration::from_millis(50)),
            &site.primary,
        );
        let following = Lasting::follow(site.remote(), site.path("follower"));
        for _ in 0..150 {
            step(&site.primary, &mut random);
            history.note(&site.primary);
            seen.push(contents(&follower));
        }
        await_follower(&site.primary, &site.path("follower"));
        following.stop();
        replicator.stop();
        let mut states = history.0.iter().map(|it| &it.1).peekable();
        for (index, view) in seen.iter().enumerate() {
            while states.next_if(|state| *state != view).is_some() {}
            assert!(
                states.peek().is_some(),
                "view {index} is of no state, or of an earlier one"
            );
        }
        site.assert_copies_agree();
        check_restores(&site, &history, &mut random);
    }
}
