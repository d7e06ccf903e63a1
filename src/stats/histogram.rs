//! A distribution of counts or times.

use shmem_layout::Histogram as Shared;

/// How often each value came up: exactly up to 16, and then in eight buckets for each doubling.
///
/// Every power of two up to 2<sup>40</sup> is the bound of a bucket. The first bucket also takes
/// zero, and the last takes whatever is greater.
///
/// ```
/// let mut sizes = millpond::Histogram::default();
/// [1, 1, 16].into_iter().for_each(|pages| sizes.record(pages));
/// assert_eq!((sizes.count(), sizes.sum(), sizes.quantile(0.5)), (3, 18, 1));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    sum: u64,
    /// By bucket, up to the last that is not empty.
    counts: Vec<u64>,
}

impl Histogram {
    fn new(sum: u64, mut counts: Vec<u64>) -> Histogram {
        counts.truncate(
            counts
                .iter()
                .rposition(|&count| count != 0)
                .map_or(0, |last| last + 1),
        );
        Histogram { sum, counts }
    }

    pub(super) fn read(shared: &Shared) -> Histogram {
        Histogram::new(
            shared.sum.get(),
            shared.buckets.iter().map(|count| count.get()).collect(),
        )
    }

    /// How many values there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the values.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// The inclusive upper bound and the count of each bucket that is not empty, in rising order.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let counts = self
            .counts
            .iter()
            .enumerate()
            .filter(|(_, count)| **count != 0);
        counts.map(|(bucket, &count)| (Shared::bound_of(bucket), count))
    }

    /// The least bound that this fraction of the values do not pass. Zero if there are none.
    pub fn quantile(&self, fraction: f64) -> u64 {
        let rank = (fraction.clamp(0.0, 1.0) * self.count() as f64).ceil() as u64;
        let mut seen = 0;
        let reached = self.buckets().find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        reached.map_or(0, |(bound, _)| bound)
    }

    /// Adds a value.
    #[inline]
    pub fn record(&mut self, value: u64) {
        self.sum = self.sum.saturating_add(value);
        self.add(Shared::bucket_of(value), 1);
    }

    /// Adds all of `other`'s values.
    pub fn merge(&mut self, other: &Histogram) {
        self.sum = self.sum.saturating_add(other.sum);
        for (bucket, &count) in other.counts.iter().enumerate() {
            self.add(bucket, count);
        }
    }

    /// The values added since this histogram was `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Histogram) -> Histogram {
        let mut counts = self.counts.clone();
        for (count, before) in counts.iter_mut().zip(&earlier.counts) {
            *count = count.saturating_sub(*before);
        }
        Histogram::new(self.sum.saturating_sub(earlier.sum), counts)
    }

    #[inline]
    fn add(&mut self, bucket: usize, count: u64) {
        if self.counts.len() <= bucket {
            self.counts.resize(bucket + 1, 0);
        }
        self.counts[bucket] += count;
    }
}
