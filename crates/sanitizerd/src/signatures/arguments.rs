//! The flags that the daemon and `replay` share.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use ipnet::IpNet;
use sanitizer_ids::Detector;
use sanitizer_signatures::Variables;

use super::inputs::Inputs;
use super::listing::Listing;
use super::{Findings, Surroundings};

#[derive(clap::Args)]
#[group(id = "signature-flags")]
#[command(next_help_heading = "Signatures")]
pub struct Arguments {
    /// Snort or Suricata rules: a file, or a folder's *.rules; may be repeated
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
    ) -> Result<Option<Arc<Detector>>> {
        let mut inputs = self.unread(home)?;
        inputs.read_paths().context("--signatures")?;
        let (listing, loaded) = Listing::load(inputs);
        if !self.paths.is_empty() {
            listing.log();
            listing.needs.findings(surroundings).log_since(&Findings::default());
        }
        Ok(loaded.compile())
    }

    pub(super) fn unread(&self, home: &[IpNet]) -> Result<Inputs> {
        let variables = Variables::new(&self.variables).context("--var")?;
        variables.warnings().for_each(|warning| tracing::warn!("--var: {warning}"));
        Ok(Inputs::new(self.paths.clone(), variables, home.to_vec()))
    }
}
