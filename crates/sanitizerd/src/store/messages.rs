//! What is stored as the API's messages, which never change incompatibly.
//!
//! The services answer with these same conversions. No other module names a wire type.

use std::time::SystemTime;

use prost::Message;
use prost_types::Timestamp;
use sanitizer_api::etag::etag;
use sanitizer_api::v1::{self, signature_selector};
use sanitizer_api::{Failure, convert};
use sanitizer_dataplane::Mode;
use sanitizer_policy::{Policy, Rule};
use sanitizer_signatures::Source;

use crate::model::{
    Bundle, Commit, Consumer, Effect, OffloadSettings, Overrides, Receipt, RuleCounts, Selector,
    SignatureId,
};

const MAX_CLASS_BYTES: usize = 128;

/// Why stored bytes cannot be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unreadable {
    #[error(transparent)]
    Encoding(#[from] prost::DecodeError),
    #[error(transparent)]
    Content(#[from] Failure),
}

/// A value that is stored as one message.
pub(super) trait Stored: Sized {
    fn encode(&self) -> Vec<u8>;
    fn decode(bytes: &[u8]) -> Result<Self, Unreadable>;
}

fn time_from_api(time: Timestamp) -> SystemTime {
    time.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
}

pub(super) fn decode_policy(bytes: &[u8]) -> Result<Policy, Unreadable> {
    Ok(convert::policy_from_api(Message::decode(bytes)?)?)
}

impl From<&Commit> for v1::Commit {
    fn from(commit: &Commit) -> Self {
        Self {
            revision: commit.revision,
            owner: commit.owner.clone(),
            author: commit.author.clone(),
            time: Some(commit.time.into()),
            operation: commit.operation.clone(),
            comment: commit.comment.clone(),
            rules_created: commit.rules.created,
            rules_updated: commit.rules.updated,
            rules_deleted: commit.rules.deleted,
            rule_count: commit.rules.total,
            policy_etag: commit.policy_etag.clone(),
            confirm_deadline: commit.confirm_deadline.map(Into::into),
        }
    }
}

impl From<v1::Commit> for Commit {
    fn from(message: v1::Commit) -> Self {
        Self {
            revision: message.revision,
            owner: message.owner,
            author: message.author,
            time: time_from_api(message.time.unwrap_or_default()),
            operation: message.operation,
            comment: message.comment,
            rules: RuleCounts {
                created: message.rules_created,
                updated: message.rules_updated,
                deleted: message.rules_deleted,
                total: message.rule_count,
            },
            policy_etag: message.policy_etag,
            confirm_deadline: message.confirm_deadline.map(time_from_api),
        }
    }
}

impl Stored for Commit {
    fn encode(&self) -> Vec<u8> {
        v1::Commit::from(self).encode_to_vec()
    }

    fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        Ok(v1::Commit::decode(bytes)?.into())
    }
}

/// A rule with its etag.
pub fn rule_record(rule: &Rule) -> v1::RuleRecord {
    let rule = convert::rule_to_api(rule);
    v1::RuleRecord { etag: etag(&rule), rule: Some(rule) }
}

impl From<&Receipt> for v1::WriteResult {
    fn from(receipt: &Receipt) -> Self {
        Self {
            commit: receipt.commit.as_ref().map(Into::into),
            policy_etag: receipt.policy_etag.clone(),
            warnings: receipt.warnings.iter().cloned().map(convert::warning_to_api).collect(),
            warnings_omitted: receipt.warnings_omitted,
        }
    }
}

/// Whatever the write was, its receipt is stored as the answer to `CreateRule`.
impl Stored for Receipt {
    fn encode(&self) -> Vec<u8> {
        let record = self.rule.as_deref().map(rule_record);
        v1::CreateRuleResponse { result: Some(self.into()), record }.encode_to_vec()
    }

    fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let v1::CreateRuleResponse { result, record } = Message::decode(bytes)?;
        let (result, rule) = (result.unwrap_or_default(), record.and_then(|record| record.rule));
        Ok(Self {
            commit: result.commit.map(Into::into),
            policy_etag: result.policy_etag,
            warnings: result.warnings.into_iter().map(convert::warning_from_api).collect(),
            warnings_omitted: result.warnings_omitted,
            rule: rule.map(convert::rule_from_api).transpose()?.map(Into::into),
        })
    }
}

pub fn mode_to_api(mode: Option<Mode>) -> i32 {
    i32::from(match mode {
        None => v1::XdpMode::Unspecified,
        Some(Mode::Native) => v1::XdpMode::Native,
        Some(Mode::Generic) => v1::XdpMode::Generic,
        Some(Mode::Tc) => v1::XdpMode::Tc,
    })
}

/// `None` if the mode is unspecified or unknown.
pub fn mode_from_api(number: i32) -> Option<Mode> {
    match number.try_into().ok()? {
        v1::XdpMode::Unspecified => None,
        v1::XdpMode::Native => Some(Mode::Native),
        v1::XdpMode::Generic => Some(Mode::Generic),
        v1::XdpMode::Tc => Some(Mode::Tc),
    }
}

impl From<OffloadSettings> for v1::OffloadSettings {
    fn from(settings: OffloadSettings) -> Self {
        let consumer = match settings.consumer {
            Consumer::Ids => v1::Consumer::Ids,
            Consumer::File => v1::Consumer::File,
            Consumer::Stream => v1::Consumer::Stream,
            Consumer::Watch => v1::Consumer::Watch,
        };
        Self {
            consumer: consumer.into(),
            queues: settings.queues.unwrap_or(0),
            ring_size: settings.ring_size.unwrap_or(0),
            fail_open: settings.fail_open,
            max_file_bytes: settings.max_file_bytes.unwrap_or(0),
        }
    }
}

impl From<v1::OffloadSettings> for OffloadSettings {
    fn from(message: v1::OffloadSettings) -> Self {
        let consumer = match message.consumer() {
            v1::Consumer::Ids => Consumer::Ids,
            v1::Consumer::File => Consumer::File,
            v1::Consumer::Stream => Consumer::Stream,
            // The service refuses an unknown consumer, but a newer daemon may have stored one.
            v1::Consumer::Watch | v1::Consumer::Unspecified => Consumer::Watch,
        };
        Self {
            consumer,
            queues: Some(message.queues).filter(|queues| *queues > 0),
            ring_size: Some(message.ring_size).filter(|size| *size > 0),
            fail_open: message.fail_open,
            max_file_bytes: Some(message.max_file_bytes).filter(|bytes| *bytes > 0),
        }
    }
}

impl Stored for OffloadSettings {
    fn encode(&self) -> Vec<u8> {
        v1::OffloadSettings::from(*self).encode_to_vec()
    }

    fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        Ok(v1::OffloadSettings::decode(bytes)?.into())
    }
}

/// Leaves out the counts, which depend on the other sources and on the overrides.
impl From<&Bundle> for v1::SignatureSource {
    fn from(bundle: &Bundle) -> Self {
        Self {
            name: bundle.name.clone(),
            uploaded: bundle.uploader.is_some(),
            file_count: bundle.files.len() as u32,
            size_bytes: bundle.size_bytes(),
            counts: None,
            author: bundle.uploader.clone().unwrap_or_default(),
            update_time: Some(bundle.update_time.into()),
        }
    }
}

/// All of a bundle but its files, which have rows of their own.
pub(super) fn encode_bundle(bundle: &Bundle) -> Vec<u8> {
    v1::SignatureSource::from(bundle).encode_to_vec()
}

pub(super) fn decode_bundle(bytes: &[u8], files: Vec<Source>) -> Result<Bundle, Unreadable> {
    let v1::SignatureSource { name, uploaded, author, update_time, .. } = Message::decode(bytes)?;
    let update_time = time_from_api(update_time.unwrap_or_default());
    Ok(Bundle { update_time, ..Bundle::new(name, uploaded.then_some(author), files) })
}

pub fn id_from_api(id: v1::SignatureId) -> SignatureId {
    (id.gid.unwrap_or(1), id.sid)
}

pub fn effect_from_api(number: i32, field: &str) -> Result<Effect, Failure> {
    match number.try_into().unwrap_or_default() {
        v1::OverrideEffect::Disable => Ok(Effect::Disable),
        v1::OverrideEffect::Enable => Ok(Effect::Enable),
        v1::OverrideEffect::Drop => Ok(Effect::Drop),
        v1::OverrideEffect::Unspecified => {
            Err(Failure::invalid(field, "it must be disable, enable or drop"))
        }
    }
}

pub fn selector_from_api(
    message: Option<v1::SignatureSelector>,
    field: &str,
) -> Result<Selector, Failure> {
    match message.and_then(|message| message.selector) {
        None => Err(Failure::invalid(field, "it needs an id or a classtype")),
        Some(signature_selector::Selector::Id(id)) => Ok(Selector::Id(id_from_api(id))),
        Some(signature_selector::Selector::Classtype(name)) => {
            if !(1..=MAX_CLASS_BYTES).contains(&name.len()) {
                let cause = format!("it must have 1 to {MAX_CLASS_BYTES} bytes");
                return Err(Failure::invalid(format!("{field}.classtype"), cause));
            }
            Ok(Selector::class(&name))
        }
    }
}

pub fn override_to_api((selector, effect): (&Selector, &Effect)) -> v1::SignatureOverride {
    let selector = Some(match selector {
        &Selector::Id((gid, sid)) => {
            signature_selector::Selector::Id(v1::SignatureId { gid: Some(gid), sid })
        }
        Selector::Class(name) => signature_selector::Selector::Classtype(name.clone()),
    });
    let effect = match effect {
        Effect::Disable => v1::OverrideEffect::Disable,
        Effect::Enable => v1::OverrideEffect::Enable,
        Effect::Drop => v1::OverrideEffect::Drop,
    };
    v1::SignatureOverride {
        selector: Some(v1::SignatureSelector { selector }),
        effect: effect.into(),
    }
}

pub(super) fn encode_override(entry: (&Selector, &Effect)) -> Vec<u8> {
    override_to_api(entry).encode_to_vec()
}

pub(super) fn decode_override(bytes: &[u8]) -> Result<(Selector, Effect), Unreadable> {
    let message = v1::SignatureOverride::decode(bytes)?;
    let effect = effect_from_api(message.effect, "an override's effect")?;
    Ok((selector_from_api(message.selector, "an override's selector")?, effect))
}

/// The bytes that stand for the overrides in the signatures' etag.
pub fn encode_overrides(overrides: &Overrides) -> impl Iterator<Item = u8> {
    overrides.0.iter().flat_map(|entry| override_to_api(entry).encode_length_delimited_to_vec())
}
