//! JSON values that know their place: each is a slice of the document, parsed when it is asked.

use std::collections::HashSet;

use sanitizer_text::quoted;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Error;
use super::raw_members::RawMembers;
use super::syntax::{COMMENT, EMPTY, check_syntax, error_at};

/// One value of a document.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    document: &'a str,
    text: &'a str,
}

/// A key of an object, with its value.
pub struct Member<'a> {
    pub name: String,
    pub key: Node<'a>,
    pub value: Node<'a>,
}

impl<'a> Node<'a> {
    /// Checks the syntax of a whole document.
    pub fn parse(document: &'a str) -> Result<Self, Error> {
        let text = check_syntax(document).map_err(|mut error| {
            error.cause += match error.cause.as_str() {
                EMPTY => r#"; the least is {"version": "1"}"#,
                COMMENT => r#"; use "description" or "metadata""#,
                _ => "",
            };
            error
        })?;
        Ok(Self { document, text })
    }

    /// An error that points here.
    pub fn error(self, cause: impl Into<String>) -> Error {
        let offset = self.text.as_ptr().addr() - self.document.as_ptr().addr();
        error_at(self.document, offset, cause.into())
    }

    /// An error that says what should stand here.
    pub fn expected(self, what: &str) -> Error {
        let found = match self.text.as_bytes()[0] {
            b'{' => "an object".to_owned(),
            b'[' => "a list".to_owned(),
            b'"' => self.decode().map_or("a broken escape".into(), |text: String| quoted(&text)),
            _ => self.text.chars().take(40).collect(),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    pub fn is_string(self) -> bool {
        self.text.starts_with('"')
    }

    pub fn is_object(self) -> bool {
        self.text.starts_with('{')
    }

    pub fn string(self) -> Result<String, Error> {
        self.decode().ok_or_else(|| self.expected("a string"))
    }

    pub fn boolean(self) -> Result<bool, Error> {
        self.decode().ok_or_else(|| self.expected("true or false"))
    }

    pub fn number(self) -> Result<u32, Error> {
        self.decode().ok_or_else(|| self.expected("a whole number from 0 to 4294967295"))
    }

    pub fn large_number(self) -> Result<u64, Error> {
        self.decode().ok_or_else(|| self.expected("a whole number"))
    }

    pub fn fraction(self) -> Result<f64, Error> {
        self.decode().ok_or_else(|| self.expected("a number"))
    }

    /// Reads a string with `parse`, whose error is the cause.
    pub fn parse_string<T>(self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Error> {
        parse(&self.string()?).map_err(|cause| self.error(cause))
    }

    pub fn list(self) -> Result<Vec<Self>, Error> {
        let items: Vec<&RawValue> = self.decode().ok_or_else(|| self.expected("a list"))?;
        Ok(items.into_iter().map(|item| self.child(item)).collect())
    }

    /// The items of a list, or else this value alone.
    pub fn items(self) -> Vec<Self> {
        if self.text.starts_with('[') { self.list().unwrap_or_default() } else { vec![self] }
    }

    /// The members of an object, none of them twice.
    pub fn members(self) -> Result<Vec<Member<'a>>, Error> {
        let members = self.all_members()?;
        let mut seen = HashSet::new();
        match members.iter().find(|member| !seen.insert(&member.name)) {
            Some(again) => {
                Err(again.key.error(format!("the key {} is repeated", quoted(&again.name))))
            }
            None => Ok(members),
        }
    }

    /// The first value under `name`, if this is an object that has one.
    pub fn get(self, name: &str) -> Option<Self> {
        let mut members = self.all_members().ok()?.into_iter();
        members.find(|member| member.name == name).map(|member| member.value)
    }

    fn all_members(self) -> Result<Vec<Member<'a>>, Error> {
        let RawMembers(pairs) = self.decode().ok_or_else(|| self.expected("an object"))?;
        let member = |(key, value)| {
            let (key, value) = (self.child(key), self.child(value));
            Ok(Member { name: key.string()?, key, value })
        };
        pairs.into_iter().map(member).collect()
    }

    fn child(self, value: &'a RawValue) -> Self {
        Self { text: value.get(), ..self }
    }

    fn decode<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.text).ok()
    }
}

impl Member<'_> {
    /// The error for a key that is none of `known`.
    pub fn unknown<'k>(&self, known: impl IntoIterator<Item = &'k str>) -> Error {
        self.key.error(sanitizer_text::unknown("key", &self.name, known.into_iter()))
    }

    /// Names this key in an error about its value.
    pub fn blame(&self, error: Error) -> Error {
        Error { cause: format!("{}: {}", self.name, error.cause), ..error }
    }
}

/// An object whose keys are all known.
pub struct Fields<'a>(Node<'a>);

impl<'a> Fields<'a> {
    pub fn of(node: Node<'a>, known: &[&str]) -> Result<Self, Error> {
        match node.members()?.iter().find(|member| !known.contains(&member.name.as_str())) {
            Some(member) => Err(member.unknown(known.iter().copied())),
            None => Ok(Self(node)),
        }
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl Fn(Node<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let blame = |error: Error| Error { cause: format!("{key}: {}", error.cause), ..error };
        self.0.get(key).map(read).transpose().map_err(blame)
    }

    pub fn required<T>(
        &self,
        key: &str,
        read: impl Fn(Node<'a>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.optional(key, read)?
            .ok_or_else(|| self.0.error(format!("the key \"{key}\" is missing")))
    }
}
