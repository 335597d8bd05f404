//! Lists in JSON, whose objects go into the alerts.

use std::collections::HashMap;

use sanitizer_text::quoted;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Error, lines};
use crate::limits::VALUE_BYTES;
use crate::{Kind, Note, Table};

/// A key may be a path, such as `response.threats`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Json {
    /// `ndjson`: an object on each line.
    pub is_line_by_line: bool,
    /// Where the array is; empty if the document is one.
    pub array_key: String,
    /// Where each object has its entry.
    pub value_key: String,
    /// The entry is left out of its context.
    pub removes_key: bool,
}

impl Json {
    /// As in Suricata, an object without the key is skipped, but some object must have it.
    pub(super) fn read(&self, kind: Kind, text: &str) -> Result<Table, Error> {
        let (mut table, mut objects) = (Table::empty(kind), 0);
        if self.is_line_by_line {
            for (number, line) in lines(text) {
                self.add(&mut table, kind, line).map_err(Error::at(number))?;
                objects += 1;
            }
        } else {
            for object in self.array(text).map_err(Error::File)? {
                objects += 1;
                let added = self.add(&mut table, kind, object.get());
                added.map_err(|cause| Error::File(format!("object {objects}: {cause}")))?;
            }
        }
        if objects > 0 && table.is_empty() {
            let key = quoted(&self.value_key);
            return Err(Error::File(format!("no object has a string under its value_key {key}")));
        }
        Ok(table)
    }

    fn array<'a>(&self, text: &'a str) -> Result<Vec<&'a RawValue>, String> {
        let mut part: &RawValue = serde_json::from_str(text).map_err(|error| {
            format!("it is not one JSON document ({error}); an object a line is `format ndjson`")
        })?;
        let missing = || match self.array_key.as_str() {
            "" => "it is not an array; say with array_key where its array is".to_owned(),
            key => format!("it has no array under its array_key {}", quoted(key)),
        };
        for key in self.array_key.split('.').filter(|key| !key.is_empty()) {
            let members = serde_json::from_str::<HashMap<String, &RawValue>>(part.get());
            part = members.ok().and_then(|mut members| members.remove(key)).ok_or_else(missing)?;
        }
        serde_json::from_str(part.get()).map_err(|_| missing())
    }

    fn add(&self, table: &mut Table, kind: Kind, object: &str) -> Result<(), String> {
        let mut object = parse(object)?;
        let Some((parent, key)) = parent_of(&mut object, &self.value_key) else { return Ok(()) };
        let Some(entry) = parent.get(key).and_then(Value::as_str).filter(|it| !it.is_empty())
        else {
            return Ok(());
        };
        let keys = kind.keys(entry)?;
        if self.removes_key {
            parent.shift_remove(key);
        }
        let note = Note { score: None, context: Some(Value::Object(object).to_string()) };
        keys.iter().try_for_each(|key| table.add(key, &note))
    }
}

/// The object that has the last key of a path, and that key. A key may have dots of its own.
fn parent_of<'a, 'b>(
    object: &'a mut Map<String, Value>,
    path: &'b str,
) -> Option<(&'a mut Map<String, Value>, &'b str)> {
    match path.split_once('.').filter(|_| !object.contains_key(path)) {
        Some((first, rest)) => parent_of(object.get_mut(first)?.as_object_mut()?, rest),
        None => Some((object, path)),
    }
}

fn parse(object: &str) -> Result<Map<String, Value>, String> {
    if object.len() > VALUE_BYTES {
        return Err(format!("it is longer than the limit of {VALUE_BYTES} bytes"));
    }
    serde_json::from_str(object).map_err(|error| format!("it is not a JSON object ({error})"))
}

/// Checks an entry's context, and puts it on one line.
pub fn context(json: &str) -> Result<String, String> {
    parse(json).map(|object| Value::Object(object).to_string())
}
