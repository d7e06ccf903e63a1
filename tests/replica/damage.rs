//! Objects that are missing, cut, damaged or out of place.

use millpond::ErrorKind;
use millpond::replica::Until;

use crate::common::pond::numbered;
use crate::support::{Memory, Site, contents, options, refused};

/// An archive with a base, a bulk build, a long change, a copy in place of lost log, and plain changes.
pub fn varied_site() -> Site {
    let site = Site::new();
    let relation = numbered(&site.primary, "first", 3);
    site.ship();
    let mut builder = site.primary.build("built").unwrap();
    builder.write(1, b"leaf").unwrap();
    let built = builder.publish().unwrap();
    let long = site.primary.long_change(&[&relation, &built]).unwrap();
    long.truncate(&relation, 2).unwrap();
    long.rename(&built, "renamed").unwrap();
    crate::common::pond::put(&long, relation.block(0), 9).unwrap();
    long.commit().unwrap();
    site.ship();
    site.break_holds();
    site.ship();
    numbered(&site.primary, "last", 2);
    site.ship();
    site
}

#[test]
fn each_fault_in_each_object_is_named_by_a_check_a_restore_and_a_follower() {
    let site = varied_site();
    let names = site.bucket.names("");
    let last = site.bucket.names("log/").pop().unwrap();
    type Harm = fn(&mut Vec<u8>, &[u8]) -> bool;
    let harms: [(&str, Harm); 5] = [
        ("missing", |_, _| false),
        ("cut short", |bytes, _| bytes.pop().is_some()),
        ("cut short", |bytes, _| bytes.drain(..).count() > 0),
        ("checksum", |bytes, _| {
            bytes.last_mut().map(|byte| *byte ^= 4).is_some()
        }),
        ("belongs elsewhere", |bytes, other| {
            bytes.splice(.., other.iter().copied()).count() > 0
        }),
    ];
    for (index, name) in names.iter().enumerate() {
        for (round, (fault, harm)) in harms.iter().enumerate() {
            // Nothing shows that the log had a later end, and without its only base an archive is empty.
            if *fault == "missing" && (*name == last || name.starts_with("base/")) {
                continue;
            }
            let bucket = site.bucket.copy();
            let other = bucket.shelf().objects[&names[(index + 1) % names.len()]].clone();
            bucket
                .shelf()
                .objects
                .retain(|found, bytes| found != name || harm(bytes, &other));
            let phrases = [name.as_str(), fault];
            let checked = bucket
                .remote()
                .check()
                .and_then(|mut span| span.damage.pop().map_or(Ok(()), Err));
            refused(checked, ErrorKind::Damaged, &phrases);
            refused(
                bucket.remote().restore(site.path("no"), Until::Latest),
                ErrorKind::Damaged,
                &phrases,
            );
            assert!(!site.path("no").exists());
            if round == index % harms.len() {
                let dir = site.path(&format!("follower {index}"));
                refused(
                    bucket.remote().follow_once(&options(), &dir),
                    ErrorKind::Damaged,
                    &phrases,
                );
                // Once the object is back, it goes on.
                site.remote().follow_once(&options(), &dir).unwrap();
                assert_eq!(crate::support::take_contents(&dir), contents(&site.primary));
            }
        }
    }
}

#[test]
fn a_gap_spares_earlier_moments_and_the_replicator_heals_it_with_a_base() {
    let site = Site::new();
    numbered(&site.primary, "first", 1);
    let (first, first_state) = (site.ship().last, contents(&site.primary));
    site.follow();
    for name in ["second", "third", "fourth"] {
        numbered(&site.primary, name, 1);
        site.ship();
    }
    let log = site.bucket.names("log/");
    site.bucket.shelf().objects.remove(&log[log.len() - 2]);
    let span = site.remote().list().unwrap();
    assert!(
        span.damage.len() == 1 && span.damage[0].to_string().contains("gap"),
        "{span:?}"
    );
    assert_eq!(site.restored(Until::Lsn(first.lsn)), first_state);
    site.ship();
    site.assert_copies_agree();
}

#[test]
fn a_replicator_that_starts_replaces_a_base_that_has_lost_pages() {
    let site = Site::new();
    numbered(&site.primary, "first", 1);
    site.ship();
    let part = site.bucket.names("base-pages/").pop().unwrap();
    site.bucket.shelf().objects.remove(&part);
    site.ship();
    site.assert_copies_agree();
}

#[test]
fn a_damaged_base_within_the_retention_can_be_put_back() {
    let site = Site::new();
    numbered(&site.primary, "first", 1);
    let (first, first_state) = (site.ship().last, contents(&site.primary));
    let base = site.bucket.names("base/").remove(0);
    let sound = site.bucket.shelf().objects.insert(base.clone(), vec![1]);
    numbered(&site.primary, "second", 1);
    site.ship();
    site.assert_copies_agree();

    site.bucket.shelf().objects.insert(base, sound.unwrap());
    assert_eq!(site.restored(Until::Lsn(first.lsn)), first_state);
}

#[test]
fn a_damaged_last_object_stops_the_replicator_until_it_is_told_to_start_afresh() {
    let site = varied_site();
    let last = site.bucket.names("log/").pop().unwrap();
    site.bucket
        .shelf()
        .objects
        .get_mut(&last)
        .unwrap()
        .truncate(70);
    refused(
        site.remote().replicate_once(&site.primary),
        ErrorKind::Damaged,
        &[&last, "--take-over"],
    );
    site.remote()
        .take_over(true)
        .replicate_once(&site.primary)
        .unwrap();
    site.assert_copies_agree();
}

#[test]
fn a_damaged_page_on_the_primary_stops_new_bases_but_not_the_log() {
    let site = Site::new();
    let mut builder = site.primary.build("rotting").unwrap();
    builder.write(0, b"sound").unwrap();
    let id = builder.publish().unwrap().id();
    site.ship();
    site.scratch
        .shell(&format!(
            "printf rot | dd of=store/data/{id}.0.0 bs=1 seek=99 conv=notrunc status=none"
        ))
        .ok();
    numbered(&site.primary, "later", 1);
    let remote = site.remote().retain(std::time::Duration::from_nanos(1));
    remote.replicate_once(&site.primary).unwrap();
    assert_eq!(
        Vec::from_iter(site.restored(Until::Latest).into_keys()),
        ["later", "rotting"]
    );
    refused(
        Memory::default().remote().replicate_once(&site.primary),
        ErrorKind::Damaged,
        &["rotting"],
    );
}

#[test]
fn other_objects_are_left_alone_and_an_empty_place_has_nothing_to_restore() {
    let site = Site::new();
    refused(
        Memory::default()
            .remote()
            .restore(site.path("no"), Until::Latest),
        ErrorKind::NotFound,
        &["no base"],
    );
    refused(
        site.remote().follow_once(&options(), site.path("no")),
        ErrorKind::NotFound,
        &["no base"],
    );
    assert!(!site.path("no").exists());

    let strays = [
        "log/../../escape",
        "log/+000000000000009",
        "log/ffffffffffffffff",
        "base/notes.txt",
        "base-pages/1-2-3",
    ];
    site.bucket
        .shelf()
        .objects
        .extend(strays.map(|name| (name.to_owned(), vec![1])));
    for name in ["one", "two"] {
        numbered(&site.primary, name, 1);
        site.remote()
            .retain(std::time::Duration::from_nanos(1))
            .replicate_once(&site.primary)
            .unwrap();
    }
    assert!(strays.iter().all(|name| site.bucket.names(name).len() == 1));
    site.assert_copies_agree();
}
