//! A bucket that fails, work that is cut off, retention, and what is sent.

use std::time::{Duration, SystemTime};

use millpond::replica::Until;
use millpond::{ErrorKind, Fork, PAYLOAD_SIZE};
use shmem_layout::crash::{self, Action, Board};

use crate::common::pond::{numbered, put, put_new};
use crate::common::{Client, Me, Signal, is_stopped, wait_until};
use crate::support::{
    Interrupted, Lasting, Site, await_follower, contents, fill_log, options, refused,
};

fn build_noise(site: &Site, name: &str, pages: u32) -> millpond::Relation {
    let (mut builder, mut page) = (site.primary.build(name).unwrap(), [0; PAYLOAD_SIZE]);
    for block in 0..pages {
        fastrand::fill(&mut page);
        builder.write(block, &page).unwrap();
    }
    builder.publish().unwrap()
}

#[test]
fn after_the_hold_has_broken_only_the_changed_pages_are_sent() {
    let site = Site::new();
    let relation = build_noise(&site, "noise", 2000);
    let base = site.ship().bytes;
    site.follow();
    for block in (0..2000).step_by(100) {
        put(&site.primary.backend().unwrap(), relation.block(block), 7).unwrap();
    }
    site.break_holds();
    let sent = site.ship().bytes;
    assert!((base / 100..base / 80).contains(&sent), "{sent} of {base}");
    site.assert_copies_agree();
}

#[test]
fn the_log_that_follows_a_catching_up_is_kept_while_its_pages_are_sent() {
    let site = Site::new();
    site.ship();
    site.break_holds();
    let store = site.primary.clone();
    let remote = Interrupted::remote(&site.bucket, "log-pages/", move || fill_log(&store, 100));
    remote.replicate_once(&site.primary).unwrap();
    assert_eq!(site.bucket.names("log-pages/").len(), 1);
    site.ship();
    site.assert_copies_agree();
}

#[test]
fn what_was_truncated_away_while_the_log_was_lost_does_not_come_back() {
    let site = Site::new();
    let relation = build_noise(&site, "regrown", 20);
    site.ship();
    site.follow();
    site.primary.truncate(&relation, 5).unwrap();
    site.primary.extend(&relation, 20).unwrap();
    put(&site.primary.backend().unwrap(), relation.block(12), 7).unwrap();
    site.break_holds();
    site.ship();
    site.assert_copies_agree();
}

#[test]
fn a_copy_has_no_page_of_a_truncation_whose_files_are_yet_to_be_shortened() {
    fn regrow_two_forks(me: &Me) {
        let store = options().open(me.dir()).unwrap();
        let relation = store.relation("r").unwrap();
        let long = store.long_change(&[&relation]).unwrap();
        for &fork in &Fork::ALL[..2] {
            long.truncate(&relation.fork(fork), 0).unwrap();
            long.extend(&relation.fork(fork), 3).unwrap();
        }
        long.commit().unwrap();
    }
    let site = Site::new();
    let second = numbered(&site.primary, "r", 3).fork(Fork::ALL[1]);
    put_new(&site.primary.backend().unwrap(), second.block(0), 7).unwrap();
    site.primary.checkpoint().unwrap();

    // The client stops between the two forks.
    let board = site.path("board");
    (Board::open(&board).unwrap())
        .point("truncate.shortened", crash::CLIENT)
        .arm(1, Action::Stop);
    let launch = Client::launch(site.path("store"), regrow_two_forks);
    let mut client = launch.env(crash::VARIABLE, &board).start();
    wait_until("the client has stopped", || is_stopped(client.pid()));

    let (remote, store) = (site.remote(), site.primary.clone());
    let shipping = std::thread::spawn(move || remote.replicate_once(&store));
    wait_until("the replicator waits for the client, or is done", || {
        let processes = millpond::status(site.path("store")).unwrap().processes;
        let mut waits = processes.iter().flat_map(|it| &it.waiting);
        waits.any(|wait| wait.what == "a commit") || shipping.is_finished()
    });
    client.signal(Signal::SIGCONT);
    client.finish();
    shipping.join().unwrap().unwrap();
    site.assert_copies_agree();
}

#[test]
fn a_build_that_began_before_the_log_was_lost_is_sent_whole() {
    let site = Site::new();
    let mut builder = site.primary.build("slow").unwrap();
    builder.write(0, b"early").unwrap();
    numbered(&site.primary, "later", 1);
    site.ship();
    builder.publish().unwrap();
    site.break_holds();
    site.ship();
    site.assert_copies_agree();
}

#[test]
fn an_idle_store_sends_nothing_and_asks_nothing() {
    let mut site = Site::new();
    numbered(&site.primary, "r", 3);
    site.restart();
    site.ship();
    for _ in 0..2 {
        assert_eq!(site.ship().objects, 0);
        site.restart();
    }
    let replicator = Lasting::replicate(
        site.remote().retain(Duration::from_millis(1)),
        &site.primary,
    );
    let (objects, mut requests) = (site.bucket.names(""), 0);
    wait_until("the replicator is quiet for forty intervals", || {
        std::thread::sleep(Duration::from_millis(200));
        let now = site.bucket.shelf().requests;
        std::mem::replace(&mut requests, now) == now
    });
    replicator.stop();
    assert_eq!(site.bucket.names(""), objects);
}

#[test]
fn both_sides_outlast_an_outage_that_writers_do_not_notice() {
    let site = Site::new();
    numbered(&site.primary, "before", 3);
    site.bucket.shelf().loses_answers = true;
    let replicator = Lasting::replicate(site.remote(), &site.primary);
    let following = Lasting::follow(site.remote(), site.path("follower"));
    await_follower(&site.primary, &site.path("follower"));

    site.bucket.shelf().is_down = true;
    numbered(&site.primary, "during", 3);
    site.break_holds();
    let hold = millpond::status(site.path("store"))
        .unwrap()
        .holds
        .remove(0);
    assert!(hold.is_active && hold.lag_bytes > 4 << 20);
    site.bucket.shelf().is_down = false;
    await_follower(&site.primary, &site.path("follower"));
    following.stop();
    replicator.stop();
    site.assert_copies_agree();
}

#[test]
fn a_replicator_that_is_cut_off_at_any_request_leaves_a_sound_archive() {
    let site = Site::new();
    let relation = numbered(&site.primary, "r", 3);
    let remote = site.remote().retain(Duration::from_nanos(1)).jobs(1);
    for requests in 1.. {
        put(
            &site.primary.backend().unwrap(),
            relation.block(0),
            requests,
        )
        .unwrap();
        build_noise(&site, &format!("built {requests}"), 2);
        let now = site.bucket.shelf().requests;
        site.bucket.shelf().cut_off_at = Some(now + requests);
        let outcome = remote.replicate_once(&site.primary);
        let was_cut_off = site.bucket.shelf().requests >= now + requests;
        site.bucket.shelf().cut_off_at = None;
        match remote.check() {
            Err(error) => assert_eq!(error.kind(), ErrorKind::NotFound),
            Ok(span) => assert!(span.damage.is_empty(), "{span:?}"),
        }
        remote.replicate_once(&site.primary).unwrap();
        assert_eq!(contents(&site.follow()), contents(&site.primary));
        if !was_cut_off {
            outcome.unwrap();
            assert!(requests > 15);
            break;
        }
    }
    site.assert_copies_agree();
    assert_eq!(
        site.bucket.names("base").len(),
        2,
        "{:?}",
        site.bucket.names("")
    );
}

#[test]
fn a_follower_that_is_cut_off_at_any_request_is_whole_and_resumes() {
    let site = Site::new();
    let (mut random, mut states) = (fastrand::Rng::with_seed(1), vec![contents(&site.primary)]);
    site.ship();
    let follower = site.follow();
    for _ in 0..40 {
        crate::histories::step(&site.primary, &mut random);
        states.push(contents(&site.primary));
        if random.u8(..4) == 0 {
            site.ship();
        }
    }
    site.ship();
    for requests in 1.. {
        let now = site.bucket.shelf().requests;
        site.bucket.shelf().cut_off_at = Some(now + requests);
        let outcome = site
            .remote()
            .jobs(1)
            .follow_once(&options(), site.path("follower"));
        assert!(states.contains(&contents(&follower)));
        if outcome.is_ok() {
            break;
        }
    }
    assert_eq!(contents(&follower), contents(&site.primary));
}

#[test]
fn a_follower_whose_base_is_removed_under_it_takes_the_next() {
    let site = Site::new();
    numbered(&site.primary, "first", 3);
    site.ship();
    let (store, old_parts) = (site.primary.clone(), site.bucket.names("base-pages/"));
    let hasty = site.remote().retain(Duration::from_nanos(1));
    let remote = Interrupted::remote(&site.bucket, "base-pages/", move || {
        numbered(&store, "second", 3);
        hasty.replicate_once(&store).unwrap();
    });
    (remote.follow_once(&options(), site.path("follower"))).unwrap();
    assert!(site.bucket.names(&old_parts[0]).is_empty());
    assert_eq!(contents(&site.open("follower")), contents(&site.primary));
}

#[test]
fn retention_removes_what_is_past_it_and_keeps_every_moment_within() {
    const RETAIN: Duration = Duration::from_millis(400);
    let site = Site::new();
    let (relation, remote) = (
        numbered(&site.primary, "r", 3),
        site.remote().retain(RETAIN),
    );
    remote.replicate_once(&site.primary).unwrap();
    let (follower, first_objects, mut moments) = (site.follow(), site.bucket.names(""), Vec::new());
    wait_until("the first objects have been removed", || {
        put(
            &site.primary.backend().unwrap(),
            relation.block(0),
            moments.len() as u64,
        )
        .unwrap();
        moments.push((
            remote.replicate_once(&site.primary).unwrap().last.time,
            contents(&site.primary),
        ));
        (site.bucket.names("").iter()).all(|name| !first_objects.contains(name))
    });
    let ended = moments.last().unwrap().0;
    let oldest = SystemTime::now() - RETAIN;
    assert!(remote.list().unwrap().bases[0].time <= oldest);
    for (time, expected) in moments
        .iter()
        .filter(|(time, _)| *time >= oldest)
        .step_by(3)
    {
        assert_eq!(site.restored(Until::Time(*time)), *expected);
    }
    let (before, after) = (moments[0].0 - RETAIN, ended + Duration::from_secs(1));
    refused(
        remote.restore(site.path("no"), Until::Time(before)),
        ErrorKind::InvalidInput,
        &["before", "span"],
    );
    refused(
        remote.restore(site.path("no"), Until::Time(after)),
        ErrorKind::InvalidInput,
        &["after", "span"],
    );
    assert!(!site.path("no").exists());

    // The follower's place has gone, and its readers' handles still hold.
    let handle = follower.existing_relation("r").unwrap();
    site.assert_copies_agree();
    assert_eq!(handle.pages().unwrap(), 3);
}
