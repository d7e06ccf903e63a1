//! A latency histogram with 32 buckets to each doubling. The library's own is coarser than the
//! peer's, and percentiles are only comparable from the same buckets.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const SUB_BITS: u32 = 5;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Latency {
    counts: Vec<u64>,
}

impl Default for Latency {
    fn default() -> Latency {
        Latency {
            counts: vec![0; 64 << SUB_BITS],
        }
    }
}

impl Latency {
    #[inline]
    pub fn record(&mut self, ns: u64) {
        let shift = (ns | 1 << SUB_BITS).ilog2() - SUB_BITS;
        self.counts[(shift << SUB_BITS) as usize + (ns >> shift) as usize] += 1;
    }

    pub fn merge(&mut self, other: &Latency) {
        self.counts
            .iter_mut()
            .zip(&other.counts)
            .for_each(|(sum, count)| *sum += count);
    }

    /// The middle of the bucket that holds that share of the samples, if there are any.
    pub fn percentile_us(&self, share: f64) -> Option<f64> {
        let wanted = (share * self.counts.iter().sum::<u64>() as f64).max(1.0);
        let mut seen = 0;
        let bucket = self.counts.iter().position(|count| {
            seen += count;
            seen as f64 >= wanted
        })?;
        let shift = (bucket >> SUB_BITS).saturating_sub(1);
        let low = ((bucket - (shift << SUB_BITS)) as u64) << shift;
        Some((low + (1 << shift) / 2) as f64 / 1e3)
    }

    pub fn figures(&self) -> Value {
        json!({
            "p50_us": self.percentile_us(0.5),
            "p99_us": self.percentile_us(0.99),
            "p999_us": self.percentile_us(0.999),
            "max_us": self.percentile_us(1.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Latency;

    #[test]
    fn percentiles_are_within_two_percent() {
        let mut latency = Latency::default();
        assert_eq!(latency.percentile_us(0.5), None);
        (1..=100_000).for_each(|us| latency.record(us * 1000));
        for share in [0.001, 0.5, 0.99, 1.0] {
            let found = latency.percentile_us(share).unwrap();
            assert!(
                (found / (share * 1e5) - 1.0).abs() < 0.02,
                "{share}: {found}"
            );
        }
    }
}
