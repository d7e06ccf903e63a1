use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// What the codec's own program would write.
fn compressed_file(codec: Codec, data: &[u8]) -> Vec<u8> {
    match codec {
        Codec::None => data.to_vec(),
        Codec::Lz4 => {
            let mut encoder = lz4::EncoderBuilder::new().build(Vec::new()).unwrap();
            encoder.write_all(data).unwrap();
            let (file, outcome) = encoder.finish();
            outcome.map(|()| file).unwrap()
        }
        Codec::Zstd => zstd::encode_all(data, 1).unwrap(),
        Codec::Gzip => {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(data).unwrap();
            encoder.finish().unwrap()
        }
    }
}

/// Bytes from an alphabet of `letters`: one letter shrinks to nothing, and 256 do not shrink.
fn text(seed: u64, letters: u16, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.u16(..letters) as u8).collect()
}

/// Gives at most `piece` bytes a call, and counts the calls.
struct Trickle<'a> {
    bytes: &'a [u8],
    piece: usize,
    calls: &'a mut usize,
}

impl Read for Trickle<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        *self.calls += 1;
        let len = into.len().min(self.piece);
        self.bytes.read(&mut into[..len])
    }
}

fn piece() -> impl Strategy<Value = usize> {
    prop_oneof![Just(1usize), 1..40usize, 1..300_000usize]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_codec_reads_in_pieces_of_any_size(
        (seed, letters, len) in (any::<u64>(), 1..=256u16, 0..300_000usize),
        source_piece in piece(),
        mut pieces in vec(prop_oneof![Just(0), piece()], 0..6),
        last_piece in piece(),
    ) {
        pieces.push(last_piece);
        let data = text(seed, letters, len);
        for &codec in Codec::ALL {
            let file = compressed_file(codec, &data);
            prop_assert!(codec == Codec::None || Codec::of_file(&file) == codec);
            let mut calls = 0;
            let source = Trickle { bytes: &file, piece: source_piece, calls: &mut calls };
            let mut reader = codec.read_file(source).unwrap();
            for _ in 0..100 {
                prop_assert_eq!(reader.read(&mut []).unwrap(), 0);
            }
            let (mut read, mut buffer) = (Vec::new(), vec![0; 300_000]);
            for &piece in pieces.iter().cycle() {
                let len = reader.read(&mut buffer[..piece]).unwrap();
                read.extend_from_slice(&buffer[..len]);
                if len == 0 && piece > 0 {
                    break;
                }
            }
            drop(reader);
            prop_assert!(read == data, "{} gave other bytes", codec);
            // The work follows the size of the file, not the number of our reads.
            let calls_max = 2 * file.len() / source_piece.min(4096) + 256;
            prop_assert!(calls <= calls_max, "{} read {} times", codec, calls);
        }
    }

    #[test]
    fn a_block_decodes_to_its_own_length_and_no_other(
        (seed, letters) in (any::<u64>(), 1..=256u16),
        len in prop_oneof![Just(0), Just(1), Just(BLOCK_LEN), 0..BLOCK_LEN],
    ) {
        let data = text(seed, letters, len);
        let mut decompressor = Decompressor::default();
        for &codec in Codec::ALL {
            let mut stored = vec![0; COMPRESS_ROOM];
            let mut compressor = Compressor::new(codec.into()).unwrap();
            let (used, stored_len) = compressor.compress(&data, &mut stored);
            prop_assert!(stored_len <= len);
            let (stored, mut out) = (&stored[..stored_len], vec![0; len + 1]);
            prop_assert!(!decompressor.decompress(used, stored, &mut out));
            prop_assert!(len == 0 || !decompressor.decompress(used, stored, &mut out[..len - 1]));
            prop_assert!(decompressor.decompress(used, stored, &mut out[..len]));
            prop_assert!(out[..len] == data);
        }
    }
}

#[test]
fn spellings_parse_or_say_what_would() {
    for (text, expected) in [
        ("none", Ok("none")),
        ("LZ4", Ok("lz4:1")),
        ("zstd:19", Ok("zstd:19")),
        ("gzip", Ok("gzip:6")),
        ("gzip:10", Err("from 1 to 9")),
        ("zstd:", Err("from 1 to 22")),
        ("zstd:-1", Err("from 1 to 22")),
        ("none:3", Err("just `none`")),
        ("xz", Err("none, lz4, zstd or gzip")),
    ] {
        match (text.parse::<Compression>(), expected) {
            (Ok(parsed), Ok(shown)) => assert_eq!(parsed.to_string(), shown),
            (Err(error), Err(hint)) => assert!(error.to_string().contains(hint), "{error}"),
            (outcome, _) => panic!("{text} gave {outcome:?}"),
        }
    }
}
