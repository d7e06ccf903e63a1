//! Reading `millpond.toml`.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::{Key, Overrides, bad_setting};
use crate::{Error, Result};

const NAME: &str = "millpond.toml";
const BYTES_MAX: u64 = 1 << 20;

/// What the settings file in `dir` asks for. A missing file asks for nothing.
pub(super) fn read(dir: &Path) -> Result<Overrides> {
    let path = dir.join(NAME);
    let bytes = match read_bounded(&path) {
        Ok(bytes) => bytes,
        Err(cause)
            if matches!(
                cause.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            return Ok(Overrides::default());
        }
        Err(cause) => {
            return Err(Error::io(format_args!("read {}", path.display()), cause).with_path(path));
        }
    };
    if bytes.len() as u64 > BYTES_MAX {
        let message = format!(
            "{} is over 1M, too large for settings; shorten it",
            path.display()
        );
        return Err(bad_setting(message).with_path(path));
    }
    let text = decode(&bytes);
    parse(&text).map_err(|(place, problem)| {
        let line = 1 + text
            .bytes()
            .take(place.start)
            .filter(|&byte| byte == b'\n')
            .count();
        bad_setting(format!("{}, line {line}: {problem}", path.display())).with_path(path)
    })
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    // Without `O_NONBLOCK`, a FIFO of this name would hang the open.
    let file = std::fs::File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    let mut bytes = Vec::new();
    file.take(BYTES_MAX + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The text, however an editor saved it. Only comments have a use for anything but ASCII.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Where in the text something is wrong, and what.
type Problem = (Range<usize>, String);

fn parse(text: &str) -> std::result::Result<Overrides, Problem> {
    let table = DeTable::parse(text).map_err(|error| {
        let advice = "write each setting once, as in pool_size = \"128M\"";
        (
            error.span().unwrap_or_default(),
            format!("{}; {advice}", error.message()),
        )
    })?;
    let mut entries = Vec::new();
    gather(table.get_ref(), "", &mut entries);
    entries.sort_by_key(|entry| entry.place.start);
    let mut overrides = Overrides::default();
    for entry in entries {
        entry
            .add_to(&mut overrides)
            .map_err(|error| (entry.place, error.to_string()))?;
    }
    Ok(overrides)
}

/// One `key = value`, with the headings above it in its name.
struct Entry {
    place: Range<usize>,
    name: String,
    value: String,
}

impl Entry {
    fn add_to(&self, overrides: &mut Overrides) -> Result<()> {
        // A line added at the end of the file falls under its last heading.
        if let Some((_, last)) = self.name.rsplit_once('.')
            && let Ok(key) = Key::named(last)
        {
            return Err(bad_setting(format!(
                "{} belongs under no heading; move it above the first one",
                key.name()
            )));
        }
        // TOML refuses a repeated key, but not one that differs in letter case.
        let key = Key::named(self.name.trim())?;
        if overrides.0.iter().any(|&(earlier, _)| earlier == key) {
            return Err(bad_setting(format!(
                "{} is set twice; remove one",
                key.name()
            )));
        }
        overrides.put(key, key.parse(&self.value)?);
        Ok(())
    }
}

fn gather(table: &DeTable<'_>, prefix: &str, into: &mut Vec<Entry>) {
    for (key, value) in table {
        let name = format!("{prefix}{}", key.get_ref());
        let value = match value.get_ref() {
            DeValue::Table(inner) => {
                gather(inner, &format!("{name}."), into);
                continue;
            }
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string()),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(switch) => switch.to_string(),
            other => format!("<{}>", other.type_str()),
        };
        into.push(Entry {
            place: key.span(),
            name,
            value,
        });
    }
}
