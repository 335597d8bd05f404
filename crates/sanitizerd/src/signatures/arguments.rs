//! The flags that the daemon and `replay` share.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use ipnet::IpNet;
use sanitizer_ids::Detector;
use sanitizer_signatures::Registry;

use super::inputs::Inputs;
use super::listing::Listing;
use super::{Findings, Surroundings};
use crate::sets::SetsInForce;

#[derive(clap::Args)]
#[group(id = "signature-flags")]
#[command(next_help_heading = "Signatures")]
pub struct Arguments {
    /// Snort or Suricata rules: a file, a folder's *.rules, or a .tar.gz; or a suricata.yaml for
    /// its vars; may be repeated
    #[arg(long = "signatures", value_name = "FILE_OR_DIR")]
    pub paths: Vec<PathBuf>,
    /// Set a variable of the rules, such as HOME_NET=[10.0.0.0/8]; may be repeated
    #[arg(long = "var", value_name = "NAME=VALUE")]
    variables: Vec<String>,
    /// Write alerts to this file, as lines of EVE JSON
    #[arg(long, value_name = "FILE")]
    pub eve: Option<PathBuf>,
}

impl Arguments {
    /// Loads the files once. `home` joins the default `HOME_NET`. `None` if no signature loads.
    pub fn load(
        &self,
        home: &[IpNet],
        surroundings: &Surroundings,
        sets: &SetsInForce,
    ) -> Result<Option<Arc<Detector>>> {
        let mut inputs = self.unread(home, Arc::default());
        inputs.registry.use_sets(Box::new(sets.clone()));
        inputs.read_paths().context("--signatures")?;
        inputs.settle_variables_at_start()?;
        let (listing, loaded) = Listing::load(inputs);
        if !self.paths.is_empty() {
            listing.log();
            listing.needs.findings(surroundings).log_since(&Findings::default());
        }
        Ok(loaded.compile())
    }

    pub(super) fn unread(&self, home: &[IpNet], registry: Arc<Registry>) -> Inputs {
        Inputs::new(self.paths.clone(), self.variables.clone(), home.to_vec(), registry)
    }
}
