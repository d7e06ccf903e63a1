//! `verify`, and the other commands on a damaged store.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use millpond::{PAGE_SIZE, PAYLOAD_SIZE};
use serde_json::json;

use crate::common::kill_group;
use crate::common::program::utf8;
use crate::fixture::{Fixture, assert_mentions, items, noise, number};

pub fn flip_bit(path: &Path, offset: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
}

#[test]
fn all_damaged_pages_are_listed_and_the_others_stay_readable() {
    let fixture = Fixture::new();
    fixture.configure("warm_start = \"off\"");
    let bytes = noise(1, 20 * PAYLOAD_SIZE);
    fixture.run("import store photo -").input(&bytes).ok();
    let id = number(&fixture.run("list store").json()["relations"][0]["id"]);
    fixture.run("stop store").ok();
    let sound = fixture.run("verify store").json();
    assert_eq!((&sound["ok"], &sound["damage"]), (&json!(true), &json!([])));
    assert!(number(&sound["pages"]) >= 20);
    assert_mentions(&fixture.run("verify store").text(), &["no damage"]);

    fixture.run("stop store").ok();
    let file = format!("data/{id}.0.0");
    for block in [3, 17] {
        flip_bit(&fixture.store().join(&file), block * PAGE_SIZE as u64 + 500);
    }
    let found = fixture.run("verify store").json_with_code(1);
    let places = items(&found["damage"]).map(|it| json!([it["relation"], it["block"]]));
    assert_eq!(
        places.collect::<Vec<_>>(),
        [json!(["photo", 3]), json!(["photo", 17])]
    );
    let text = utf8(fixture.run("verify store").exits(1));
    assert_mentions(&text, &[&file, "block 3", "block 17", "damage in 2 places"]);

    fixture
        .run("page read store photo 3")
        .fails(&[&file, "block 3"]);
    fixture.run("export store photo").fails(&[&file, "block 3"]);
    let page = fixture.run("page read store photo 4").ok();
    assert_eq!(page, bytes[4 * PAYLOAD_SIZE..5 * PAYLOAD_SIZE]);
}

#[test]
fn a_store_too_damaged_to_open_is_reported_as_damage() {
    let fixture = Fixture::with_notes();
    fixture.run("stop store").ok();
    fixture.write("store/control", "");
    let found = fixture.run("verify store").json_with_code(1);
    assert_eq!(
        (&found["ok"], &found["opened"]),
        (&json!(false), &json!(false))
    );
    assert_mentions(found["damage"][0]["path"].as_str().unwrap(), &["control"]);
    fixture.run("page write store notes 0").fails(&["control"]);
    assert_eq!(fixture.read("store/control"), "");
}

#[test]
fn a_damaged_wal_is_discarded_only_on_request() {
    let fixture = Fixture::new();
    let server = fixture.serve("--set background_writes=off");
    for (block, text) in ["first note", "second note", "third note"]
        .iter()
        .enumerate()
    {
        fixture
            .run(&format!("page write store notes {block}"))
            .input(text)
            .ok();
    }
    kill_group(fixture.store());
    drop(server);
    let (path, offset) = (fixture.entries("store/wal").iter())
        .find_map(|name| {
            let path = fixture.path("store/wal").join(name);
            let wal = std::fs::read(&path).unwrap();
            let offset = wal.windows(11).position(|it| it == b"second note")?;
            Some((path, offset as u64))
        })
        .unwrap();
    flip_bit(&path, offset);
    let damaged = std::fs::read(&path).unwrap();

    fixture
        .run("list store")
        .fails(&["wal/", "--discard-damaged-wal"]);
    let found = fixture.run("verify store").json_with_code(1);
    assert!(found["damage"][0]["lsn"].is_u64(), "{found}");
    assert!(std::fs::read(&path).unwrap() == damaged);

    let discarded = fixture
        .run("checkpoint store --discard-damaged-wal")
        .output();
    assert!(discarded.status.success(), "{discarded:?}");
    assert_mentions(&utf8(discarded.stderr), &["discarding the WAL from LSN"]);
    assert_eq!(fixture.list(), [("notes".into(), 1)]);
    assert!(
        fixture
            .run("page read store notes 0")
            .text()
            .starts_with("first note")
    );
    fixture.run("verify store").ok();
}
