//! What the commands show of views and locks, and what they do through them.

use std::io::Read;
use std::process::Stdio;

use millpond::{LockMode, PAGE_SIZE, PAYLOAD_SIZE, Store};
use serde_json::json;

use crate::common::pond::{put, refused};
use crate::common::program::assert_harmless;
use crate::common::wait_until;
use crate::fixture::{Fixture, assert_mentions, noise};
use crate::verify::flip_bit;

#[test]
fn status_stats_and_top_show_views_and_locks() {
    let fixture = Fixture::with_notes();
    let store = Store::open(fixture.store()).unwrap();
    let (view, backend) = (store.view().unwrap(), store.backend().unwrap());
    let _lock = backend.lock("row\u{1b}[2J", LockMode::Shared).unwrap();
    put(&backend, store.relation("notes").unwrap().block(0), 7).unwrap();

    let status = fixture.run("status store").json();
    let (shown, lock) = (&status["views"][0], &status["locks"][0]);
    assert_eq!(
        json!([shown["pid"], shown["lsn"], shown["version_pages"]]),
        json!([std::process::id(), view.lsn().get(), 1])
    );
    assert_eq!(
        json!([lock["key"], lock["held"], lock["wanted"]]),
        json!([r"row\x1b[2J", "shared", null])
    );
    let text = fixture.run("status store").text();
    assert_mentions(&text, &["OLD VERSIONS", "shared"]);
    assert_harmless(&text);

    let views = &fixture.run("stats store").json()["views"];
    assert_eq!(
        json!([views["open"], views["version_bytes"]]),
        json!([1, PAGE_SIZE])
    );
    for command in ["stats store", "top store --interval 10ms"] {
        assert_mentions(&fixture.run(command).text(), &["Views", "1 open"]);
    }
}

#[test]
fn an_export_is_of_one_moment_and_holds_no_writer_up() {
    let (fixture, bytes) = (Fixture::new(), noise(1, 200 * PAYLOAD_SIZE));
    fixture.run("import store photo -").input(&bytes).ok();
    let store = Store::open(fixture.store()).unwrap();
    let (backend, photo) = (store.backend().unwrap(), store.relation("photo").unwrap());
    let export = fixture.run("export store photo").stdout(Stdio::piped());
    let mut export = export.spawn();
    wait_until("it has its view", || store.stats().views.open == 1);
    // The pipe is full long before the last page, and stays so until every page has changed.
    for block in 0..200 {
        put(&backend, photo.block(block), 7).unwrap();
    }
    store.drop_relation(&photo).unwrap();
    refused(
        store.existing_relation("photo"),
        millpond::ErrorKind::NotFound,
    );

    let mut exported = Vec::new();
    let mut pipe = export.stdout.take().unwrap();
    pipe.read_to_end(&mut exported).unwrap();
    assert!(export.wait().success() && exported == bytes);
}

#[test]
fn a_rename_replaces_only_on_request() {
    let fixture = Fixture::with_notes();
    fixture.run("page write store draft 2").input("new").ok();
    let refused = fixture.run("rename store draft notes");
    refused.fails(&["already exists", "--replace"]);
    fixture
        .run("rename store missing other")
        .fails(&["missing"]);
    let renamed = fixture.run("rename store draft notes --replace").json();
    assert_eq!(
        json!([renamed["name"], renamed["pages"]]),
        json!(["notes", 3])
    );
    fixture.run("rename store notes kept").ok();
    fixture.run("stop store").ok();
    assert_eq!(fixture.list(), [("kept".into(), 3)]);
}

#[test]
fn writing_a_damaged_page_mends_it() {
    let fixture = Fixture::with_notes();
    let id = &fixture.run("list store").json()["relations"][0]["id"];
    fixture.run("stop store").ok();
    flip_bit(&fixture.store().join(format!("data/{id}.0.0")), 500);
    fixture.run("page read store notes 0").fails(&["notes"]);
    fixture.run("page write store notes 0").input("whole").ok();
    fixture.run("stop store").ok();
    assert!(
        fixture
            .run("page read store notes 0")
            .ok()
            .starts_with(b"whole\0")
    );
    fixture.run("verify store").ok();
}
