//! The offload settings, stored as a JSON object with the bytes of each interface's message.

use std::collections::BTreeMap;

use super::messages::Stored;
use super::{Edit, Error, Setting, Store};
use crate::model::OffloadSettings;

impl Store {
    pub fn offloads(&self) -> Result<BTreeMap<String, OffloadSettings>, Error> {
        let Some(stored) = self.setting(Setting::Offloads)? else { return Ok(BTreeMap::new()) };
        let messages: BTreeMap<String, Vec<u8>> = serde_json::from_str(&stored)
            .map_err(|error| self.damaged(&format!("the offload settings: {error}")))?;
        messages.into_iter().map(|(name, bytes)| Ok((name, self.decode(&bytes)?))).collect()
    }

    pub fn save_offloads<'a>(
        &self,
        offloads: impl Iterator<Item = (&'a String, OffloadSettings)>,
    ) -> Result<(), Error> {
        let messages = offloads.map(|(name, settings)| (name, settings.encode()));
        self.save(&[Edit::Set(
            Setting::Offloads,
            &serde_json::Value::from_iter(messages).to_string(),
        )])
    }
}
