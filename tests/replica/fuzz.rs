//! Objects whose checksums are right and whose contents are anything. Reading one must end, without a
//! panic, in an error or in a store that opens.

use fastrand::Rng;
use millpond::replica::Until;
use millpond::{ErrorKind, Lsn, PAGE_SIZE};
use twox_hash::XxHash3_64;

use crate::common::scale;
use crate::damage::varied_site;
use crate::support::options;

const PREAMBLE: usize = 16;
const HEADER: usize = 64;

fn checksum(bytes: &[u8]) -> [u8; 8] {
    XxHash3_64::oneshot_with_seed(1, bytes).to_le_bytes()
}

/// Changes the data of an object of one block, and stores it again without compression.
fn rewrite(object: &mut Vec<u8>, change: impl FnOnce(&mut Vec<u8>)) {
    let (is_plain, body) = (
        object[PREAMBLE + 5] == 0,
        object.split_off(PREAMBLE + HEADER),
    );
    let mut data = if is_plain {
        body
    } else {
        zstd::bulk::decompress(&body, 128 << 10).unwrap()
    };
    change(&mut data);
    let header = &mut object[PREAMBLE..];
    header[5] = 0;
    header[8..16].copy_from_slice([(data.len() as u32).to_le_bytes(); 2].as_flattened());
    header[16..24].copy_from_slice(&checksum(&data));
    header[48..56].copy_from_slice(&checksum(&data));
    let sum = checksum(&header[..56]);
    header[56..].copy_from_slice(&sum);
    object.extend(data);
}

fn mutate(data: &mut Vec<u8>, random: &mut Rng) {
    // Pages have checksums of their own, so most changes go to the fields after them.
    let pages = data.len() / (PAGE_SIZE + 16) * PAGE_SIZE * usize::from(random.u8(..8) > 0);
    let at = random.usize(pages.min(data.len() - 1)..data.len());
    match random.u8(..8) {
        0 => data.truncate(at.max(1)),
        1 => drop(data.splice(at..at, (0..random.usize(1..40)).map(|_| random.u8(..)))),
        2 | 3 => data[at] ^= 1 << random.u8(..8),
        4 => data[at] = random.u8(..10),
        _ => {
            let word = [
                0,
                1,
                1 << 31,
                (1 << 32) - 1,
                1 << 32,
                1 << 58,
                (1 << 61) - 8,
                u64::MAX,
            ][random.usize(..8)];
            (data[at..].iter_mut().zip(word.to_le_bytes())).for_each(|(byte, new)| *byte = new);
        }
    }
}

#[test]
fn no_length_or_name_in_an_object_is_trusted() {
    let site = varied_site();
    let (names, span) = (site.bucket.names(""), site.remote().list().unwrap());
    let (mut refusals, mut restores) = (0, 0);
    for seed in 0..scale("MILLPOND_REPLICA_FUZZ", 300) {
        let (mut random, bucket, dir) =
            (Rng::with_seed(seed), site.bucket.copy(), site.path("copy"));
        let name = &names[random.usize(..names.len())];
        println!("seed {seed}: {name}");
        rewrite(bucket.shelf().objects.get_mut(name).unwrap(), |data| {
            (0..random.usize(1..3)).for_each(|_| mutate(data, &mut random));
        });
        let until = match random.u8(..4) {
            0 => Until::Lsn(Lsn::from(
                random.u64(span.bases[0].lsn.get()..span.last.lsn.get()),
            )),
            1 => Until::Time(span.last.time),
            _ => Until::Latest,
        };
        let mut outcomes = vec![bucket.remote().check().map(drop)];
        outcomes.push(match seed % 8 {
            0 => bucket.remote().follow_once(&options(), &dir).map(drop),
            _ => bucket.remote().restore(&dir, until).map(|_| restores += 1),
        });
        for error in outcomes.into_iter().filter_map(Result::err) {
            let is_expected = matches!(
                error.kind(),
                ErrorKind::Damaged | ErrorKind::InvalidInput | ErrorKind::NotFound
            );
            assert!(is_expected, "{error:?}");
            assert!(!error.to_string().contains("checksum"), "{error:?}");
            refusals += 1;
        }
        if dir.exists() {
            options().open(&dir).unwrap().relations().unwrap();
            millpond::stop(&dir).unwrap();
            std::fs::remove_dir_all(&dir).unwrap();
        }
    }
    assert!(
        refusals > restores && restores > 0,
        "{refusals} and {restores}"
    );
}
