//! What rules have set, as the text of a `state` or `save` file.

use super::List;
use crate::read::{Error, lines};

/// Begins the line of an entry that a rule has unset, and that the list's file or the API has.
const UNSET: &str = "!";

impl List {
    /// Rises whenever [`Self::saved_text`] changes.
    pub fn learned_version(&self) -> u64 {
        self.layers.read().learned.version
    }

    /// In Suricata's format, oldest first.
    pub fn saved_text(&self) -> String {
        let (layers, mut keys, mut ends) = (self.layers.read(), Vec::new(), Vec::new());
        // Packets may wait for this lock, so only a copy is made under it.
        for (key, is_set) in layers.learned.iter() {
            keys.extend_from_slice(key);
            ends.push((keys.len(), is_set));
        }
        drop(layers);
        let (mut text, mut start) = (String::new(), 0);
        for (end, is_set) in ends {
            let entry = self.definition.kind.encode(&keys[start..end]);
            text.extend([if is_set { "" } else { UNSET }, &entry, "\n"]);
            start = end;
        }
        text
    }

    /// Sets and unsets the entries of a [saved text](Self::saved_text) again.
    pub fn restore(&self, text: &str) -> Result<(), Error> {
        for (number, line) in lines(text) {
            let (is_set, entry) = line.strip_prefix(UNSET).map_or((true, line), |it| (false, it));
            for key in self.definition.kind.keys_of_encoded(entry).map_err(Error::at(number))? {
                let mut layers = self.layers.write();
                let key = self.view(&layers).folded(&key);
                self.learn_key(&mut layers, &key, is_set);
            }
        }
        Ok(())
    }
}
