//! A rule from flags, which have the names of its keys.

use anyhow::{Result, anyhow};
use sanitizer_policy::{Rule, json};
use serde_json::{Map, Value};

#[derive(clap::Args)]
#[group(id = "rule", requires = "action")]
#[command(next_help_heading = "One rule, in place of JSON; lists have commas")]
pub struct Flags {
    /// pass, drop, reject, or another action
    #[arg(long)]
    action: Option<String>,
    #[arg(long)]
    name: Option<String>,
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    #[arg(long, value_name = "NUMBER")]
    priority: Option<u32>,
    /// in or out
    #[arg(long)]
    direction: Option<String>,
    #[arg(long, value_name = "IF", value_delimiter = ',')]
    interface: Vec<String>,
    /// A name or a number
    #[arg(long, value_delimiter = ',')]
    protocol: Vec<String>,
    /// An address, a prefix, a range or @set
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    src: Vec<String>,
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    dst: Vec<String>,
    /// A port, or a range such as 6000-6010
    #[arg(long, value_name = "PORT", value_delimiter = ',')]
    src_port: Vec<String>,
    #[arg(long, value_name = "PORT", value_delimiter = ',')]
    dst_port: Vec<String>,
    /// new, established, related or invalid
    #[arg(long, value_delimiter = ',')]
    state: Vec<String>,
    /// Make events of its drops
    #[arg(long)]
    log: bool,
}

impl Flags {
    /// `None` if no flag was given.
    pub fn rule(self) -> Option<Result<Rule>> {
        let item =
            |text: &String| text.trim().parse::<u32>().map_or(text.trim().into(), Value::from);
        let list = |texts: &[String], item: &dyn Fn(&String) -> Value| {
            Value::from_iter(texts.iter().map(item))
        };
        let keys = [
            ("action", self.action?.into()),
            ("name", self.name.into()),
            ("description", self.description.into()),
            ("priority", self.priority.into()),
            ("direction", self.direction.into()),
            ("interface", self.interface.into()),
            ("protocol", list(&self.protocol, &item)),
            ("src", list(&self.src, &item)),
            ("dst", list(&self.dst, &item)),
            ("src_port", list(&self.src_port, &item)),
            ("dst_port", list(&self.dst_port, &item)),
            ("state", list(&self.state, &item)),
            ("log", self.log.then_some(true).into()),
        ];
        let is_given =
            |value: &Value| !value.is_null() && value.as_array().is_none_or(|it| !it.is_empty());
        let given = Map::from_iter(
            keys.into_iter().filter(|it| is_given(&it.1)).map(|(key, it)| (key.into(), it)),
        );
        // The place of an error in this text would mean nothing to the user.
        Some(
            json::read_rule(&Value::Object(given).to_string())
                .map_err(|error| anyhow!(error.cause)),
        )
    }
}
