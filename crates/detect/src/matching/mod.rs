//! The meaning of a signature's keywords.

mod conditions;
mod lookups;
mod numbers;
mod operations;
mod regexes;
mod transform;

pub use conditions::{fits_endpoints, fits_flow, fits_packet, header_buffer};
pub use lookups::{Effects, Octets};
pub use operations::{Evaluator, equal, find};
pub use regexes::Regexes;
pub use transform::transform;
