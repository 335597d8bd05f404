//! One load of the signatures: what readers see of it, and what becomes the detector.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use sanitizer_api::{ErrorReason, Failure};
use sanitizer_ids::Detector;
use sanitizer_signatures::{
    Action, AddressSet, Entry, Signature, Source, ThresholdConfig, load_chosen,
};
use sanitizer_text::{printable, quoted};

use super::findings::Needs;
use super::inputs::Inputs;
use crate::indicators::Lists;
use crate::model::{Bundle, Selector, SignatureId};

const REFUSALS_LOGGED: usize = 10;

pub struct Listing {
    pub inputs: Inputs,
    pub etag: String,
    pub load_time: SystemTime,
    pub counts: Counts,
    /// In the order of loading.
    pub sources: Vec<(Arc<Bundle>, Counts)>,
    pub refusals: Vec<Refusal>,
    pub needs: Needs,
    pub lists: Lists,
    /// By gid and sid.
    signatures: Vec<Listed>,
    /// For each [`Entry::source`], its bundle and its place there.
    files: Vec<(Arc<Bundle>, usize)>,
}

/// A signature that is in force, or could be.
pub struct Listed {
    pub entry: Entry,
    /// Its action, if it is in force.
    pub in_force: Option<Action>,
}

/// A statement that could not be loaded.
#[derive(Clone)]
pub struct Refusal {
    pub file: String,
    pub line: usize,
    pub sid: Option<u32>,
    pub reason: String,
    pub is_for_list: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub loaded: u32,
    pub disabled: u32,
    pub refused: u32,
}

/// Chooses signatures. An empty text chooses all.
pub struct Filter<'a> {
    pub enabled: Option<bool>,
    pub source: &'a str,
    pub classtype: &'a str,
    pub message_contains: &'a str,
}

/// The signatures that are to be in force.
pub struct Selection {
    signatures: Vec<Signature>,
    thresholds: ThresholdConfig,
    home_net: AddressSet,
}

impl Selection {
    /// `None` if there are no signatures.
    pub fn compile(self) -> Option<Arc<Detector>> {
        let Self { signatures, thresholds, home_net } = self;
        (!signatures.is_empty()).then(|| Arc::new(Detector::new(signatures, &thresholds, home_net)))
    }
}

impl Listing {
    pub fn load(inputs: Inputs) -> (Self, Selection) {
        let places =
            |bundle: &Arc<Bundle>| vec![bundle.clone(); bundle.files.len()].into_iter().zip(0..);
        let files: Vec<(_, usize)> = inputs.bundles().flat_map(places).collect();
        let sources: Vec<_> = files.iter().map(|(bundle, place)| &bundle.files[*place]).collect();
        let (variables, overrides) = (inputs.variables(), &inputs.overrides);
        let (mut loaded, entries) =
            load_chosen(&sources, &variables, inputs.registry.clone(), |entry| {
                overrides.enables(entry)
            });

        let mut all: Vec<_> =
            entries.into_iter().map(|entry| Listed { entry, in_force: None }).collect();
        all.sort_unstable_by_key(Listed::id);
        for signature in &mut loaded.signatures {
            if let Ok(index) = all.binary_search_by_key(&(signature.gid, signature.sid), Listed::id)
            {
                signature.action = overrides.action(&all[index].entry, signature);
                all[index].in_force = Some(signature.action);
            }
        }
        let needs = Needs::of(&loaded, inputs.sets_home_net().then(|| variables.home_net()));
        let scored = loaded.signatures.iter().flat_map(Signature::scored_lists);
        let scored = scored.map(|list| list.definition.name.clone()).collect();
        let refusals = loaded.refused.into_iter().map(|refused| Refusal {
            is_for_list: refused.is_for_list(),
            file: refused.file,
            line: refused.line,
            sid: refused.sid,
            reason: refused.reason.to_string(),
        });
        let mut listing = Self {
            etag: inputs.etag(),
            inputs,
            load_time: SystemTime::now(),
            counts: Counts::default(),
            sources: Vec::new(),
            refusals: refusals.collect(),
            needs,
            lists: Lists { all: loaded.lists, scored },
            signatures: all,
            files,
        };
        (listing.counts, listing.sources) = listing.count();
        let (signatures, thresholds) = (loaded.signatures, loaded.thresholds);
        (listing, Selection { signatures, thresholds, home_net: variables.home_net() })
    }

    /// The counts of all signatures, and those of each source.
    fn count(&self) -> (Counts, Vec<(Arc<Bundle>, Counts)>) {
        let mut by_file: HashMap<&str, Counts> = HashMap::new();
        for listed in &self.signatures {
            let counts = by_file.entry(&self.file_of(listed).1.name).or_default();
            *if listed.in_force.is_some() { &mut counts.loaded } else { &mut counts.disabled } += 1;
        }
        for refusal in &self.refusals {
            by_file.entry(&refusal.file).or_default().refused += 1;
        }
        let sources = self.inputs.bundles().map(|bundle| {
            let counts = bundle.files.iter().filter_map(|file| by_file.get(file.name.as_str()));
            (bundle.clone(), sum(counts))
        });
        (sum(by_file.values()), sources.collect())
    }

    pub fn get(&self, id: SignatureId) -> Result<&Listed, Failure> {
        let index = self.signatures.binary_search_by_key(&id, Listed::id).map_err(|_| {
            let refusal = self.refusals.iter().find(|refusal| refusal.sid == Some(id.1));
            let why = refusal.map(|refusal| format!("; it was refused at {}", explain(refusal)));
            let cause = format!("no signature has {}{}", Selector::Id(id), why.unwrap_or_default());
            Failure::of_field(ErrorReason::SignatureNotFound, "id", cause)
        })?;
        Ok(&self.signatures[index])
    }

    pub fn find(&self, filter: Filter) -> Result<Vec<&Listed>, Failure> {
        let Filter { enabled, source, classtype, message_contains } = filter;
        if !source.is_empty() && self.inputs.bundles().all(|bundle| bundle.name != source) {
            let cause = format!("no source of signatures is named {}", quoted(source));
            return Err(Failure::of_field(ErrorReason::SourceNotFound, "source", cause));
        }
        let words = message_contains.to_ascii_lowercase();
        let is_wanted = |listed: &&Listed| {
            let class = listed.entry.classtype.as_deref().unwrap_or_default();
            enabled.is_none_or(|enabled| enabled == listed.in_force.is_some())
                && (source.is_empty() || self.file_of(listed).0.name == source)
                && (classtype.is_empty() || class.eq_ignore_ascii_case(classtype))
                && (words.is_empty() || listed.entry.message.to_ascii_lowercase().contains(&words))
        };
        Ok(self.signatures.iter().filter(is_wanted).collect())
    }

    /// The selectors that fit at least one signature.
    pub fn selectors(&self) -> HashSet<Selector> {
        self.signatures.iter().flat_map(|listed| Selector::all_of(&listed.entry)).collect()
    }

    /// The refusals that `before` did not have. One that has only moved in its file is not new.
    pub fn refusals_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = &'a Refusal> {
        let key = |refusal: &'a Refusal| (&refusal.file, refusal.sid, &refusal.reason);
        let known: HashSet<_> = before.refusals.iter().map(key).collect();
        self.refusals.iter().filter(move |refusal| !known.contains(&key(refusal)))
    }

    /// Explains a refusal for an indicator list, of a signature that is in force `before`.
    pub fn lost_for_list(&self, before: &Self) -> Option<String> {
        let in_force = before.signatures.iter().filter(|listed| listed.in_force.is_some());
        let sids: HashSet<_> = in_force.map(|listed| Some(listed.entry.sid)).collect();
        self.refusals_since(before).find(|it| it.is_for_list && sids.contains(&it.sid)).map(explain)
    }

    pub fn log(&self) {
        log_refusals(self.refusals.iter());
        let Counts { loaded, disabled, refused } = self.counts;
        tracing::info!(loaded, disabled, refused, "load signatures");
        if loaded == 0 {
            tracing::warn!("no signature is in force, so nothing is detected");
        }
    }

    /// The source and the file that a signature stands in.
    pub fn file_of(&self, listed: &Listed) -> (&Bundle, &Source) {
        let (bundle, place) = &self.files[listed.entry.source];
        (bundle, &bundle.files[*place])
    }
}

impl Listed {
    fn id(&self) -> SignatureId {
        (self.entry.gid, self.entry.sid)
    }
}

pub fn log_refusals<'a>(mut refusals: impl Iterator<Item = &'a Refusal>) {
    for refusal in refusals.by_ref().take(REFUSALS_LOGGED) {
        tracing::warn!("refused {}", printable(&explain(refusal)));
    }
    if let more @ 1.. = refusals.count() {
        tracing::warn!("refused {more} more; `sanctl check --signatures` lists them all");
    }
}

fn explain(refusal: &Refusal) -> String {
    let sid = refusal.sid.map(|sid| format!("sid {sid}: ")).unwrap_or_default();
    format!("{}:{}: {sid}{}", refusal.file, refusal.line, refusal.reason)
}

fn sum<'a>(counts: impl Iterator<Item = &'a Counts>) -> Counts {
    counts.fold(Counts::default(), |sum, counts| Counts {
        loaded: sum.loaded + counts.loaded,
        disabled: sum.disabled + counts.disabled,
        refused: sum.refused + counts.refused,
    })
}
