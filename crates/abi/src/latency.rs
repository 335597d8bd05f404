//! Histograms of the time that sampled packets spend in the kernel program.

use crate::counters::{BLOCK_COUNTERS, MAX_BLOCKS};

shared_constants! {
    /// Buckets of a histogram: four for each doubling, from 16 ns to a millisecond.
    LATENCY_BUCKETS: usize = 64;
    /// Histograms are keyed by rule counter, and from here on by protocol class.
    FIRST_CLASS_HISTOGRAM: u32 = (MAX_BLOCKS * BLOCK_COUNTERS) as u32;
    /// A rule gets its histogram with its first sample, while there is room.
    MAX_HISTOGRAMS: usize = 16_384;
    /// 2^32 over the golden ratio. Adding it again and again falls in step with no traffic pattern.
    SAMPLING_STRIDE: u32 = 0x9e37_79b9;
}

shared_struct! {
    /// Samples in nanoseconds.
    struct Histogram as histogram {
        /// Row `n` has the quarters of the doubling that begins at `16 << n`.
        buckets: [[u64; 4]; LATENCY_BUCKETS / 4],
        sum: u64,
        max: u64,
    }
}

impl Histogram {
    pub fn samples(&self) -> u64 {
        self.buckets.as_flattened().iter().sum()
    }

    /// Each bucket's upper bound and samples. The last one holds all that are longer, too.
    pub fn bounded_buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets.as_flattened().iter().enumerate().map(|(index, &samples)| {
            let bound = ((5 + index as u64 % 4) << (index / 4 + 2)) - 1;
            (if index + 1 == LATENCY_BUCKETS { bound.max(self.max) } else { bound }, samples)
        })
    }

    /// A time that this percentage of the samples do not exceed.
    pub fn percentile(&self, percent: u64) -> u64 {
        let (wanted, mut seen) = ((self.samples() * percent).div_ceil(100), 0);
        let reached = self.bounded_buckets().find(|(_, samples)| {
            seen += samples;
            seen >= wanted
        });
        reached.map_or(0, |(bound, _)| bound.min(self.max))
    }

    /// Adds another's samples.
    pub fn merged(mut self, other: &Self) -> Self {
        let pairs = self.buckets.as_flattened_mut().iter_mut().zip(other.buckets.as_flattened());
        pairs.for_each(|(own, other)| *own += other);
        Self { sum: self.sum + other.sum, max: self.max.max(other.max), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_bucket_bounds_and_never_above_the_maximum() {
        let mut histogram = Histogram { max: 1030, ..Histogram::default() };
        histogram.buckets[1][2] = 95; // 48 to 55 ns
        histogram.buckets[3][0] = 3; // 128 to 159 ns
        histogram.buckets[6][0] = 2; // 1024 to 1279 ns
        assert_eq!([95, 98, 99].map(|percent| histogram.percentile(percent)), [55, 159, 1030]);
    }
}
