//! `settings`, `--set`, `millpond.toml` and reloading.

use crate::common::program::utf8;
use crate::common::{Signal, wait_until};
use crate::fixture::{Fixture, assert_mentions, utf16};

#[test]
fn the_manual_lists_every_setting_and_whether_it_is_live() {
    let manual = include_str!("../../docs/operating.md");
    let fixture = Fixture::with_notes();
    let shown = fixture.run("settings store").json();
    let settings = shown["settings"].as_object().unwrap();
    assert!(settings.len() > 50);
    for (key, setting) in settings {
        // A policy's settings are described once, for all writers.
        let entry = match key.split_once('.') {
            Some((writer, field)) => {
                assert_mentions(manual, &[&format!("`{writer}`")]);
                format!("| `W.{field}` |")
            }
            None => format!("| `{key}` |"),
        };
        let row = manual.lines().find(|line| line.starts_with(&entry));
        let row = row.unwrap_or_else(|| panic!("docs/operating.md has no row for {key}"));
        assert_eq!(row.contains("| yes |"), setting["live"], "{row}");
    }
}

#[test]
fn what_is_shown_can_be_saved_as_the_file() {
    let fixture = Fixture::with_notes();
    let shown = fixture.run("settings store").json();
    let settings = shown["settings"].as_object().unwrap().iter();
    let lines = settings.map(|(key, setting)| format!("{key} = {}\n", setting["value"]));
    fixture.run("stop store").ok();
    fixture.write("store/millpond.toml", lines.collect::<String>());
    assert_eq!(fixture.run("settings store").json(), shown);
}

#[test]
fn set_wins_over_the_file_even_after_a_reload() {
    let fixture = Fixture::new();
    fixture.configure("backend.max_pages = 4\nbgwriter.max_pages = 5");
    let _server = fixture.serve("--set backend.max_pages=7");
    for _ in 0..2 {
        assert_eq!(fixture.setting("backend.max_pages"), "7");
        assert_eq!(fixture.setting("bgwriter.max_pages"), "5");
        fixture.run("settings store --reload").ok();
    }
}

#[test]
fn set_warns_when_the_group_runs_with_another_value() {
    let fixture = Fixture::new();
    let _server = fixture.serve("");
    fixture.run("list store --set pool_size=2048kb").ok();
    let output = fixture.run("list store --set pool_size=4M").output();
    assert!(output.status.success());
    assert_mentions(&utf8(output.stderr), &["warning", "pool_size = 2M"]);
}

#[test]
fn live_settings_change_together_or_not_at_all() {
    let fixture = Fixture::with_notes();
    fixture.run("stop store").ok();
    fixture
        .run("settings store backend.reach=3")
        .fails(&["running"]);

    let _server = fixture.serve("");
    fixture
        .run("settings store backend.reach=3 max_wal_size=64M")
        .ok();
    assert_eq!(
        fixture.run("stats store").json()["wal"]["limit_bytes"],
        64 << 20
    );
    for (mistake, phrases) in [
        ("max_backends=4", ["max_backends", "restart"]),
        ("bakend.budget=1ms", ["bakend.budget", "backend.budget"]),
        ("extend_method=sparce", ["sparce", "sparse"]),
        ("backend.budget=fast", ["backend.budget", "fast"]),
    ] {
        fixture
            .run("settings store backend.reach=9")
            .arg(mistake)
            .fails(&phrases);
        assert_eq!(fixture.setting("backend.reach"), "3");
    }
}

#[test]
fn sighup_reloads_and_a_bad_file_changes_nothing() {
    let fixture = Fixture::new();
    let server = fixture.serve("");
    let default = fixture.setting("backend.max_pages");
    let becomes = |value: &str| {
        server.signal(Signal::SIGHUP);
        wait_until("it reloads", || {
            fixture.setting("backend.max_pages") == value
        });
    };
    fixture.configure("[backend]\nmax_pages = 3");
    becomes("3");

    fixture.configure("[backend]\nmax_pages = 5\nbudgett = \"1ms\"");
    server.signal(Signal::SIGHUP);
    fixture.wait_for_log("budgett");
    fixture
        .run("settings store --reload")
        .fails(&["line 6", "backend.budget"]);
    assert_eq!(fixture.setting("backend.max_pages"), "3");

    fixture.configure("");
    becomes(&default);
}

const CLEAN: &str = "pool_size = \"3M\"\nio = \"buffered\"\nwarm_start = \"off\"\n\n\
                     [backend]\nmax_pages = 9\nbudget = \"2ms\"\n";

#[test]
fn the_file_is_read_as_people_save_it() {
    let fixture = Fixture::with_notes();
    let settings_with = |file: &[u8]| {
        fixture.run("stop store").ok();
        fixture.write("store/millpond.toml", file);
        fixture.run("settings store").json()
    };
    let expected = settings_with(CLEAN.as_bytes());
    assert_eq!(expected["settings"]["backend.max_pages"]["value"], "9");
    for (case, file) in [
        ("CRLF", CLEAN.replace('\n', "\r\n").into_bytes()),
        ("CR", CLEAN.replace('\n', "\r").into()),
        ("byte-order mark", format!("\u{feff}{CLEAN}").into()),
        ("UTF-16", utf16(CLEAN)),
        ("no last newline", CLEAN.trim_end().into()),
        ("upper case", CLEAN.to_uppercase().into()),
        ("tight", CLEAN.replace(" = ", "=").into()),
        ("loose", CLEAN.replace('\n', " \n\n\t").into()),
        ("comments", CLEAN.replace('\n', " # größer\n").into()),
        ("single quotes", CLEAN.replace('"', "'").into()),
        (
            "spaced units",
            CLEAN.replace("3M", "3 MiB").replace("2ms", "2 ms").into(),
        ),
        ("bytes", CLEAN.replace("\"3M\"", "3_145_728").into()),
        ("boolean", CLEAN.replace("\"off\"", "false").into()),
    ] {
        assert_eq!(settings_with(&file), expected, "{case}");
    }
}

#[test]
fn a_mistake_in_the_file_is_named_by_line() {
    let fixture = Fixture::with_notes();
    fixture.run("stop store").ok();
    for (line, phrases) in [
        (
            "max_wal_sise = \"1G\"",
            &["max_wal_sise", "max_wal_size"][..],
        ),
        ("io = \"bufered\"", &["bufered", "buffered"]),
        ("max_backends = -1", &["max_backends"]),
        ("max_backends = [1, 2]", &["max_backends"]),
        ("max_wal_size = \"1,5G\"", &["1,5G"]),
        ("checkpoint_interval = 300", &["checkpoint_interval", "min"]),
        ("pool_size = \"4M\"", &[]),
        ("Pool_Size = \"4M\"", &[]),
        ("Settings for the big server", &[]),
        ("io: buffered", &[]),
        ("max_wal_size = 2G", &["quoted"]),
        ("max-wal-size = \"2G\"", &["max_wal_size"]),
        ("\"\\u001b[2J\" = 1", &[]),
    ] {
        fixture.configure(line);
        let phrases = [phrases, &["millpond.toml", "line 4"]].concat();
        fixture.run("list store").fails(&phrases);
    }
    fixture.configure("[backend]\nreach = 3\nlinger = \"1s\"");
    fixture
        .run("list store")
        .fails(&["line 6", "linger", "above"]);
    fixture.write("store/millpond.toml", "#".repeat(8 << 20));
    fixture.run("list store").fails(&["millpond.toml", "large"]);
}
