//! `millpond kv`, and `millpond verify` on maps.

use std::fs;

use crate::common::program::{MILLPOND, Run};
use crate::common::{Scratch, Signal, wait_until};
use crate::damage::{ROOT, overwrite};
use crate::{Pond, key, noise, pairs};

/// Runs `millpond` in the scratch directory, where the store is `store` and `input` a file too.
fn run(scratch: &Scratch, line: &str, input: impl AsRef<[u8]>) -> Run {
    fs::write(scratch.path().join("input"), &input).unwrap();
    scratch.run(MILLPOND, line).input(input)
}

#[test]
fn keys_are_put_read_scanned_and_deleted() {
    let scratch = Scratch::new();
    let kv = |line: &str| run(&scratch, &format!("kv {line}"), "");
    for line in [
        "get store m a",
        "delete store m a",
        "scan store m",
        "info store m",
    ] {
        kv(line).fails(&["store"]);
    }
    kv(&format!("put store m {} 1", "k".repeat(1025))).fails(&["limit of 1024 bytes"]);
    assert!(!scratch.store().exists());

    for entry in ["b 2", "a 1", "ab -5", r"c x\y"] {
        kv(&format!("put store m {entry}")).prints("");
    }
    kv("get store m ab").prints("-5\n");
    kv("get store m c --raw").prints(r"x\y");
    kv("get store m d").fails(&["no key \"d\""]);
    kv("get store other a").fails(&["other"]);
    kv("scan store m").prints("a\t1\nab\t-5\nb\t2\nc\tx\\\\y\n");
    kv("scan store m --from ab --to c").prints("ab\t-5\nb\t2\n");
    kv("scan store m --from c --to a").prints("");
    kv("scan store m --prefix a --reverse").prints("ab\t-5\na\t1\n");
    kv("scan store m --limit 1").prints("a\t1\n");
    kv("delete store m a").prints("");
    kv("delete store m a").prints("");
    kv("get store m a").fails(&["no key"]);
    assert!(
        kv("info store m --json")
            .ok()
            .starts_with(br#"{"keys":3,"depth":1,"#)
    );

    let large = noise(1, 300_000);
    run(&scratch, "kv put store m large -", &large).prints("");
    kv("get store m large --raw").prints(large);
    run(&scratch, "page write store raw 0", "bytes").prints("");
    kv("put store raw a 1").fails(&["not a key-value map"]);
}

#[test]
fn load_takes_files_as_people_save_them() {
    let pond = Pond::new();
    let utf16: Vec<u8> = "\u{feff}a\t1\r\nb\tzwölf\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (case, file) in [
        ("plain", "a\t1\nb\tzwölf\n".as_bytes()),
        ("crlf", "a\t1\r\nb\tzwölf\r\n".as_bytes()),
        ("cr", "a\t1\rb\tzwölf\r".as_bytes()),
        ("bom", "\u{feff}a\t1\nb\tzwölf\n".as_bytes()),
        ("joined", "\u{feff}a\t1\n\u{feff}b\tzwölf\n".as_bytes()),
        ("blank-lines", "\n\na\t1\n  \n\t\r\nb\tzwölf\n\n".as_bytes()),
        ("no-last-newline", "a\t1\nb\tzwölf".as_bytes()),
        ("unsorted", "b\tzwölf\na\t1\n".as_bytes()),
        ("repeated", "a\t0\nb\tzwölf\na\t1\n".as_bytes()),
        ("escaped", b"\\x61\t1\nb\tzw\\xC3\\xb6lf\n"),
        ("utf-16", &utf16),
    ] {
        let load = run(&pond.scratch, &format!("kv load store {case} input"), file);
        load.words("--format escaped").prints("");
        let expected = [("a".into(), "1".into()), ("b".into(), "zwölf".into())];
        assert_eq!(
            pairs(pond.map(case).iter(&pond.backend)),
            expected,
            "{case}"
        );
    }
    run(&pond.scratch, "kv load store plain - --json", "c\t3\na\t\n")
        .prints("{\"map\":\"plain\",\"keys\":2}\n");
    run(&pond.scratch, "kv scan store plain", "").prints("a\t\nb\tzwölf\nc\t3\n");
    run(&pond.scratch, "kv load store empty -", "").prints("");
    run(&pond.scratch, "kv scan store empty", "").prints("");
}

#[test]
fn load_names_the_line_that_it_cannot_read_and_changes_nothing() {
    let pond = Pond::new();
    let map = pond.map("old");
    let long_key = "k".repeat(1025) + "\t1";
    for (line, cause) in [
        ("b,2", "no tab"),
        ("\0b\0\t\x002", "UTF-16"),
        ("b\t2\t3", "more than one tab"),
        ("b\tC:\\Users", r"\U is no escape"),
        ("b\t\\x4", r"\x is no escape"),
        ("b\t2\\", "is no escape"),
        (&long_key, "limit of 1024 bytes"),
    ] {
        for target in ["store old", "store new", "elsewhere new"] {
            let ran = run(
                &pond.scratch,
                &format!("kv load {target} input --format escaped"),
                format!("a\t1\r\n\r\n{line}\r\n"),
            );
            ran.fails(&["line 3", cause]);
        }
    }
    run(&pond.scratch, "kv load store new missing.tsv", "").fails(&["missing.tsv"]);
    assert_eq!(
        (pond.check(&map).keys, pond.store.relations().unwrap().len()),
        (0, 1)
    );
    assert!(!pond.scratch.path().join("elsewhere").exists());
}

#[test]
fn loads_that_race_to_make_one_map_all_arrive() {
    let pond = Pond::new();
    let start = |part: usize| {
        let file = pond.scratch.path().join(part.to_string());
        let lines: String = (0..2000).map(|n| format!("{n}.{part}\tvalue\n")).collect();
        fs::write(&file, lines).unwrap();
        pond.scratch
            .run(MILLPOND, "kv load store map")
            .arg(file)
            .spawn()
    };
    for load in [0, 1, 2, 3].map(start) {
        load.ends(0, &[]);
    }
    assert_eq!(pond.check(&pond.map("map")).keys, 8000);
}

#[test]
fn any_bytes_survive_scan_and_load_and_none_reaches_the_terminal() {
    let pond = Pond::new();
    for first in ["", " ", "\u{feff}"] {
        let map = pond.map("from");
        map.put(&pond.backend, first, "").unwrap();
        for byte in 0..=255 {
            map.put(&pond.backend, [0xf0, byte], noise(byte.into(), byte.into()))
                .unwrap();
        }
        map.put(&pond.backend, [0xff], "\u{1b}[2J\u{9b}\u{202e}\\n\r\n")
            .unwrap();
        let text = run(&pond.scratch, "kv scan store from", "").text();
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\t' && c != '\n' || c == '\u{202e}')
        );
        run(&pond.scratch, "kv load store to - --format escaped", text).prints("");
        assert!(pairs(pond.map("to").iter(&pond.backend)) == pairs(map.iter(&pond.backend)));
        for relation in pond.store.relations().unwrap() {
            pond.store.drop_relation(&relation).unwrap();
        }
    }
}

#[test]
fn verify_checks_the_trees() {
    let pond = Pond::new();
    let map = pond.load("users", (0..1000).map(|n| (key(n, 8), [0; 100])));
    pond.store.create_relation("no map").unwrap();
    run(&pond.scratch, "verify store", "").succeeds();
    overwrite(&pond, &map, ROOT + 3, 0, b"?");
    overwrite(&pond, &map, ROOT + 5, 0, b"?");
    let report = run(&pond.scratch, "verify store", "").ends(1, &[]);
    assert!(
        ["\"users\"", "block 4", "block 6"]
            .iter()
            .all(|part| report.contains(part)),
        "{report}"
    );
    run(&pond.scratch, &format!("kv get store users {:08}", 150), "").fails(&["damaged"]);
}

#[test]
fn maps_are_listed_compacted_cleared_and_kept_from_raw_commands() {
    let pond = Pond::new();
    let millpond = |line: &str| run(&pond.scratch, line, "bytes");
    let map = pond.load("users", (0..6400).map(|n| (key(n, 16), [0; 100])));
    pond.map("empty");
    millpond("page write store raw 0").prints("");
    let listed = serde_json::json!({ "maps": [{ "name": "empty" }, { "name": "users" }] });
    assert_eq!(millpond("kv list store").json(), listed);

    millpond("truncate store users 0").fails(&["\"users\" is a key-value map", "compact"]);
    millpond("page write store users 5").fails(&["\"users\" is a key-value map"]);
    millpond("extend store users 300").prints("");
    map.put(&pond.store, "large", noise(1, 50_000)).unwrap();
    assert_eq!(map.delete_range(&pond.store, key(640, 16)..).unwrap(), 5761);

    let sizes = millpond("kv compact store users").json();
    assert_eq!(
        (&sizes["pages_before"], &sizes["pages"]),
        (&300.into(), &12.into())
    );
    assert_eq!(pond.check(&map).keys, 640);
    millpond("kv clear store users").prints("");
    assert_eq!(pond.check(&map).keys, 0);
    millpond("kv clear store raw").fails(&["not a key-value map"]);
    millpond("kv compact store missing").fails(&["\"missing\""]);
}

#[test]
fn a_killed_load_leaves_all_of_its_file_or_none() {
    let pond = Pond::with_pool(2 << 20);
    let map = pond.load("map", [("old", "1")]);
    let lines: String = (0..100_000)
        .map(|n| format!("{n:08}\t{n:0100}\n"))
        .collect();
    fs::write(pond.scratch.path().join("input"), lines).unwrap();
    let load = || pond.scratch.run(MILLPOND, "kv load store map input");
    let evictions = || crate::common::pond::io_total(&pond.store, |io| io.evictions);
    let before = evictions();
    let mut first = load().spawn();
    wait_until("the load is under way", || evictions() > before + 50);
    first.signal(Signal::SIGKILL);
    first.wait();
    assert!([1, 100_001].contains(&pond.check(&map).keys));
    load().prints("");
    assert_eq!(pond.check(&map).keys, 100_001);
}
