use std::fs;

use shmem_layout::{Geometry, Segment};
use tempfile::TempDir;

use super::*;
use crate::ErrorKind;
use crate::RingKind;
use crate::sys::shm::Plan;

fn dir_with(text: impl AsRef<[u8]>) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("millpond.toml"), text).unwrap();
    dir
}

fn from_file(text: impl AsRef<[u8]>) -> Result<Settings> {
    Settings::resolve(Some(dir_with(text).path()), &Overrides::default())
}

fn overrides(pairs: &[(&str, &str)]) -> Overrides {
    let mut overrides = Overrides::default();
    for (key, value) in pairs {
        overrides.set(key, value).unwrap();
    }
    overrides
}

fn apply_live(head: &Head, overrides: &Overrides) -> Result<()> {
    LiveChanges::of(overrides)?.apply(head, |_| Err(bad_setting("no resize".into())))
}

fn reload(head: &Head, dir: Option<&Directory>) -> Result<()> {
    LiveChanges::of_reload(head, dir)?.apply(head, |_| Ok(()))
}

fn started_with(overrides: &Overrides) -> Segment {
    let geometry = Geometry {
        max_frames: 1,
        slots: 1,
        relations: 1,
        wal_ring: 4096,
        old_versions: 1,
        locks: 1,
    };
    let segment = crate::sys::shm::private(Plan {
        geometry,
        slots: 1,
        frames: 1,
    })
    .unwrap();
    let settings = Settings::resolve(None, overrides).unwrap();
    settings.install(&settings, overrides, segment.head());
    assert!(settings.is_asked_by(segment.head()));
    segment
}

#[test]
fn sizes_are_binary_in_every_spelling() {
    for text in [
        "2M", "2m", "2MB", "2mib", " 2 MiB ", "2048k", "2097152", "2097152B", "2.0M",
    ] {
        assert_eq!(parse_size(text).unwrap(), 2 << 20, "{text}");
    }
    for text in [
        "",
        "M",
        ".",
        "-1",
        "1.2.3",
        "2iB",
        "2X",
        "1,024",
        "1e3",
        "16777216T",
    ] {
        assert_eq!(
            parse_size(text).unwrap_err().kind(),
            ErrorKind::BadSetting,
            "{text}"
        );
    }
}

#[test]
fn times_need_a_unit_unless_they_are_zero() {
    for (text, micros) in [
        ("0", 0),
        ("7us", 7),
        ("7µs", 7),
        ("1.5MS", 1500),
        ("2 min", 120_000_000),
    ] {
        assert_eq!(parse_duration(text).unwrap().as_micros(), micros, "{text}");
    }
    for text in ["", "5", "5m", "-1s", "99999999999h"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn every_key_has_its_own_place_and_reads_back_what_it_shows() {
    for (index, key) in Key::all().enumerate() {
        assert_eq!(key.index(), index);
        assert_eq!(Key::named(&key.name()).unwrap(), key);
        let default = key.row().default;
        assert_eq!(key.parse(&key.show(default)).unwrap(), default, "{key:?}");
    }
}

#[test]
fn a_refusal_names_what_would_be_right() {
    for (key, value, advice) in [
        ("pool_sise", "1M", "pool_size"),
        ("bgwriter.max_page", "1", "bgwriter.max_pages"),
        ("io", "bufered", "the nearest is buffered"),
        ("pool_size", "8K", "from 512K"),
        ("max_backends", "many", "from 1 to 4000"),
        ("wal_buffer_size", "3M", "a power of two"),
        ("wal_segment_size", "65K", "a multiple of 4K"),
        ("backend.in_flight", "2", "must be 1"),
    ] {
        let error = Overrides::default().set(key, value).unwrap_err();
        assert!(error.to_string().contains(advice), "{error}");
    }
}

#[test]
fn a_file_means_the_same_however_it_is_written_or_saved() {
    let asked = [
        ("pool_size", "1M"),
        ("warm_start", "off"),
        ("vacuum.ring_size", "64K"),
    ];
    let expected = Settings::resolve(None, &overrides(&asked)).unwrap();
    assert_eq!(expected.size(Key::RingSize(RingKind::Vacuum)), 64 << 10);
    let text = "# é\npool_size = '1M'\nwarm_start = 'off'\nvacuum.ring_size = '64K'\n";
    let utf16 = format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        text.trim_end().replace('\n', "\r").into(),
        "pool_size = 1_048_576\nwarm_start = false\n[vacuum]\nring_size = 0x10000".into(),
        utf16,
    ] {
        assert_eq!(from_file(bytes).unwrap(), expected);
    }
}

#[test]
fn a_bad_file_is_refused_by_line() {
    let deep = format!("\n{}a = 1", "a.".repeat(100_000));
    for text in [
        "\npool_size = 128M",
        "\nlinger = 5",
        "\nio = [1]",
        "[vacuum]\nreech = 1",
        "io = 'direct'\nio = 'direct'",
    ] {
        let error = from_file(text).unwrap_err();
        assert!(
            error.to_string().contains("millpond.toml, line 2: "),
            "{error}"
        );
    }
    for text in [deep, "#".repeat(2 << 20)] {
        assert_eq!(from_file(text).unwrap_err().kind(), ErrorKind::BadSetting);
    }
}

#[test]
fn a_live_change_is_all_or_nothing() {
    let segment = started_with(&Overrides::default());
    let before = list(segment.head());
    let mut out_of_range = overrides(&[("linger", "1s")]);
    out_of_range.put(Key::CheckpointSpread, 101);
    for refused in [
        out_of_range,
        overrides(&[("linger", "1s"), ("pool_size", "1M")]),
        overrides(&[("linger", "1s"), ("max_backends", "1")]),
    ] {
        apply_live(segment.head(), &refused).unwrap_err();
        assert_eq!(list(segment.head()), before);
    }

    let policy = Policy {
        reach: 3,
        ..Policy::default_for(Writer::Bgwriter)
    };
    let mut allowed = Overrides::default();
    allowed.put_policy(Writer::Vacuum, policy);
    apply_live(segment.head(), &allowed).unwrap();
    assert_eq!(segment.head().policy(Writer::Vacuum), policy);
}

#[test]
fn a_reload_changes_only_live_settings_that_the_starter_left_open() {
    let segment = started_with(&overrides(&[("read_ahead", "8K")]));
    let head = segment.head();
    apply_live(head, &overrides(&[("checkpoint_spread", "1")])).unwrap();
    let reload = |head: &Head, dir: &Path| {
        reload(
            head,
            Some(&Directory::open(dir, AccessMode::Private).unwrap()),
        )
    };
    reload(head, dir_with("log_size = '2K'\nlinger = 'long'").path()).unwrap_err();
    assert_eq!(head.get(Key::LogSize), 1 << 20);

    reload(
        head,
        dir_with("log_size = '2K'\nread_ahead = 0\nmax_backends = 1").path(),
    )
    .unwrap();
    let keys = [
        Key::LogSize,
        Key::ReadAhead,
        Key::MaxBackends,
        Key::CheckpointSpread,
    ];
    assert_eq!(keys.map(|key| head.get(key)), [2048, 8192, 128, 90]);
}
