//! A copy of the store as it is between two transactions.

use rusqlite::{Connection, MAIN_DB};

use super::{Error, Store, explain};

impl Store {
    /// The bytes of a `store.sqlite` that a daemon can start from. Writes wait only for the reading.
    pub fn backup(&self) -> Result<Vec<u8>, Error> {
        self.check_usable()?;
        let bytes = self.run_alone(|db| Ok(db.serialize(MAIN_DB)?.to_vec()))?;

        // A store that was damaged while in use must not take the place of a sound backup.
        let open = || {
            let mut copy = Connection::open_in_memory()?;
            copy.deserialize_read_exact(MAIN_DB, &bytes[..], bytes.len(), true).map(|()| copy)
        };
        let copy = open().map_err(|error| explain(&self.path, error))?;
        let copy = Self::new(copy, self.path.clone(), None);
        copy.check()?;
        copy.read_through()?;
        Ok(bytes)
    }
}
