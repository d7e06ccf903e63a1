//! The line reader behind every text file that the programs take.

use std::io::{self, Read};

use crate::fixture::utf16;

#[path = "../../bin/common"]
#[allow(dead_code)]
mod program {
    pub mod lines;
    mod output;
    use output::human_bytes;
}
use program::lines::Lines;

fn read_all(input: impl Read, limit: usize) -> anyhow::Result<Vec<Vec<u8>>> {
    let (mut lines, mut all) = (Lines::new(input, limit), Vec::new());
    while let Some(line) = lines.next_line()? {
        all.push(line.bytes.to_vec());
        assert_eq!(line.number, all.len() as u64);
    }
    Ok(all)
}

/// Gives one byte at a time, so that every ending and mark is split between reads.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(buffer)
    }
}

#[test]
fn every_way_of_saving_gives_the_same_lines() {
    let mut big_endian = utf16("a\n\né🌊\n");
    big_endian.chunks_mut(2).for_each(<[u8]>::reverse);
    for (case, bytes) in [
        ("LF", "a\n\né🌊\n".into()),
        ("CRLF", "a\r\n\r\né🌊\r\n".into()),
        ("CR", "a\r\ré🌊\r".into()),
        ("no last newline", "a\n\né🌊".into()),
        ("byte-order mark", "\u{feff}a\n\né🌊\n".into()),
        ("UTF-16LE", utf16("a\r\n\r\né🌊\r\n")),
        ("UTF-16BE", big_endian),
    ] {
        let expected = ["a", "", "é🌊"].map(str::as_bytes);
        assert_eq!(read_all(&bytes[..], 6).unwrap(), expected, "{case}");
        assert_eq!(read_all(Trickle(&bytes), 6).unwrap(), expected, "{case}");
    }
}

#[test]
fn short_and_binary_input_passes_through() {
    assert!(read_all(io::empty(), 8).unwrap().is_empty());
    for bytes in [&b"a"[..], b"ab", b"\xff", b"\x80\0\xc3("] {
        assert_eq!(read_all(bytes, 8).unwrap(), [bytes]);
    }
}

#[test]
fn an_endless_line_is_refused_by_number() {
    let endless = b"fine\n".chain(io::repeat(b'x'));
    let message = read_all(endless, 1024).unwrap_err().to_string();
    assert!(
        message.starts_with("line 2 is longer than 1 KiB"),
        "{message}"
    );
}
