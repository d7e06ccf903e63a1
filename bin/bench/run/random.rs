//! Random numbers and page choice. The generator is the peer's, so both visit the same pages at
//! the same cost.

const ZIPF_THETA: f64 = 0.99;

/// splitmix64
#[derive(Debug)]
pub struct Random(pub u64);

impl Random {
    #[inline]
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ (z >> 31)
    }

    #[inline]
    pub fn below(&mut self, limit: u32) -> u32 {
        scale(self.next(), limit)
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        for word in bytes.as_chunks_mut().0 {
            *word = self.next().to_ne_bytes();
        }
    }

    /// A permutation of `0..count`.
    pub fn shuffled(mut self, count: u32) -> Vec<u32> {
        let mut order: Vec<u32> = (0..count).collect();
        for last in 0..count {
            order.swap(last as usize, self.below(last + 1) as usize);
        }
        order
    }
}

/// Maps the low 32 bits of `bits` onto `0..limit`.
#[inline]
fn scale(bits: u64, limit: u32) -> u32 {
    ((u64::from(bits as u32) * u64::from(limit)) >> 32) as u32
}

/// Chooses among a relation's pages.
#[derive(Debug)]
pub struct Chooser {
    pages: u32,
    /// Walker's alias table, by which an exact zipf draw is one look-up. Empty for uniform choice.
    aliases: Vec<Alias>,
}

#[derive(Clone, Copy, Debug)]
struct Alias {
    /// The chance of keeping this page, out of 2^32.
    keep: u32,
    other: u32,
}

impl Chooser {
    pub fn uniform(pages: u32) -> Chooser {
        Chooser {
            pages,
            aliases: Vec::new(),
        }
    }

    pub fn zipf(pages: u32) -> Chooser {
        let mut weights = vec![0.0; pages as usize];
        for (rank, page) in (1..).zip(Random(1).shuffled(pages)) {
            weights[page as usize] = f64::powf(rank.into(), -ZIPF_THETA);
        }
        let mean = weights.iter().sum::<f64>() / f64::from(pages);
        weights.iter_mut().for_each(|weight| *weight /= mean);

        let mut aliases: Vec<_> = (0..pages)
            .map(|other| Alias {
                keep: u32::MAX,
                other,
            })
            .collect();
        let (mut light, mut heavy): (Vec<_>, Vec<_>) =
            (0..weights.len()).partition(|&page| weights[page] < 1.0);
        while let (Some(small), Some(&big)) = (light.pop(), heavy.last()) {
            let keep = (weights[small] * f64::from(u32::MAX)) as u32;
            aliases[small] = Alias {
                keep,
                other: big as u32,
            };
            weights[big] -= 1.0 - weights[small];
            if weights[big] < 1.0 {
                light.extend(heavy.pop());
            }
        }
        Chooser { pages, aliases }
    }

    #[inline]
    pub fn draw(&self, random: &mut Random, into: &mut [u32]) {
        if self.aliases.is_empty() {
            return into.fill_with(|| random.below(self.pages));
        }
        into.fill_with(|| {
            let bits = random.next();
            let page = scale(bits, self.pages);
            let alias = self.aliases[page as usize];
            std::hint::select_unpredictable(((bits >> 32) as u32) < alias.keep, page, alias.other)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::{Chooser, Random, ZIPF_THETA};

    #[test]
    fn zipf_gives_each_rank_its_share() {
        let mut draws = vec![0; 1_000_000];
        Chooser::zipf(20).draw(&mut Random(7), &mut draws);
        let weight = |rank: i32| f64::from(rank).powf(-ZIPF_THETA);
        let total: f64 = (1..=20).map(weight).sum();
        for (rank, page) in (1..).zip(Random(1).shuffled(20)) {
            let share = draws.iter().filter(|&&drawn| drawn == page).count() as f64 / 1e6;
            assert!(
                (share * total / weight(rank) - 1.0).abs() < 0.03,
                "rank {rank}: {share}"
            );
        }
    }
}
