//! What only some policies keep beside the flow table. Each is made when it is first needed, and is
//! pinned and taken over with that table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use libbpf_rs::MapHandle;
use libbpf_rs::libbpf_sys::BPF_F_INNER_MAP;
use parking_lot::Mutex;
use sanitizer_abi::seats::{Seat, SeatKey};
use sanitizer_abi::translation::Translation;
use sanitizer_abi::{Named, ReprC, named_enum};

use crate::error::{Doing, Error};
use crate::flows::FEWEST_FLOWS;
use crate::steering::Steering;
use crate::{Flows, mapped};

named_enum! {
    enum SideTable {
        Translations = "translations",
        Seats = "seats",
    }
}

pub type SideTables = Mutex<BTreeMap<SideTable, MapHandle>>;

impl SideTable {
    fn pin(self, flows: &Path) -> PathBuf {
        format!("{}-{self}", flows.display()).into()
    }

    fn create(self, places: usize) -> Result<MapHandle, Error> {
        match self {
            Self::Translations => {
                mapped::create_with(BPF_F_INNER_MAP, self.name(), Translation::SIZE, places)
            }
            Self::Seats => {
                mapped::create_lru::<SeatKey, Seat>(self.name(), places.max(FEWEST_FLOWS))
            }
        }
    }

    fn install(self, steering: &Steering, map: &MapHandle) -> Result<(), Error> {
        let slot = match self {
            Self::Translations => &steering.maps.translations,
            Self::Seats => &steering.maps.seats,
        };
        mapped::insert(slot, 0, map).doing(&format!("add the table of {self}"))
    }
}

impl Flows {
    pub(crate) fn has_side_table(&self, which: SideTable) -> bool {
        self.side_tables.lock().contains_key(&which)
    }

    pub(crate) fn add_side_table(
        &self,
        steering: &Steering,
        which: SideTable,
    ) -> Result<(), Error> {
        if !self.has_side_table(which) {
            let map = which.create(self.places())?;
            which.install(steering, &map)?;
            self.side_tables.lock().insert(which, map);
        }
        Ok(())
    }

    /// `flows` is the pin of the flow table.
    pub(crate) fn open_side_tables(&self, flows: &Path) {
        let open =
            |&which: &SideTable| Some((which, MapHandle::from_pinned_path(which.pin(flows)).ok()?));
        *self.side_tables.lock() = SideTable::ALL.iter().filter_map(open).collect();
    }

    pub(crate) fn install_side_tables(&self, steering: &Steering) -> Result<(), Error> {
        self.side_tables.lock().iter().try_for_each(|(which, map)| which.install(steering, map))
    }

    pub(crate) fn pin_side_tables(&self, flows: &Path) -> Result<(), Error> {
        self.side_tables.lock().iter().try_for_each(|(which, map)| {
            mapped::pin(map, &which.pin(flows)).doing(&format!("pin the table of {which}"))
        })
    }
}
