//! One load of the signatures: what readers see of it, and what becomes the detector.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use sanitizer_api::Failure;
use sanitizer_api::v1::{self, ErrorReason, SignatureAction, SignatureCounts};
use sanitizer_ids::Detector;
use sanitizer_signatures::{
    Action, AddressSet, Entry, Signature, Source, ThresholdConfig, load_chosen,
};
use sanitizer_text::{printable, quoted};

use super::findings::Needs;
use super::inputs::Inputs;
use super::overrides::Id;
use super::{Bundle, Selector};

const REFUSALS_LOGGED: usize = 10;

pub struct Listing {
    pub inputs: Inputs,
    pub summary: v1::SignatureSummary,
    pub refusals: Vec<v1::SignatureRefusal>,
    pub needs: Needs,
    /// By gid and sid.
    rules: Vec<Rule>,
    /// For each [`Entry::source`], its bundle and its place there.
    files: Vec<(Arc<Bundle>, usize)>,
}

/// A rule that is in force, or could be.
pub struct Rule {
    entry: Entry,
    /// Its action, if it is in force.
    in_force: Option<Action>,
}

/// The signatures that are to be in force.
pub struct Loaded {
    signatures: Vec<Signature>,
    thresholds: ThresholdConfig,
    home_net: AddressSet,
}

impl Loaded {
    /// `None` if there are no signatures.
    pub fn compile(self) -> Option<Arc<Detector>> {
        let Self { signatures, thresholds, home_net } = self;
        (!signatures.is_empty()).then(|| Arc::new(Detector::new(signatures, &thresholds, home_net)))
    }
}

impl Listing {
    pub fn load(inputs: Inputs) -> (Self, Loaded) {
        let places =
            |bundle: &Arc<Bundle>| vec![bundle.clone(); bundle.files.len()].into_iter().zip(0..);
        let files: Vec<(_, usize)> = inputs.bundles().flat_map(places).collect();
        let sources: Vec<_> = files.iter().map(|(bundle, place)| &bundle.files[*place]).collect();
        let (variables, overrides) = (inputs.variables(), &inputs.overrides);
        let (mut loaded, entries) =
            load_chosen(&sources, &variables, |entry| overrides.enables(entry));

        let mut rules: Vec<_> =
            entries.into_iter().map(|entry| Rule { entry, in_force: None }).collect();
        rules.sort_unstable_by_key(Rule::id);
        for signature in &mut loaded.signatures {
            if let Ok(index) = rules.binary_search_by_key(&(signature.gid, signature.sid), Rule::id)
            {
                signature.action = overrides.action(&rules[index].entry, signature);
                rules[index].in_force = Some(signature.action);
            }
        }
        let needs = Needs::of(&loaded, inputs.sets_home_net().then(|| variables.home_net()));
        let refusals = loaded.refused.into_iter().map(|refused| v1::SignatureRefusal {
            file: refused.file,
            line: refused.line as u32,
            sid: refused.sid,
            reason: refused.reason.to_string(),
        });
        let mut listing = Self {
            inputs,
            summary: Default::default(),
            refusals: refusals.collect(),
            needs,
            rules,
            files,
        };
        listing.summary = listing.summarize();
        let (signatures, thresholds) = (loaded.signatures, loaded.thresholds);
        (listing, Loaded { signatures, thresholds, home_net: variables.home_net() })
    }

    fn summarize(&self) -> v1::SignatureSummary {
        let mut by_file: HashMap<&str, SignatureCounts> = HashMap::new();
        for rule in &self.rules {
            let counts = by_file.entry(&self.file_of(rule).1.name).or_default();
            *if rule.in_force.is_some() { &mut counts.loaded } else { &mut counts.disabled } += 1;
        }
        for refusal in &self.refusals {
            by_file.entry(&refusal.file).or_default().refused += 1;
        }
        let sources = self.inputs.bundles().map(|bundle| {
            let counts = bundle.files.iter().filter_map(|file| by_file.get(file.name.as_str()));
            v1::SignatureSource { counts: Some(sum(counts)), ..bundle.summary.clone() }
        });
        v1::SignatureSummary {
            counts: Some(sum(by_file.values())),
            sources: sources.collect(),
            override_count: self.inputs.overrides.0.len() as u32,
            home_net: self.inputs.home_net(),
            load_time: Some(SystemTime::now().into()),
            etag: self.inputs.etag(),
            ..Default::default()
        }
    }

    pub fn etag(&self) -> &str {
        &self.summary.etag
    }

    pub fn counts(&self) -> SignatureCounts {
        self.summary.counts.unwrap_or_default()
    }

    pub fn get(&self, id: Id) -> Result<v1::Signature, Failure> {
        let index = self.rules.binary_search_by_key(&id, Rule::id).map_err(|_| {
            let refusal = self.refusals.iter().find(|refusal| refusal.sid == Some(id.1));
            let why = refusal.map(|refusal| format!("; it was refused at {}", explain(refusal)));
            let cause = format!("no signature has {}{}", Selector::Id(id), why.unwrap_or_default());
            Failure::of_field(ErrorReason::SignatureNotFound, "id", cause)
        })?;
        Ok(self.describe(&self.rules[index]))
    }

    pub fn find(&self, filter: &v1::ListSignaturesRequest) -> Result<Vec<&Rule>, Failure> {
        let v1::ListSignaturesRequest { enabled, source, classtype, .. } = filter;
        if !source.is_empty() && self.inputs.bundles().all(|bundle| bundle.name() != source) {
            let cause = format!("no source of signatures is named {}", quoted(source));
            return Err(Failure::of_field(ErrorReason::SourceNotFound, "source", cause));
        }
        let words = filter.message_contains.to_ascii_lowercase();
        let is_wanted = |rule: &&Rule| {
            let class = rule.entry.classtype.as_deref().unwrap_or_default();
            enabled.is_none_or(|enabled| enabled == rule.in_force.is_some())
                && (source.is_empty() || self.file_of(rule).0.name() == source)
                && (classtype.is_empty() || class.eq_ignore_ascii_case(classtype))
                && (words.is_empty() || rule.entry.message.to_ascii_lowercase().contains(&words))
        };
        Ok(self.rules.iter().filter(is_wanted).collect())
    }

    pub fn describe(&self, rule: &Rule) -> v1::Signature {
        let (entry, (bundle, file)) = (&rule.entry, self.file_of(rule));
        let action = match rule.in_force.unwrap_or(entry.action) {
            Action::Alert => SignatureAction::Alert,
            Action::Log => SignatureAction::Log,
            Action::Pass => SignatureAction::Pass,
            Action::Drop => SignatureAction::Drop,
        };
        let applied = self.inputs.overrides.of(entry);
        v1::Signature {
            gid: entry.gid,
            sid: entry.sid,
            rev: entry.rev,
            enabled: rule.in_force.is_some(),
            action: action.into(),
            message: entry.message.clone(),
            classtype: entry.classtype.clone().unwrap_or_default(),
            applied_override: applied.map(|(selector, effect)| selector.with_effect(*effect)),
            source: bundle.name().to_owned(),
            file: file.name.clone(),
            line: entry.line as u32,
            text: entry.text(file).into_owned(),
        }
    }

    /// Those that select at least one rule.
    pub fn selectors(&self) -> HashSet<Selector> {
        self.rules.iter().flat_map(|rule| Selector::all_of(&rule.entry)).collect()
    }

    /// The refusals that `before` did not have. One that has only moved in its file is not new.
    pub fn refusals_since<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = &'a v1::SignatureRefusal> {
        let key = |refusal: &'a v1::SignatureRefusal| (&refusal.file, refusal.sid, &refusal.reason);
        let known: HashSet<_> = before.refusals.iter().map(key).collect();
        self.refusals.iter().filter(move |refusal| !known.contains(&key(refusal)))
    }

    pub fn log(&self) {
        log_refusals(self.refusals.iter());
        let SignatureCounts { loaded, disabled, refused } = self.counts();
        tracing::info!(loaded, disabled, refused, "load signatures");
        if loaded == 0 {
            tracing::warn!("no signature is in force, so nothing is detected");
        }
    }

    fn file_of(&self, rule: &Rule) -> (&Bundle, &Source) {
        let (bundle, place) = &self.files[rule.entry.source];
        (bundle, &bundle.files[*place])
    }
}

impl Rule {
    fn id(&self) -> Id {
        (self.entry.gid, self.entry.sid)
    }
}

pub fn log_refusals<'a>(mut refusals: impl Iterator<Item = &'a v1::SignatureRefusal>) {
    for refusal in refusals.by_ref().take(REFUSALS_LOGGED) {
        tracing::warn!("refused {}", printable(&explain(refusal)));
    }
    if let more @ 1.. = refusals.count() {
        tracing::warn!("refused {more} more; `sanctl check --signatures` lists them all");
    }
}

fn explain(refusal: &v1::SignatureRefusal) -> String {
    let sid = refusal.sid.map(|sid| format!("sid {sid}: ")).unwrap_or_default();
    format!("{}:{}: {sid}{}", refusal.file, refusal.line, refusal.reason)
}

fn sum<'a>(counts: impl Iterator<Item = &'a SignatureCounts>) -> SignatureCounts {
    counts.fold(SignatureCounts::default(), |sum, counts| SignatureCounts {
        loaded: sum.loaded + counts.loaded,
        disabled: sum.disabled + counts.disabled,
        refused: sum.refused + counts.refused,
    })
}
