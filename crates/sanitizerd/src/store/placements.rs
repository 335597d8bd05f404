//! The placements that were set through the API, stored as a JSON object by interface.

use std::collections::BTreeMap;

use sanitizer_abi::Named;
use sanitizer_abi::steering::Placement;
use serde::{Deserialize, Serialize};

use super::{Edit, Error, Setting, Store};
use crate::model::StoredPlacement;

#[derive(Deserialize, Serialize)]
struct Row {
    placement: String,
    force: bool,
    flag: Option<String>,
}

impl Store {
    pub fn placements(&self) -> Result<BTreeMap<String, StoredPlacement>, Error> {
        let Some(stored) = self.setting(Setting::Placements)? else { return Ok(BTreeMap::new()) };
        let rows: BTreeMap<String, Row> = serde_json::from_str(&stored)
            .map_err(|error| self.damaged(&format!("the placements: {error}")))?;
        let known = |name: String| {
            let found = Placement::ALL.iter().find(|known| known.name() == name);
            found.copied().ok_or_else(|| self.damaged("a placement is unknown"))
        };
        let decode = |(interface, Row { placement, force, flag })| {
            let (placement, flag) = (known(placement)?, flag.map(known).transpose()?);
            Ok((interface, StoredPlacement { placement, force, flag }))
        };
        rows.into_iter().map(decode).collect()
    }

    pub fn save_placements(&self, all: &BTreeMap<String, StoredPlacement>) -> Result<(), Error> {
        let name = |placement: Placement| placement.name().to_owned();
        let rows = all.iter().map(|(interface, &StoredPlacement { placement, force, flag })| {
            (interface, Row { placement: name(placement), force, flag: flag.map(name) })
        });
        let json = serde_json::to_string(&BTreeMap::from_iter(rows)).expect("the keys are text");
        self.save(&[Edit::Set(Setting::Placements, &json)])
    }
}
