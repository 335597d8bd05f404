//! A signature whose options are still being read.

use crate::classes::{Classes, DEFAULT_PRIORITY};
use crate::dialect::Dialect;
use crate::indicators::Lists;
use crate::inspections::Inspections;
use crate::limits::BYTE_VARIABLES;
use crate::values::{Parsed, expected, number, octal};
use crate::{Reason, Signature, Source, Value, Variable};

pub struct Draft<'a> {
    pub signature: Signature,
    pub dialect: Dialect,
    pub classes: &'a mut Classes,
    pub lists: &'a mut Lists,
    /// The file that the rule stands in.
    pub source: &'a Source,
    pub inspections: Inspections,
    pub variables: ByteVariables,
    pub gid: Option<u32>,
    pub sid: Option<u32>,
    pub rev: Option<u32>,
    pub priority: Option<u8>,
    pub message: Option<String>,
}

impl<'a> Draft<'a> {
    pub fn new(
        signature: Signature,
        dialect: Dialect,
        classes: &'a mut Classes,
        lists: &'a mut Lists,
        source: &'a Source,
    ) -> Self {
        Self {
            signature,
            dialect,
            classes,
            lists,
            source,
            inspections: Inspections::new(dialect),
            variables: ByteVariables::default(),
            gid: None,
            sid: None,
            rev: None,
            priority: None,
            message: None,
        }
    }

    pub fn finish(self) -> Result<Signature, Reason> {
        let class_priority = self.signature.class.as_ref().map(|class| class.priority);
        Ok(Signature {
            gid: self.gid.unwrap_or(1),
            sid: self.sid.ok_or(Reason::Syntax("the rule has no sid"))?,
            rev: self.rev.unwrap_or(0),
            priority: self.priority.or(class_priority).unwrap_or(DEFAULT_PRIORITY),
            message: self.message.unwrap_or_default(),
            inspections: self.inspections.finish()?,
            variables: self.variables.0.len() as u8,
            ..self.signature
        })
    }
}

/// The names that `byte_extract` and `byte_math` have defined so far.
#[derive(Default)]
pub struct ByteVariables(Vec<String>);

impl ByteVariables {
    /// A name that is defined again hides the earlier one.
    pub fn define(&mut self, name: &str) -> Parsed<Variable> {
        if !is_name(name) {
            return Err(expected("a name for the result", name));
        } else if self.0.len() == BYTE_VARIABLES {
            return Err(format!("a rule may define at most {BYTE_VARIABLES} names"));
        }
        self.0.push(name.into());
        Ok((self.0.len() - 1) as Variable)
    }

    /// Like [`Self::value`], where Suricata takes a leading zero for octal.
    pub fn c_value(&self, text: &str, range: std::ops::RangeInclusive<i64>) -> Parsed<Value> {
        let octal = octal(text).filter(|number| range.contains(number));
        octal.map_or_else(|| self.value(text, range), |number| Ok(Value::Number(number)))
    }

    /// A number within `range`, or a name.
    pub fn value(&self, text: &str, range: std::ops::RangeInclusive<i64>) -> Parsed<Value> {
        if !is_name(text) {
            return number(text, range).map(Value::Number);
        }
        let index = self.0.iter().rposition(|name| name == text);
        index.map(|index| Value::Variable(index as Variable)).ok_or_else(|| {
            expected("a number, or a name from an earlier byte_extract or byte_math", text)
        })
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
}
