//! Sizes and times as people write them.

use std::time::Duration;

use crate::{Error, ErrorKind, Result};

pub(super) fn bad_setting(message: String) -> Error {
    Error::new(ErrorKind::BadSetting, message)
}

type Units = [(&'static str, u64)];

const SECOND: u64 = 1_000_000_000;
const SIZES: &Units = &[
    ("t", 1 << 40),
    ("g", 1 << 30),
    ("m", 1 << 20),
    ("k", 1 << 10),
    ("", 1),
];
const TIMES: &Units = &[
    ("h", 3600 * SECOND),
    ("min", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1000),
    ("ns", 1),
];

/// Reads a size in bytes. `K`, `M`, `G` and `T` are binary, in any case, with or without `B` or `iB`.
///
/// ```
/// assert_eq!(millpond::parse_size("128MB")?, 128 << 20);
/// assert_eq!(millpond::parse_size("1.5k")?, 1536);
/// # Ok::<(), millpond::Error>(())
/// ```
pub fn parse_size(text: &str) -> Result<u64> {
    let (number, unit) = split(text);
    let prefix = unit.strip_suffix("ib").filter(|prefix| !prefix.is_empty());
    let prefix = prefix.or(unit.strip_suffix('b')).unwrap_or(&unit);
    scale(number, prefix, SIZES)
        .ok_or_else(|| refuse(text, "a size; write a number with K, M or G, as in 128M"))
}

/// Reads a time: a number with `ns`, `us`, `ms`, `s`, `min` or `h`. Zero needs no unit.
///
/// ```
/// assert_eq!(millpond::parse_duration("250us")?.as_micros(), 250);
/// # Ok::<(), millpond::Error>(())
/// ```
pub fn parse_duration(text: &str) -> Result<Duration> {
    let (number, unit) = split(text);
    let nanos = match unit.as_str() {
        "" => scale(number, "s", TIMES).filter(|&nanos| nanos == 0),
        "µs" | "μs" => scale(number, "us", TIMES),
        unit => scale(number, unit, TIMES),
    };
    nanos.map(Duration::from_nanos).ok_or_else(|| {
        refuse(
            text,
            "a time; write a number with us, ms, s or min, as in 250ms",
        )
    })
}

fn split(text: &str) -> (&str, String) {
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    (
        &text[..text.len() - unit.len()],
        unit.trim_start().to_ascii_lowercase(),
    )
}

/// A decimal number of some unit, rounded down. Floats would lose the last digits of large ones.
fn scale(number: &str, unit: &str, units: &Units) -> Option<u64> {
    let &(_, factor) = units.iter().find(|(name, _)| *name == unit)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(factor.into())? / divisor)
        .try_into()
        .ok()
}

fn refuse(text: &str, wanted: &str) -> Error {
    Error::new(
        ErrorKind::BadSetting,
        format!("{} is not {wanted}", quoted(text)),
    )
}

/// A user's text for a message, cut short if it is long.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("\"{}...\"", &text[..end]),
        None => format!("\"{text}\""),
    }
}

fn show(amount: u64, units: &Units) -> String {
    match units
        .iter()
        .find(|(_, factor)| amount.is_multiple_of(*factor))
    {
        Some((unit, factor)) if amount != 0 => format!("{}{unit}", amount / factor),
        _ => amount.to_string(),
    }
}

pub(crate) fn show_size(bytes: u64) -> String {
    show(bytes, SIZES).to_uppercase()
}

pub(super) fn show_duration(nanos: u64) -> String {
    show(nanos, TIMES)
}
