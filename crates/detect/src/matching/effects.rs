//! What the signature on trial will do if all of it matches. A signature can be tried many times
//! on one transaction, so a trial itself changes nothing.

use std::sync::Arc;

use sanitizer_indicators::{Contexts, List};
use sanitizer_protocols::Text;
use sanitizer_signatures::{Capture, Keeper};

use crate::variables::{Variable, Variables};

/// The most bytes of a captured text that are kept.
const TEXT_LIMIT: usize = 1_024;

#[derive(Default)]
pub struct Effects(Vec<Effect>);

pub(super) enum Effect {
    Learn { list: Arc<List>, value: Vec<u8>, is_set: bool },
    Context { key: Arc<str>, json: String },
    Variable { name: Arc<str>, value: Variable },
    PacketText { name: Arc<str>, text: Box<[u8]> },
}

/// What a match has found out, for its alert alone.
#[derive(Default)]
pub struct Notes {
    /// What indicator lists say about the entries found, and what `pcre` has captured for the alert.
    pub context: Contexts,
    /// What `pcre` has captured for the packet.
    pub texts: Vec<(Arc<str>, Box<[u8]>)>,
}

impl Effects {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Forgets those of the operations that came after there were so many.
    pub fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    pub(super) fn push(&mut self, effect: Effect) {
        self.0.push(effect);
    }

    pub(super) fn capture(&mut self, Capture { keeper, name }: &Capture, text: &[u8]) {
        let (name, text) = (name.clone(), &text[..text.len().min(TEXT_LIMIT)]);
        self.push(match keeper {
            Keeper::Flow => Effect::Variable { name, value: Variable::Text(text.into()) },
            Keeper::Packet => Effect::PacketText { name, text: text.into() },
            Keeper::Alert => {
                Effect::Context { key: name, json: serde_json::json!(Text(text)).to_string() }
            }
        });
    }

    /// The signature has matched.
    pub fn carry_out(&mut self, mut variables: Option<&mut Variables>) -> Notes {
        let mut notes = Notes::default();
        for effect in self.0.drain(..) {
            match effect {
                Effect::Learn { list, value, is_set } => list.learn(&value, is_set),
                Effect::Context { key, json } => notes.context.add(&key, json),
                Effect::PacketText { name, text } => notes.texts.push((name, text)),
                Effect::Variable { name, value } => {
                    if let Some(variables) = &mut variables {
                        variables.set(&name, value);
                    }
                }
            }
        }
        notes
    }
}
