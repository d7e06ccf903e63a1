//! The formats of `kv load` and `kv scan`, and moving in from other stores.

use std::fs;

use crate::common::can_run;
use crate::common::program::{MILLPOND, Run, assert_harmless};
use crate::{Pairs, Pond, noise, pairs};

const DUMP: &str = "VERSION=3\nformat=print\ntype=btree\nHEADER=END\n";

impl Pond {
    fn kv(&self, words: &str) -> Run {
        self.scratch.run(MILLPOND, "kv").words(words)
    }

    /// The entries of the map `m`, which is then dropped.
    #[track_caller]
    fn take(&self) -> Pairs {
        let map = self.map("m");
        let entries = pairs(map.iter(&self.backend));
        self.store
            .drop_relation(&self.store.relation("m").unwrap())
            .unwrap();
        entries
    }

    #[track_caller]
    fn loads(&self, flags: &str, file: impl AsRef<[u8]>, expected: &[(&str, &str)]) {
        self.kv("load store m -")
            .words(flags)
            .input(&file)
            .prints("");
        assert_eq!(
            self.take(),
            owned(expected),
            "{}",
            file.as_ref().escape_ascii()
        );
    }

    #[track_caller]
    fn refuses(&self, flags: &str, file: impl AsRef<[u8]>, phrases: &[&str]) {
        self.kv("load store m -")
            .words(flags)
            .input(file)
            .fails(phrases);
        assert!(self.store.relations().unwrap().is_empty());
    }
}

fn owned(entries: &[(&str, &str)]) -> Pairs {
    entries
        .iter()
        .map(|&(key, value)| (key.into(), value.into()))
        .collect()
}

/// Every byte, an empty value and a large one.
fn binary() -> Pairs {
    let mut entries: Pairs = (0..=255)
        .map(|byte| (vec![byte], noise(byte.into(), byte.into())))
        .collect();
    entries.push((vec![255; 500], noise(1, 100_000)));
    entries
}

#[test]
fn a_backslash_is_ambiguous_until_a_format_is_named() {
    let (pond, file) = (Pond::new(), "a\t1\npath\tC:\\new\\temp\n");
    pond.refuses("", file, &["line 2", "--format escaped", "--format tsv"]);
    pond.loads(
        "--format tsv",
        file,
        &[("a", "1"), ("path", r"C:\new\temp")],
    );
    pond.loads(
        "--format escaped",
        file,
        &[("a", "1"), ("path", "C:\new\temp")],
    );

    let file = "\"a\"\t\"say \"\"hi\"\"\"\n";
    pond.refuses("", file, &["line 1", "--delimiter tab", "--format tsv"]);
    pond.loads("--format csv --delimiter tab", file, &[("a", "say \"hi\"")]);
    pond.loads("--format tsv", file, &[("\"a\"", "\"say \"\"hi\"\"\"")]);
    pond.loads("", "a\t\"json\"\n", &[("a", "\"json\"")]);
}

#[test]
fn csv_is_read_as_spreadsheets_save_it() {
    let pond = Pond::new();
    let expected = [("a", "1,5"), ("b;c", "zwölf \"x\"\nline")];
    let commas = "a,\"1,5\"\nb;c,\"zwölf \"\"x\"\"\nline\"\n";
    let semicolons = "a;1,5\r\n\"b;c\";\"zwölf \"\"x\"\"\nline\"\r\n";
    for (flags, file) in [
        ("", commas.into()),
        ("", commas.trim_end().into()),
        ("", commas.replace("5\"\n", "5\",,\r")),
        ("", commas.replace(",\"", ", \"")),
        ("", format!("\u{feff}\n,\n{commas},,\n \n")),
        ("", semicolons.into()),
        ("", format!("sep=;\r\n;\r\n{semicolons}")),
        ("--header", format!("\u{feff}name,\"price, net\"\n{commas}")),
        (
            "--header",
            format!("Stock;\r\n;\r\nKey;Value\r\n{semicolons}"),
        ),
    ] {
        pond.loads(&format!("--format csv {flags}"), &file, &expected);
        let utf16 = "\u{feff}".encode_utf16().chain(file.encode_utf16());
        let utf16: Vec<u8> = utf16.flat_map(u16::to_le_bytes).collect();
        pond.loads(&format!("--format csv {flags}"), utf16, &expected);
    }
    pond.loads("--format csv --header", "value,key\n1,a\n", &[("a", "1")]);
    pond.loads(
        "--format csv",
        "a,\"x\r\n\r\ny\"\r\nb,5\" pipe",
        &[("a", "x\r\n\r\ny"), ("b", "5\" pipe")],
    );
    pond.loads("--format csv --delimiter ;", "a;1,5\n", &[("a", "1,5")]);
    let forgotten = pond.kv("load store m - --format csv").input("key,value\n");
    forgotten.ends(0, &["warning", "--header"]);
}

#[test]
fn json_values_of_any_type_keep_their_text() {
    let file = "\u{feff}{\"value\": 1.10, \"key\": 12345678901234567890123}\r\n\r\n\
                {\"key\": \"\\u00e9\", \"value\": {\"a\": [null]}}\n\
                {\"key_hex\": \"4B\", \"value_hex\": \"\"}";
    let expected = [
        ("12345678901234567890123", "1.10"),
        ("K", ""),
        ("é", "{\"a\": [null]}"),
    ];
    Pond::new().loads("--format jsonl", file, &expected);
}

#[test]
fn what_cannot_be_read_is_named_and_nothing_is_loaded() {
    let pond = Pond::new();
    let long_key = format!("a,1\n{},2", "k".repeat(1025));
    for (flags, file, phrases) in [
        ("csv", &b"a,1\nb,\"2\nc,3\n"[..], ["line 2", "not closed"]),
        ("csv", b"a,1\nb,\"2\"x\n", ["line 2", "closing quote"]),
        ("csv", b"a,1\nb,2,3\n", ["line 2", "more than two cells"]),
        ("csv", b"a;1\nb\n", ["line 2", "one cell"]),
        ("csv", b"a,1\nb,zw\xf6lf\n", ["line 2", "UTF-8"]),
        ("csv", b"a;1,5\nb;2,5\n", ["ambiguous", "--delimiter"]),
        ("csv", long_key.as_bytes(), ["line 2", "limit of 1024"]),
        (
            "csv",
            b"a, 1\nb, 2\n",
            ["follows a space", "--delimiter ','"],
        ),
        ("csv", b"Stock,\n,\na,1\n", ["line 1", "title"]),
        ("tsv", b"Stock\t\n\t\na\t1\n", ["line 1", "title"]),
        (
            "tsv --header",
            b"\"k\"\t\"v\"\n",
            ["line 1", "--delimiter tab"],
        ),
        ("csv --header", b"Stock,\na,1\n", ["line 1", "title"]),
        ("tsv", b"a\t1\t2\n", ["line 1", "more than one tab"]),
        ("tsv --delimiter ;", b"", ["--delimiter", "csv"]),
        ("jsonl", br#"{"key":"a"}"#, ["line 1", "value is missing"]),
        (
            "jsonl",
            br#"{"key":"a","value":1,"ttl":2}"#,
            ["line 1", "ttl"],
        ),
        ("jsonl", br#"{"key":"a","value":"#, ["line 1", "column 19"]),
        (
            "jsonl",
            br#"["a","b",null,null]"#,
            ["line 1", "no JSON object"],
        ),
        ("jsonl --header", b"", ["--header", "leave out"]),
        ("dump", b"", ["DATA=END", "cut short"]),
    ] {
        pond.refuses(&format!("--format {flags}"), file, &phrases);
    }
    for (data, phrases) in [
        (" a\n 1\n", ["DATA=END", "cut short"]),
        (" a\nDATA=END\n", ["line 6", "no value"]),
        (" a\n 1\n a\n 2\nDATA=END\n", ["line 7", "several values"]),
        (" a\n C:\\new\nDATA=END\n", ["line 6", "without -p"]),
        ("DATA=END\nVERSION=3\n", ["line 6", "-s NAME"]),
    ] {
        pond.refuses("--format dump", format!("{DUMP}{data}"), &phrases);
    }
}

#[test]
fn a_file_of_another_format_is_named() {
    let pond = Pond::new();
    let dump = format!("{DUMP} a\n 1\nDATA=END\n");
    for (own, file, advice) in [
        ("tsv", "a\t1,5\n", "--format tsv"),
        ("csv", "a,1\n", "--format csv"),
        ("csv", "a;1\n", "--format csv"),
        (
            "jsonl",
            "{\"key\": \"a\", \"value\": \"1\"}\n",
            "--format jsonl",
        ),
        ("dump", &dump, "--format dump"),
        ("", "[{\"key\":\"a\",\"value\":\"1\"}]\n", "JSON array"),
        ("", "a|1\n", "sqlite3's list mode"),
        ("", "PRAGMA foreign_keys=OFF;\nCOMMIT;\n", "like SQL"),
        ("", "PK\x03\x04", "workbook"),
    ] {
        for format in ["tsv", "csv", "jsonl", "dump"] {
            if format != own {
                pond.refuses(&format!("--format {format}"), file, &[advice]);
            }
        }
        if own != "tsv" {
            pond.refuses("", file, &[advice]);
            pond.refuses("--header", file, &[advice]);
        }
    }
}

#[test]
fn scan_prints_each_format() {
    let pond = Pond::new();
    let map = pond.load("m", [("a", r"C:\new"), ("b", "x, \"y\"")]);
    for (flags, text) in [
        ("tsv", "a\tC:\\new\nb\tx, \"y\"\n"),
        ("csv --header", "key,value\na,C:\\new\nb,\"x, \"\"y\"\"\"\n"),
        (
            "jsonl --limit 1",
            "{\"key\":\"a\",\"value\":\"C:\\\\new\"}\n",
        ),
        (
            "dump --limit 1",
            "VERSION=3\nformat=bytevalue\ntype=btree\nHEADER=END\n 61\n 433a5c6e6577\nDATA=END\n",
        ),
    ] {
        pond.kv("scan store m --format").words(flags).prints(text);
    }
    map.put(&pond.backend, "0", b"\xff").unwrap();
    for format in ["tsv", "csv"] {
        pond.kv("scan store m --format")
            .arg(format)
            .fails(&["cannot hold", "\"0\""]);
    }
}

#[test]
fn any_bytes_survive_jsonl_and_dump() {
    let pond = Pond::new();
    pond.load("from", binary());
    for format in ["jsonl", "dump"] {
        let text = pond.kv("scan store from --format").arg(format).text();
        assert_harmless(&text);
        pond.kv("load store m - --format")
            .arg(format)
            .input(text)
            .prints("");
        assert!(pond.take() == binary(), "{format}");
    }
}

#[test]
fn no_format_drives_a_terminal() {
    if !can_run(&["script", "--version"]) {
        return;
    }
    let pond = Pond::new();
    pond.load("m", [("a", "\u{1b}[2J\u{202e}")]);
    for format in ["escaped", "tsv", "csv", "jsonl"] {
        let script =
            format!("script -qec '\"$MILLPOND\" kv scan store m --format {format}' /dev/null");
        let shown = pond.scratch.shell(&script).succeeds();
        assert!(shown.contains("[2J"), "{shown}");
        assert_harmless(&shown.replace(['\r', '\t'], ""));
    }
}

/// Sends a map through another store's loader and dumper, and returns what comes back.
fn through(pond: &Pond, entries: &Pairs, load: &str, dump: &str) -> Pairs {
    pond.load("m", entries.iter().cloned());
    let export = format!("rm -f other*; millpond kv scan store m --format dump | {load} other");
    pond.scratch.shell(&export).succeeds();
    pond.take();
    let import = format!("{dump} other | millpond kv load store m - --format dump");
    pond.scratch.shell(&import).prints("");
    pond.take()
}

#[test]
fn maps_move_to_and_from_lmdb() {
    if !can_run(&["mdb_dump", "-V"]) {
        return;
    }
    let (pond, mut entries) = (Pond::new(), binary());
    assert!(through(&pond, &entries, "mdb_load -n", "mdb_dump -n") == entries);
    // With -p, LMDB 0.9.24 does not escape backslashes.
    (entries.iter_mut()).for_each(|(_, value)| value.retain(|&byte| byte != b'\\'));
    entries.remove(b'\\'.into());
    assert!(through(&pond, &entries, "mdb_load -n", "mdb_dump -np") == entries);
    pond.kv("load store m other").fails(&["LMDB", "mdb_dump"]);
}

#[test]
fn maps_move_to_and_from_berkeley_db() {
    if !can_run(&["db_dump", "-V"]) {
        return;
    }
    let (pond, entries) = (Pond::new(), binary());
    for (load, dump) in [
        ("db_load", "db_dump"),
        ("sed s/btree/hash/ | db_load", "db_dump -p"),
    ] {
        assert!(through(&pond, &entries, load, dump) == entries, "{dump}");
        pond.kv("load store m other")
            .fails(&["Berkeley DB", "db_dump"]);
    }
    let shell = |script: &str| pond.scratch.shell(script);
    shell("printf 'x\\ny\\n' | db_load -T -t recno numbered").prints("");
    pond.refuses(
        "--format dump",
        shell("db_dump numbered").ok(),
        &["db_dump -k"],
    );
    pond.loads(
        "--format dump",
        shell("db_dump -k numbered").ok(),
        &[("1", "x"), ("2", "y")],
    );
}

#[test]
fn maps_move_to_and_from_sqlite() {
    if !can_run(&["sqlite3", "-version"]) {
        return;
    }
    let pond = Pond::new();
    let sqlite =
        |flags: &str, sql: &str| pond.scratch.run("sqlite3", flags).arg("db").arg(sql).ok();
    let entries = [
        ("", ""),
        ("a;b", " 1,5 "),
        ("path", r"C:\new"),
        ("é", "\"x\"\r\ny"),
    ];
    pond.load("m", entries);
    let csv = pond.kv("scan store m --format csv --header").ok();
    fs::write(pond.scratch.path().join("m.csv"), csv).unwrap();
    pond.take();
    sqlite("", ".import --csv m.csv t");
    pond.loads(
        "--format csv --header",
        sqlite("-csv -header", "SELECT * FROM t"),
        &entries,
    );
    let hex = "SELECT json_object('key_hex', hex(key), 'value_hex', hex(value)) FROM t";
    pond.loads("--format jsonl", sqlite("", hex), &entries);
    pond.kv("load store m db").fails(&["SQLite", "-csv"]);
}
