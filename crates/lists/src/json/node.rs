//! JSON values as slices of their file, each parsed when it is asked.

use std::borrow::Cow;

use sanitizer_policy::json::RawMembers;
use serde_json::value::RawValue;

use crate::comments::lines;
use crate::tally::Place;

/// A key and its value.
pub type Member<'a> = (Cow<'a, str>, Node<'a>);

/// A value that is known to be JSON, as a slice of the file.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub file: &'a str,
    pub text: &'a str,
}

impl Place for Node<'_> {
    fn line(self) -> usize {
        // With the value's first byte, so that its line is not empty.
        lines(&self.file[..=self.offset()]).count()
    }
}

impl<'a> Node<'a> {
    pub fn offset(self) -> usize {
        self.text.as_ptr().addr() - self.file.as_ptr().addr()
    }

    fn child(self, value: &'a RawValue) -> Self {
        Self { text: value.get(), ..self }
    }

    /// A string, or a number as it is written. `None` for a list or an object.
    pub fn scalar(self) -> Option<Cow<'a, str>> {
        match self.text.as_bytes()[0] {
            b'{' | b'[' => None,
            b'"' if self.text.contains('\\') => {
                Some(serde_json::from_str::<String>(self.text).unwrap_or_default().into())
            }
            b'"' => Some(self.text[1..self.text.len() - 1].into()),
            b'n' => Some("".into()),
            _ => Some(self.text.into()),
        }
    }

    pub fn is_list(self) -> bool {
        self.text.starts_with('[')
    }

    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        let items: Vec<&RawValue> = serde_json::from_str(self.text).unwrap_or_default();
        items.into_iter().map(move |item| self.child(item))
    }

    /// An object's members. Any other value has none.
    pub fn members(self) -> Vec<Member<'a>> {
        let pairs = serde_json::from_str(self.text).map_or(Vec::new(), |RawMembers(pairs)| pairs);
        let member =
            |(key, value)| (self.child(key).scalar().unwrap_or_default(), self.child(value));
        pairs.into_iter().map(member).collect()
    }
}
