//! A second reading of the format, from docs/backup.md alone, with which tests aim their damage.

use std::ops::Range;

use twox_hash::XxHash3_64;

pub const PREAMBLE: usize = 16;
pub const HEADER: usize = 64;

pub const HEAD: u8 = 1;
pub const RELATION: u8 = 2;
pub const CATALOG: u8 = 3;
pub const LOG: u8 = 4;
pub const INDEX: u8 = 5;
pub const TRAILER: u8 = 6;

#[derive(Clone, Debug)]
pub struct Block {
    pub kind: u8,
    pub relation: u64,
    pub data_len: usize,
    pub last: bool,
    pub bytes: Range<usize>,
}

impl Block {
    pub fn body(&self) -> Range<usize> {
        self.bytes.start + HEADER..self.bytes.end
    }

    /// Makes both checksums right again, as a forger would.
    pub fn reseal(&self, archive: &mut [u8]) {
        let sum = |bytes: &[u8]| XxHash3_64::oneshot_with_seed(1, bytes).to_le_bytes();
        let (header, body) = archive[self.bytes.clone()].split_at_mut(HEADER);
        header[48..56].copy_from_slice(&sum(body));
        let header_sum = sum(&header[..56]);
        header[56..].copy_from_slice(&header_sum);
    }
}

/// The blocks of a sound file.
pub fn blocks(archive: &[u8]) -> Vec<Block> {
    assert_eq!(&archive[..PREAMBLE], b"MILLPONDDUMP\x01\0\0\0");
    let (mut blocks, mut start) = (Vec::new(), PREAMBLE);
    while start < archive.len() {
        let header = &archive[start..][..HEADER];
        let number = |field: Range<usize>| {
            let bytes = header[field].iter().rev();
            bytes.fold(0, |number, &byte| number << 8 | usize::from(byte))
        };
        assert_eq!((&header[..4], number(24..32)), (&b"\xB7mpb"[..], start));
        let end = start + HEADER + number(12..16);
        blocks.push(Block {
            kind: header[4],
            relation: number(32..40) as u64,
            data_len: number(8..12),
            last: header[6] & 1 != 0,
            bytes: start..end,
        });
        start = end;
    }
    blocks
}

pub fn of_relation(archive: &[u8], id: u64) -> Vec<Block> {
    let mut blocks = blocks(archive);
    blocks.retain(|block| block.kind == RELATION && block.relation == id);
    blocks
}

pub fn first_of_kind(archive: &[u8], kind: u8) -> Block {
    blocks(archive)
        .into_iter()
        .find(|block| block.kind == kind)
        .unwrap()
}
