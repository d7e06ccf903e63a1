//! Seeded fuzzing of the readers. `MILLPOND_FORMAT_CASES` makes the runs longer.

use std::io::Cursor;

use clap::ValueEnum;
use fastrand::Rng;

use super::{Entries, Entry, Reading, TextFormat, Writer, Writing};

/// What means something to one reader or another.
#[rustfmt::skip]
const TEXT: &[&str] = &[
    "a", "b7", "é", "🌊", " ", "\t", "\n", "\r", "\r\n", ",", ";", "|", "\"", "\"\"", "\\", "\\n", "\\x4",
    "\\5c", "{", "}", "[", ":", "\u{feff}", "\u{1b}", "\u{2028}", "sep=", "null", "PRAGMA ", "VERSION=3",
    "DATA=END", "\\ud800",
];
const BINARY: &[&[u8]] = &[b"\0", b"\xff", b"\xff\xfe", b"\xc3"];

fn cases() -> impl Iterator<Item = (u64, TextFormat, Rng)> {
    let count = std::env::var("MILLPOND_FORMAT_CASES").map_or(2000, |text| text.parse().unwrap());
    (0..count).flat_map(|seed| {
        let formats = TextFormat::value_variants().iter();
        formats.map(move |&format| (seed, format, Rng::with_seed(seed)))
    })
}

fn piece(rng: &mut Rng) -> &'static [u8] {
    match rng.u8(..40) {
        0 => rng.choice(BINARY).unwrap(),
        _ => rng.choice(TEXT).unwrap().as_bytes(),
    }
}

/// Some random entries that the format can hold, and their text.
fn sample(rng: &mut Rng, format: TextFormat) -> (Vec<Entry>, Vec<u8>) {
    let (mut entries, mut text) = (Vec::<Entry>::new(), Vec::new());
    let header = false;
    let mut writer = Writer::new(&mut text, Writing { format, header }, false).unwrap();
    for _ in 0..rng.usize(..6) {
        let [key, value]: [Vec<u8>; 2] = [(); 2].map(|()| {
            (0..rng.usize(..4))
                .flat_map(|_| piece(rng))
                .copied()
                .collect()
        });
        if entries.iter().any(|entry| entry.key == key) {
            continue;
        }
        match writer.write(&key, &value) {
            Ok(()) => entries.push(Entry { key, value }),
            Err(_) => assert!(matches!(format, TextFormat::Tsv | TextFormat::Csv)),
        }
    }
    writer.finish().unwrap();
    (entries, text)
}

fn read(text: &[u8], reading: Reading) -> anyhow::Result<Vec<Entry>> {
    Entries::new(Box::new(Cursor::new(text.to_vec())), reading)?.collect()
}

fn reading(format: TextFormat) -> Reading {
    Reading {
        format: Some(format),
        ..Reading::default()
    }
}

fn mutate(rng: &mut Rng, text: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=text.len());
        let end = text.len().min(start + rng.usize(..3));
        let insert = if rng.bool() { piece(rng) } else { b"" };
        text.splice(start..end, insert.iter().copied());
    }
}

#[test]
fn what_is_written_is_read_back() {
    for (seed, format, mut rng) in cases() {
        let (entries, text) = sample(&mut rng, format);
        let case = format!("seed {seed}, {format:?}: {}", text.escape_ascii());
        assert_eq!(
            read(&text, reading(format)).expect(&case),
            entries,
            "{case}"
        );
    }
}

#[test]
fn damaged_text_is_read_or_refused_with_a_remedy() {
    let (mut accepted, mut refused) = (0, 0);
    for (seed, format, mut rng) in cases() {
        let (_, mut text) = sample(&mut rng, format);
        mutate(&mut rng, &mut text);
        let other = rng.choice(TextFormat::value_variants()).copied();
        for format in [Some(format), other, None] {
            let header = rng.u8(..4) == 0;
            match read(
                &text,
                Reading {
                    format,
                    header,
                    delimiter: None,
                },
            ) {
                Ok(_) => accepted += 1,
                Err(error) => {
                    let message = format!("{error:#}");
                    assert!(message.contains("; "), "seed {seed}: {message}");
                    refused += 1;
                }
            }
        }
    }
    assert!(accepted > refused / 20 && refused > accepted / 20);
}

#[test]
fn a_dump_that_is_cut_short_is_refused() {
    for (seed, format, mut rng) in cases().filter(|case| case.1 == TextFormat::Dump) {
        let (_, text) = sample(&mut rng, format);
        let cut = &text[..rng.usize(..text.len() - 1)];
        assert!(read(cut, reading(format)).is_err(), "seed {seed}");
    }
}

#[test]
fn the_csv_crate_agrees_on_whatever_is_accepted() {
    let mut compared = 0;
    for (seed, format, mut rng) in cases().filter(|case| case.1 == TextFormat::Csv) {
        let (_, mut text) = sample(&mut rng, format);
        mutate(&mut rng, &mut text);
        // Here we differ on purpose: spaces around quotes, and marks that the crate does not know.
        let differs = [" \"", "\" ", "\u{feff}", "sep="].map(str::as_bytes);
        let has = |part: &[u8]| memchr::memmem::find(&text, part).is_some();
        if differs.into_iter().any(has) || str::from_utf8(&text).is_err() {
            continue;
        }
        let delimiter = Some(b',');
        let Ok(mut ours) = read(
            &text,
            Reading {
                delimiter,
                ..reading(format)
            },
        ) else {
            continue;
        };
        let mut theirs = ::csv::ReaderBuilder::new();
        let theirs = theirs
            .has_headers(false)
            .flexible(true)
            .from_reader(&text[..]);
        let cell = |row: &::csv::ByteRecord, column| row.get(column).unwrap_or_default().to_vec();
        let mut theirs: Vec<_> = (theirs.into_byte_records().map(Result::unwrap))
            .map(|row| Entry {
                key: cell(&row, 0),
                value: cell(&row, 1),
            })
            .collect();
        for entries in [&mut ours, &mut theirs] {
            entries.retain(|entry| !(super::is_blank(&entry.key) && super::is_blank(&entry.value)));
        }
        assert_eq!(ours, theirs, "seed {seed}: {}", text.escape_ascii());
        compared += 1;
    }
    assert!(compared > 100, "{compared}");
}
