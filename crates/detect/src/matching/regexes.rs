//! The regular expressions of a set of signatures, each compiled when it is first needed.
//!
//! Most are never reached, and compiling them all would take most of a load's time and memory.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;
use sanitizer_signatures::{Operation, Regex, Signature, Transform};

type Slot = OnceLock<Option<Box<pcre2::bytes::Regex>>>;

/// By the address of each expression, which stays put as long as its signature is not changed.
pub struct Regexes(FxHashMap<usize, Slot>);

impl Regexes {
    pub fn new(signatures: &[Signature]) -> Self {
        let mut regexes = Self(FxHashMap::default());
        for inspection in signatures.iter().flat_map(|signature| &signature.inspections) {
            regexes.add(&inspection.operations);
            regexes.add_transforms(&inspection.transforms);
        }
        regexes
    }

    fn add(&mut self, operations: &[Operation]) {
        for operation in operations {
            match operation {
                Operation::Regex(regex) => _ = self.0.insert(address(regex), Slot::new()),
                Operation::Base64Decode(decode) => self.add(&decode.operations),
                _ => {}
            }
        }
    }

    /// Adds those of transforms, which must not be moved or changed afterwards.
    pub fn add_transforms(&mut self, transforms: &[Transform]) {
        for transform in transforms {
            if let Transform::Capture(regex) = transform {
                self.0.insert(address(regex), Slot::new());
            }
        }
    }

    /// `None` if it does not compile, for lack of memory.
    pub fn compiled(&self, regex: &Regex) -> Option<&pcre2::bytes::Regex> {
        let slot = self.0.get(&address(regex))?;
        slot.get_or_init(|| regex.compile(true).ok().map(Box::new)).as_deref()
    }
}

fn address(regex: &Regex) -> usize {
    std::ptr::from_ref(regex).addr()
}
