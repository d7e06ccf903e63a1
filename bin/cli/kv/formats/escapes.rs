//! Bytes as text. Any bytes survive the way out and back, and none can drive a terminal.

use anyhow::bail;
use millpond::__private::is_unprintable;

/// Appends an entry in the format `escaped`.
pub fn write(key: &[u8], value: &[u8], line: &mut Vec<u8>) {
    escape(key, line);
    line.push(b'\t');
    if key.iter().chain(value).all(|&byte| byte == b' ') {
        // This escape stands for nothing. Without it the line would be skipped as blank.
        line.extend_from_slice(br"\&");
    }
    escape(value, line);
    line.push(b'\n');
}

pub fn escaped(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    escape(bytes, &mut text);
    text
}

fn escape(bytes: &[u8], text: &mut Vec<u8>) {
    let plain = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b'\\';
    if bytes.iter().fold(true, |all, &byte| all & plain(byte)) {
        return text.extend_from_slice(bytes);
    }
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let mut buffer = [0; 4];
            let encoded = character.encode_utf8(&mut buffer).as_bytes();
            // `kv load` would drop a byte-order mark at the start of a line.
            if matches!(character, '\\' | '\u{feff}') || is_unprintable(character) {
                text.extend(encoded.escape_ascii());
            } else {
                text.extend_from_slice(encoded);
            }
        }
        text.extend(chunk.invalid().escape_ascii());
    }
}

pub fn unescape(mut text: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    while let Some(backslash) = memchr::memchr(b'\\', text) {
        bytes.extend_from_slice(&text[..backslash]);
        let (byte, rest) = match &text[backslash + 1..] {
            [b'\\', rest @ ..] => (Some(b'\\'), rest),
            [b't', rest @ ..] => (Some(b'\t'), rest),
            [b'n', rest @ ..] => (Some(b'\n'), rest),
            [b'r', rest @ ..] => (Some(b'\r'), rest),
            [b'0', rest @ ..] => (Some(0), rest),
            [b'&', rest @ ..] => (None, rest),
            [b'x', high, low, rest @ ..] if let Some(byte) = hex_byte(*high, *low) => {
                (Some(byte), rest)
            }
            unknown => bail!(
                r"\{} is no escape; use \t, \n, \r, \0 or \xHH, and \\ for a backslash",
                unknown[..unknown.len().min(1)].escape_ascii()
            ),
        };
        bytes.extend(byte);
        text = rest;
    }
    bytes.extend_from_slice(text);
    Ok(bytes)
}

pub fn hex_byte(high: u8, low: u8) -> Option<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    Some((digit(high)? * 16 + digit(low)?) as u8)
}

pub fn from_hex(text: &[u8]) -> Option<Vec<u8>> {
    let (pairs, []) = text.as_chunks() else {
        return None;
    };
    pairs
        .iter()
        .map(|&[high, low]| hex_byte(high, low))
        .collect()
}

pub fn to_hex(bytes: &[u8], text: &mut Vec<u8>) {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    text.extend(digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]));
}
