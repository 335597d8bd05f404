//! Signatures, indexed for matching.

use sanitizer_signatures::{AddressSet, Signature, ThresholdConfig};

/// What a signature is tried on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The first packet of each side of a flow, and every packet that has no flow.
    FirstPackets,
    /// Every packet, alone.
    Packet,
}

impl Scope {
    pub fn of(_signature: &Signature) -> Self {
        Self::Packet
    }
}

/// A set of signatures, ready for use by any number of engines.
pub struct Detector {
    signatures: Vec<Signature>,
}

impl Detector {
    pub fn new(signatures: Vec<Signature>, _: &ThresholdConfig, _home_net: AddressSet) -> Self {
        Self { signatures }
    }

    /// In the order given.
    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }
}
