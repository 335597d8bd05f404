//! All that decides which signatures are in force, and the changes that can be made to it.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};
use sanitizer_api::etag::etag_of_bytes;
use sanitizer_api::{ErrorReason, Failure};
use sanitizer_signatures::{Registry, Variables, files};
use sanitizer_text::quoted;

use crate::model::{Bundle, Effect, Overrides, Selector};
use crate::store::Edit;
use crate::store::messages::encode_overrides;

const MAX_UPLOADS: usize = 256;
const MAX_UPLOADED_BYTES: u64 = 256 << 20;
const MAX_OVERRIDES: usize = 100_000;
/// The edits of overrides that a line of the log names.
const EDITS_LOGGED: usize = 100;

/// The files' texts are kept, so that only a reload reads the files. Clones share the texts.
#[derive(Clone)]
pub struct Inputs {
    paths: Vec<PathBuf>,
    /// One for each path.
    read: Vec<Arc<Bundle>>,
    pub uploads: BTreeMap<String, Arc<Bundle>>,
    pub overrides: Overrides,
    /// `--var`.
    assignments: Vec<String>,
    /// By those, and by the sources that are YAML.
    given_variables: Variables,
    home: Vec<IpNet>,
    pub registry: Arc<Registry>,
}

pub enum Change {
    Reload,
    Upload(Arc<Bundle>),
    Delete(String),
    /// In order. `None` removes an override.
    Override(Vec<(Selector, Option<Effect>)>),
    Home(Vec<IpNet>),
}

impl Inputs {
    pub fn new(
        paths: Vec<PathBuf>,
        assignments: Vec<String>,
        home: Vec<IpNet>,
        registry: Arc<Registry>,
    ) -> Self {
        let (read, uploads, overrides, given_variables) = Default::default();
        Self { paths, read, uploads, overrides, assignments, given_variables, home, registry }
    }

    pub fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    pub fn read_paths(&mut self) -> Result<(), files::Error> {
        let (before, mut reader) = (std::mem::take(&mut self.read), files::Reader::default());
        for (index, path) in self.paths.iter().enumerate() {
            let bundle = Bundle::new(path.display().to_string(), None, reader.read(path)?);
            let same = before.get(index).filter(|old| old.checksum == bundle.checksum);
            self.read.push(same.cloned().unwrap_or_else(|| Arc::new(bundle)));
        }
        Ok(())
    }

    /// Works the variables out anew, after the sources have changed.
    fn settle_variables(&mut self) -> anyhow::Result<()> {
        let sources = || self.bundles().flat_map(|bundle| &bundle.files);
        let variables = Variables::with_sources(sources(), &self.assignments);
        self.given_variables = variables.with_context(|| Variables::origin(sources()))?;
        Ok(())
    }

    pub fn settle_variables_at_start(&mut self) -> anyhow::Result<()> {
        self.settle_variables()?;
        self.given_variables.warnings().for_each(|warning| tracing::warn!("--var: {warning}"));
        Ok(())
    }

    /// In the order of loading.
    pub fn bundles(&self) -> impl Iterator<Item = &Arc<Bundle>> {
        self.read.iter().chain(self.uploads.values())
    }

    pub fn variables(&self) -> Variables {
        self.given_variables.clone().with_host_addresses(self.home.iter().copied())
    }

    pub fn sets_home_net(&self) -> bool {
        self.given_variables.sets_home_net()
    }

    pub fn home_net(&self) -> Vec<String> {
        let set = self.variables().home_net();
        let v4 = set.v4.ranges().iter().flat_map(|&(first, last)| {
            Ipv4Subnets::new(Ipv4Addr::from_bits(first), Ipv4Addr::from_bits(last), 0)
        });
        let v6 = set.v6.ranges().iter().flat_map(|&(first, last)| {
            Ipv6Subnets::new(Ipv6Addr::from_bits(first), Ipv6Addr::from_bits(last), 0)
        });
        v4.map(IpNet::V4).chain(v6.map(IpNet::V6)).map(|prefix| prefix.to_string()).collect()
    }

    pub fn etag(&self) -> String {
        let mut bytes = self.home_net().join(",").into_bytes();
        self.bundles().for_each(|bundle| bytes.extend(bundle.checksum.as_bytes()));
        bytes.extend(encode_overrides(&self.overrides));
        etag_of_bytes(&bytes)
    }

    pub fn after(&self, change: &Change) -> Result<Self, Failure> {
        let mut next = self.clone();
        match change {
            Change::Reload => next
                .read_paths()
                .map_err(|error| Failure::new(ErrorReason::SourceUnreadable, error.to_string()))?,
            Change::Upload(bundle) => _ = next.uploads.insert(bundle.name.clone(), bundle.clone()),
            Change::Delete(name) => {
                next.uploads.remove(name).ok_or_else(|| {
                    let cause = format!("no signatures were uploaded as {}", quoted(name));
                    Failure::of_field(ErrorReason::SourceNotFound, "name", cause)
                })?;
            }
            Change::Override(edits) => {
                for (selector, effect) in edits {
                    next.overrides.0.remove(selector);
                    next.overrides.0.extend(effect.map(|effect| (selector.clone(), effect)));
                }
            }
            Change::Home(home) => next.home.clone_from(home),
        }
        next.settle_variables().map_err(|error| {
            let is_of_paths = matches!(change, Change::Reload);
            let reason =
                if is_of_paths { ErrorReason::SourceUnreadable } else { ErrorReason::InvalidField };
            Failure::new(reason, format!("{error:#}"))
        })?;
        next.check_limits().map(|()| next)
    }

    fn check_limits(&self) -> Result<(), Failure> {
        let bytes = self.uploads.values().map(|bundle| bundle.size_bytes()).sum();
        for (count, limit, what) in [
            (self.uploads.len() as u64, MAX_UPLOADS as u64, "uploaded sources"),
            (bytes, MAX_UPLOADED_BYTES, "bytes of uploaded signatures"),
            (self.overrides.0.len() as u64, MAX_OVERRIDES as u64, "overrides"),
        ] {
            if count > limit {
                let cause = format!("there would be {count} {what}, and the limit is {limit}");
                return Err(Failure::new(ErrorReason::LimitExceeded, cause));
            }
        }
        Ok(())
    }
}

impl Change {
    /// Whether it can lose signatures that its author did not name.
    pub fn replaces_text(&self) -> bool {
        matches!(self, Self::Reload | Self::Upload(_))
    }

    /// What the store must keep of it, given the inputs after it.
    pub fn edit<'a>(&'a self, after: &'a Inputs) -> Option<Edit<'a>> {
        match self {
            Self::Upload(bundle) => Some(Edit::PutSignatureSource(bundle)),
            Self::Delete(name) => Some(Edit::ForgetSignatureSource(name)),
            Self::Override(_) => Some(Edit::PutSignatureOverrides(&after.overrides)),
            Self::Reload | Self::Home(_) => None,
        }
    }

    /// For the log.
    pub fn describe(&self) -> String {
        match self {
            Self::Reload => "reload signatures".into(),
            Self::Upload(bundle) => format!("upload signatures {:?}", bundle.name),
            Self::Delete(name) => format!("delete signatures {name:?}"),
            Self::Home(_) => "change HOME_NET".into(),
            Self::Override(edits) => {
                let describe = |(selector, effect): &(Selector, _)| match effect {
                    Some(Effect::Disable) => format!("disable {selector}"),
                    Some(Effect::Enable) => format!("enable {selector}"),
                    Some(Effect::Drop) => format!("drop {selector}"),
                    None => format!("reset {selector}"),
                };
                let mut named: Vec<_> = edits.iter().take(EDITS_LOGGED).map(describe).collect();
                if edits.len() > EDITS_LOGGED {
                    named.push(format!("and {} more", edits.len() - EDITS_LOGGED));
                }
                format!("override signatures: {}", named.join(", "))
            }
        }
    }
}
