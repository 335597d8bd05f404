//! The `vars` of a `suricata.yaml`.
//!
//! It is read as events, since Suricata allows a key twice, and no alias should be expanded.

use std::collections::HashMap;

use sanitizer_text::{printable, quoted};
use yaml_rust2::parser::{Event, Parser, Tag};

use crate::limits::NESTING;
use crate::load::Content;
use crate::values::Parsed;
use crate::{Source, VariableError, Variables};

pub const NO_VARIABLES: &str = "it has no address-groups or port-groups under `vars`";
const GROUPS: [&str; 4] =
    ["vars.address-groups.", "vars.port-groups.", "vars.address_groups.", "vars.port_groups."];

/// Keys are paths, such as `vars.port-groups.HTTP_PORTS`.
pub enum Item {
    Variable {
        key: String,
        value: String,
    },
    /// A file whose settings belong under a key, or with an empty one at the top.
    Include {
        file: String,
        within: String,
    },
}

impl Variables {
    /// Like [`Self::new`], after the variables of those sources that are YAML.
    pub fn with_sources<'a>(
        sources: impl IntoIterator<Item = &'a Source>,
        assignments: &[String],
    ) -> Result<Self, VariableError> {
        let mut all = Vec::new();
        for source in sources.into_iter().filter(|source| holds_variables(source)) {
            let fault = |cause| VariableError::Settings { file: printable(&source.name), cause };
            let items = parse(&source.text, "").map_err(fault)?;
            if items.is_empty() {
                return Err(fault(NO_VARIABLES.into()));
            }
            for item in items {
                let Item::Variable { key, value } = item else {
                    return Err(fault("it includes a file, which only sanctl can follow".into()));
                };
                all.push(format!("{}={value}", variable(&key).unwrap_or_default()));
            }
        }
        Self::new(all.iter().chain(assignments))
    }

    /// Where a user should look for a fault that [`Self::with_sources`] has found.
    pub fn origin<'a>(sources: impl IntoIterator<Item = &'a Source>) -> String {
        let mut files = sources.into_iter().filter(|source| holds_variables(source)).peekable();
        let Some(_) = files.peek() else { return "--var".into() };
        let names = Vec::from_iter(files.map(|source| printable(&source.name)));
        format!("the variables of {} and --var", names.join(", "))
    }
}

fn holds_variables(source: &Source) -> bool {
    Content::of_path(&source.name) == Content::Variables
}

fn variable(key: &str) -> Option<&str> {
    GROUPS.iter().find_map(|group| key.strip_prefix(group))
}

/// YAML that [`parse`] reads as these keys and values.
pub fn write(variables: &[(String, String)]) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', "''"));
    variables.iter().map(|(key, value)| format!("{}: {}\n", quote(key), quote(value))).collect()
}

/// The variables and includes of a file whose settings belong under the key `within`.
pub fn parse(text: &str, within: &str) -> Parsed<Vec<Item>> {
    let (parser, anchors, items) = (Parser::new_from_str(text), HashMap::new(), Vec::new());
    let mut reader = Reader { parser, anchors, items, line: 0, room: text.len() * 4 };
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(reader.items),
            event => reader.node(event, within, 0)?,
        }
    }
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    /// The values of the anchored scalars, and of the anchored variables.
    anchors: HashMap<usize, String>,
    items: Vec<Item>,
    line: usize,
    /// For the values that aliases repeat.
    room: usize,
}

impl Reader<'_> {
    fn next(&mut self) -> Parsed<Event> {
        let (event, place) = self.parser.next_token().map_err(|error| {
            format!("line {}: it is not YAML: {}", error.marker().line(), printable(error.info()))
        })?;
        self.line = place.line();
        Ok(event)
    }

    fn fault<T>(&self, cause: &str) -> Parsed<T> {
        Err(format!("line {}: {cause}", self.line))
    }

    /// Reads the node that begins with an event.
    fn node(&mut self, event: Event, key: &str, depth: usize) -> Parsed {
        let (parent, last) = key.rsplit_once('.').unwrap_or(("", key));
        let is_of_variables = |key: &str| key.is_empty() || key.split('.').next() == Some("vars");
        let include = |file, within: &str| Item::Include { file, within: within.into() };
        match event {
            _ if depth > NESTING => return self.fault("it is nested too deeply"),
            event if variable(key).is_some() && last != "include" => {
                let value = self.value(event, last, depth)?;
                self.items.push(Item::Variable { key: key.into(), value });
            }
            Event::Scalar(file, ..) if last == "include" && is_of_variables(parent) => {
                self.items.push(include(file, parent));
            }
            Event::Scalar(file, _, _, Some(Tag { suffix, .. })) if suffix == "include" => {
                self.items.extend(is_of_variables(key).then(|| include(file, key)));
            }
            Event::Scalar(value, _, anchor @ 1.., _) => _ = self.anchors.insert(anchor, value),
            Event::Alias(_) if is_of_variables(key) => {
                return self.fault("an alias under `vars` can stand only for a variable's value");
            }
            Event::SequenceStart(..) => loop {
                match self.next()? {
                    Event::SequenceEnd => break,
                    event => self.node(event, key, depth + 1)?,
                }
            },
            Event::MappingStart(..) => loop {
                let name = match self.next()? {
                    Event::MappingEnd => break,
                    Event::Scalar(name, ..) => name,
                    _ => return self.fault("a key must be text"),
                };
                let inner = if key.is_empty() { name } else { format!("{key}.{name}") };
                let event = self.next()?;
                self.node(
                    event,
                    if is_of_variables(&inner) || inner == "include" { &inner } else { "other" },
                    depth + 1,
                )?;
            },
            _ => {}
        }
        Ok(())
    }

    /// A variable's value, in the syntax of a header.
    fn value(&mut self, event: Event, name: &str, depth: usize) -> Parsed<String> {
        let (value, anchor) = match event {
            Event::Scalar(value, _, anchor, None) if !value.trim().is_empty() => {
                (Vec::from_iter(value.split_whitespace()).join(" "), anchor)
            }
            Event::Alias(anchor)
                if self.anchors.get(&anchor).is_some_and(|it| it.len() <= self.room) =>
            {
                self.room -= self.anchors[&anchor].len();
                (self.anchors[&anchor].clone(), 0)
            }
            Event::SequenceStart(anchor, None) if depth <= NESTING => {
                let mut members = Vec::new();
                loop {
                    match self.next()? {
                        Event::SequenceEnd => break (format!("[{}]", members.join(",")), anchor),
                        event => members.push(self.value(event, name, depth + 1)?),
                    }
                }
            }
            _ => {
                let remedy = "write addresses or ports, in quotes if they have a \"!\"";
                return self
                    .fault(&format!("{} has no value that can be used; {remedy}", quoted(name)));
            }
        };
        self.anchors.extend((anchor > 0).then(|| (anchor, value.clone())));
        Ok(value)
    }
}
