//! One JSON object on each line. Bytes that are no text go as hexadecimal, under another name.

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::value::RawValue;

use super::escapes::{from_hex, to_hex};
use super::read::{Parser, on_line};
use super::table::check_text;
use super::{Entry, is_blank};
use crate::common::lines::Lines;
use crate::common::output::harmless_json;

const SHAPE: &str = r#"write each entry on a line of its own, as {"key": ..., "value": ...}"#;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Object<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    key_hex: Option<String>,
    value_hex: Option<String>,
}

pub struct Objects;

impl Parser for Objects {
    fn next(&mut self, lines: &mut Lines) -> anyhow::Result<Option<(u64, Entry)>> {
        while let Some(line) = lines.next_line()? {
            if !is_blank(line.bytes) {
                let entry = parse(line.bytes).with_context(|| on_line(line.number))?;
                return Ok(Some((line.number, entry)));
            }
        }
        Ok(None)
    }
}

fn parse(line: &[u8]) -> anyhow::Result<Entry> {
    check_text(line)?;
    // serde would also take an array for the object's fields.
    ensure!(
        line.trim_ascii_start().starts_with(b"{"),
        "it is no JSON object; {SHAPE}"
    );
    let object: Object<'_> = serde_json::from_slice(line).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column", " at column");
        anyhow!("{cause:.200}; {SHAPE}")
    })?;
    Ok(Entry {
        key: field("key", object.key, object.key_hex)?,
        value: field("value", object.value, object.value_hex)?,
    })
}

fn field(name: &str, json: Option<&RawValue>, hex: Option<String>) -> anyhow::Result<Vec<u8>> {
    match (json.map(RawValue::get), hex) {
        (Some(json), None) if json.starts_with('"') => serde_json::from_str(json)
            .map(String::into_bytes)
            .map_err(|_| anyhow!("its {name} has half a surrogate pair; give bytes that are no text as {name}_hex")),
        // As it is written, so that a number keeps all its digits.
        (Some(json), None) => Ok(json.into()),
        (None, Some(hex)) => from_hex(hex.as_bytes()).with_context(|| format!("its {name}_hex cannot be read; write two hexadecimal digits for each byte")),
        (None, None) => bail!(r#"its {name} is missing or null; write "" for an empty one"#),
        (Some(_), Some(_)) => bail!("it has both {name} and {name}_hex; keep one"),
    }
}

pub fn write(key: &[u8], value: &[u8], line: &mut Vec<u8>) {
    for (start, bytes) in [("{\"key", key), (",\"value", value)] {
        line.extend_from_slice(start.as_bytes());
        if let Ok(text) = str::from_utf8(bytes) {
            line.extend_from_slice(b"\":");
            line.extend_from_slice(harmless_json(&text.into()).as_bytes());
        } else {
            line.extend_from_slice(b"_hex\":\"");
            to_hex(bytes, line);
            line.push(b'"');
        }
    }
    line.extend_from_slice(b"}\n");
}
