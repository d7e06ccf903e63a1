//! Reads text files as people save them, a line at a time, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use super::sizes::human_bytes;

const BUFFER_BYTES: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Opens a file, or standard input for `-`.
pub fn open_input(path: &Path) -> anyhow::Result<Box<dyn Read + Send>> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    ensure!(
        !file.metadata()?.is_dir(),
        "{} is a directory; name a file, or - for standard input",
        path.display()
    );
    Ok(Box::new(file))
}

/// One line, without its ending.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// Counted from 1.
    pub number: u64,
    pub bytes: &'a [u8],
    /// What was dropped before it: the ending of the line before, and a byte-order mark.
    #[allow(dead_code, reason = "only some programs read cells of several lines")]
    pub gap: &'a [u8],
}

/// Lines that end in LF, CRLF, CR or the end of the input. A byte-order mark is dropped, and
/// UTF-16 that has one is converted to UTF-8. All other bytes pass through unchanged.
pub struct Lines<R = Box<dyn Read + Send>> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    line: Vec<u8>,
    line_bytes_max: usize,
    number: u64,
    /// What ended the last line. After a CR, an LF that comes next belongs to it.
    ending: Option<u8>,
}

impl<R: Read> Lines<R> {
    /// A line longer than `line_bytes_max` is an error, and the rest of it is never read.
    pub fn new(input: R, line_bytes_max: usize) -> Self {
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(input);
        Self {
            input: BufReader::with_capacity(BUFFER_BYTES, decoded),
            line: Vec::new(),
            line_bytes_max,
            number: 0,
            ending: None,
        }
    }

    /// The next line, blank ones included, or `None` at the end.
    pub fn next_line(&mut self) -> anyhow::Result<Option<Line<'_>>> {
        let number = self.number + 1;
        // The buffer starts with the ending of the line before.
        self.line.clear();
        self.line.extend(self.ending);
        let mut start = self.line.len();
        loop {
            let buffered = match self.input.fill_buf() {
                Ok([]) if self.line.len() == start => return Ok(None),
                Ok([]) => break,
                Ok(buffered) => buffered,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(error).context(format!("cannot read line {number}")),
            };
            if self.ending.take() == Some(b'\r') && buffered[0] == b'\n' {
                self.line.push(b'\n');
                start += 1;
                self.input.consume(1);
                continue;
            }
            let ending = memchr::memchr2(b'\n', b'\r', buffered);
            let taken = ending.unwrap_or(buffered.len());
            ensure!(
                self.line.len() - start + taken <= self.line_bytes_max,
                "line {number} is longer than {}; check that this is the right file",
                human_bytes(self.line_bytes_max as u64)
            );
            self.line.extend_from_slice(&buffered[..taken]);
            if ending.is_some() {
                self.ending = Some(buffered[taken]);
                self.input.consume(taken + 1);
                break;
            }
            self.input.consume(taken);
        }
        self.number = number;
        // Files that were joined have a mark each.
        if self.line[start..].starts_with(BYTE_ORDER_MARK) {
            start += BYTE_ORDER_MARK.len();
        }
        let (gap, bytes) = self.line.split_at(start);
        Ok(Some(Line { number, bytes, gap }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str) -> Vec<u8> {
        let units = [0xfeff].into_iter().chain(text.encode_utf16());
        units.flat_map(u16::to_le_bytes).collect()
    }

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
}
