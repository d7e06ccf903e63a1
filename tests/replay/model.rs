//! A made-up workload, and what a plain model of the pool makes of it.

use std::collections::BTreeSet;

const PAGE: u64 = 8192;

#[derive(Clone, Copy)]
pub struct Request {
    pub write: bool,
    pub offset: u64,
    pub size: u64,
}

/// Requests of up to eight pages, aligned to sectors only. A third of them go to a hot spot.
pub fn workload(seed: u64, requests: usize, pages: u64) -> Vec<Request> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let request = |_| {
        let spread = if rng.u8(..3) == 0 { pages / 20 } else { pages };
        Request {
            write: rng.u8(..3) > 0,
            offset: rng.u64(..spread * 16) * 512,
            size: rng.u64(1..=112) * 512,
        }
    };
    (0..requests).map(request).collect()
}

/// In `--format table`.
pub fn table(requests: &[Request]) -> String {
    let row = |request: &Request| {
        let op = if request.write { "write" } else { "read" };
        format!("{op},{},{}\n", request.offset, request.size)
    };
    "op,offset,size\n".to_owned() + &requests.iter().map(row).collect::<String>()
}

/// Each page touched, and whether it is written.
pub fn accesses(requests: &[Request]) -> Vec<(u64, bool)> {
    let pages = |r: &Request| r.offset / PAGE..=(r.offset + r.size - 1) / PAGE;
    let accesses = requests
        .iter()
        .map(|r| pages(r).map(|page| (page, r.write)));
    accesses.flatten().collect()
}

/// The misses, writes and pages written of a clock sweep that combines up to `limit` pages.
pub fn clock(accesses: &[(u64, bool)], pool: usize, limit: u64) -> [u64; 3] {
    let mut frames: Vec<(u64, u8)> = Vec::new();
    let mut dirty = BTreeSet::new();
    let (mut hand, mut misses) = (0, 0);
    let mut writes = Vec::new();
    for &(page, write) in accesses {
        if let Some((_, usage)) = frames.iter_mut().find(|frame| frame.0 == page) {
            *usage = (*usage + 1).min(5);
        } else if frames.len() < pool {
            misses += 1;
            frames.push((page, 1));
        } else {
            misses += 1;
            while frames[hand].1 > 0 {
                frames[hand].1 -= 1;
                hand = (hand + 1) % pool;
            }
            writes.extend(clean(&mut dirty, frames[hand].0, limit));
            frames[hand] = (page, 1);
            hand = (hand + 1) % pool;
        }
        if write {
            dirty.insert(page);
        }
    }
    while let Some(&lowest) = dirty.first() {
        writes.extend(clean(&mut dirty, lowest, limit));
    }
    [misses, writes.len() as u64, writes.iter().sum()]
}

/// If `page` is dirty, the size of a write that grows from it downwards and then upwards.
fn clean(dirty: &mut BTreeSet<u64>, page: u64, limit: u64) -> Option<u64> {
    dirty.take(&page)?;
    let (mut first, mut end) = (page, page + 1);
    while end - first < limit && first > 0 && dirty.remove(&(first - 1)) {
        first -= 1;
    }
    while end - first < limit && dirty.remove(&end) {
        end += 1;
    }
    Some(end - first)
}

pub fn lru_misses(accesses: &[(u64, bool)], pool: usize) -> u64 {
    misses(accesses, pool, |page, now| {
        accesses[..now]
            .iter()
            .rev()
            .position(|access| access.0 == page)
    })
}

pub fn optimum_misses(accesses: &[(u64, bool)], pool: usize) -> u64 {
    misses(accesses, pool, |page, now| {
        accesses[now..].iter().position(|access| access.0 == page)
    })
}

/// Evicts the page whose nearest use is at the greatest `distance`.
fn misses(
    accesses: &[(u64, bool)],
    pool: usize,
    distance: impl Fn(u64, usize) -> Option<usize>,
) -> u64 {
    let mut resident = BTreeSet::new();
    let mut misses = 0;
    for (now, &(page, _)) in accesses.iter().enumerate() {
        if !resident.contains(&page) && resident.len() == pool {
            let farthest = |page: &&u64| distance(**page, now).unwrap_or(usize::MAX);
            let victim = *resident.iter().max_by_key(farthest).unwrap();
            resident.remove(&victim);
        }
        misses += u64::from(resident.insert(page));
    }
    misses
}
