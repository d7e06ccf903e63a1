//! Bytes as one entry of blocks, in memory. The objects of a continuous backup are of this form.

use super::block::{BLOCK_LEN, Body, Entry, HEADER_LEN, Header, PREAMBLE_LEN, checksum, preamble};
use super::codec::{COMPRESS_ROOM, Compressor, Decompressor};
use super::compression::Compression;
use crate::Result;

/// The most that [`pack`] makes of `len` bytes.
pub(crate) const fn packed_len_max(len: usize) -> usize {
    PREAMBLE_LEN + len + (len / BLOCK_LEN + 1) * HEADER_LEN
}

/// Compresses and checksums `data`, which is not empty.
pub(crate) fn pack(data: &[u8], compression: Compression) -> Result<Vec<u8>> {
    let (mut compressor, mut room) = (Compressor::new(compression)?, vec![0; COMPRESS_ROOM]);
    let (mut packed, id) = (preamble().to_vec(), checksum(data));
    for (position, block) in (0..).step_by(BLOCK_LEN).zip(data.chunks(BLOCK_LEN)) {
        let (codec, len) = compressor.compress(block, &mut room);
        let header = Header {
            archive: id,
            offset: packed.len() as u64,
            entry: Entry::Log,
            position: position as u64,
            last: position + block.len() == data.len(),
            needs_log: false,
            body: Body {
                codec,
                extents: 0,
                data_len: block.len(),
                len,
                checksum: checksum(&room[..len]),
            },
        };
        packed.extend(header.encode());
        packed.extend(&room[..len]);
    }
    Ok(packed)
}

/// Undoes [`pack`] for at most `limit` bytes, or says what is wrong.
pub(crate) fn unpack(packed: &[u8], limit: usize) -> std::result::Result<Vec<u8>, &'static str> {
    const CUT: &str = "is cut short";
    const DAMAGED: &str = "fails its checksum";
    let mut rest = packed;
    if rest.split_off(..PREAMBLE_LEN).ok_or(CUT)? != preamble() {
        return Err("is not one that this release of millpond reads");
    }
    let (mut data, mut decompressor) = (Vec::new(), Decompressor::default());
    loop {
        let header = Header::decode(rest.split_off(..HEADER_LEN).ok_or(CUT)?).ok_or(DAMAGED)?;
        let (body, start) = (header.body, data.len());
        let stored = rest.split_off(..body.len).ok_or(CUT)?;
        if start + body.data_len > limit {
            return Err("is too large");
        }
        data.resize(start + body.data_len, 0);
        if checksum(stored) != body.checksum
            || !decompressor.decompress(body.codec, stored, &mut data[start..])
        {
            return Err(DAMAGED);
        }
        if header.last {
            // This shows a block that is missing, out of order or another object's.
            let is_whole = rest.is_empty() && checksum(&data) == header.archive;
            return is_whole.then_some(data).ok_or(DAMAGED);
        }
    }
}
