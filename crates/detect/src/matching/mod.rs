//! The meaning of a signature's keywords.

mod asn1;
mod base64;
mod conditions;
mod effects;
mod fields;
mod lookups;
mod network;
mod numbers;
mod operations;
mod regexes;
mod transform;

pub use conditions::{fits_endpoints, fits_flow, fits_packet, header_buffer};
pub use effects::{Effects, Notes};
pub use fields::{has_size, holds_for};
pub use lookups::Octets;
pub use operations::{Evaluator, equal, find};
pub use regexes::Regexes;
pub use transform::transform;
