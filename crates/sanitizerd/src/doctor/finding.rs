//! What a check has to say.

use std::fmt::Display;

use sanitizer_abi::named_enum;
use serde::{Serialize, Serializer};

named_enum! {
    /// How much a finding matters.
    enum Level {
        /// All is well.
        Ok = "ok",
        /// The finding matters only to some policies, or cannot be told.
        Note = "note",
        /// Filtering works, but slower or less fully than it could.
        Warning = "warning",
        /// The daemon would not start, or its rules would not see the traffic.
        Failure = "failure",
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// Scripts depend on these names.
    pub check: &'static str,
    pub interface: Option<String>,
    #[serde(serialize_with = "by_name")]
    pub level: Level,
    pub message: String,
    pub fix: Option<String>,
}

fn by_name<S: Serializer>(level: &Level, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(level)
}

/// A finding that is of no use until it has its fix.
#[must_use]
pub struct Trouble(Finding);

impl Trouble {
    pub fn fix(self, fix: impl Display) -> Finding {
        Finding { fix: Some(fix.to_string()), ..self.0 }
    }
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Display) -> Self {
        Self { check, interface: None, level: Level::Ok, message: message.to_string(), fix: None }
    }

    pub fn at(level: Level, check: &'static str, message: impl Display) -> Trouble {
        Trouble(Self { level, ..Self::ok(check, message) })
    }

    pub fn note(check: &'static str, message: impl Display) -> Trouble {
        Self::at(Level::Note, check, message)
    }

    pub fn warning(check: &'static str, message: impl Display) -> Trouble {
        Self::at(Level::Warning, check, message)
    }

    pub fn failure(check: &'static str, message: impl Display) -> Trouble {
        Self::at(Level::Failure, check, message)
    }
}

/// A name as one word of a command that will be pasted into a root shell.
pub fn word(name: &str) -> String {
    if name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_./".contains(letter)) {
        name.to_owned()
    } else {
        format!("'{}'", name.replace('\'', r"'\''"))
    }
}
