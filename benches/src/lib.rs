//! What the benchmarks share with the traffic generator.

pub mod traffic;
