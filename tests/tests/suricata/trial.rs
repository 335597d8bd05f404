//! Runs both detectors on one capture and one file of rules.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sanitizer_tests::capture::Capture;
use sanitizer_tests::program::{built, run};
use serde_json::Value;
use tempfile::TempDir;

/// A folder that is kept if the test fails.
pub struct Trial(TempDir);

impl Trial {
    pub fn new(capture: &Capture, rules: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("input.pcap"), &capture.bytes).unwrap();
        fs::write(folder.path().join("test.rules"), rules).unwrap();
        Self(folder)
    }

    /// With the configuration that Suricata ships.
    pub fn suricata(&self) -> Vec<Value> {
        let program = find_suricata();
        let shipped = program.ancestors().nth(3).unwrap().join("etc/suricata");
        let settings = [
            format!("classification-file={}", shipped.join("classification.config").display()),
            format!("reference-config-file={}", shipped.join("reference.config").display()),
            "threshold-file=/dev/null".into(),
            "unix-command.enabled=no".into(),
            // By default it reports only 15 alerts for one packet.
            "packet-alert-max=250".into(),
            // Hyperscan takes longer to compile the rules than it saves.
            "mpm-algo=ac".into(),
            "spm-algo=bm".into(),
        ];
        let mut command = Command::new(&program);
        command.current_dir(self.0.path()).arg("-c").arg(shipped.join("suricata.yaml"));
        command.args("-r input.pcap -S test.rules -l . --runmode single".split(' '));
        run(command.args(settings.iter().flat_map(|setting| ["--set", setting]))).ok();
        self.alerts("eve.json")
    }

    pub fn sanitizer(&self, more: &[&str]) -> Vec<Value> {
        let mut command = Command::new(built("sanitizerd"));
        command.args("replay input.pcap --signatures test.rules --eve ours.json".split(' '));
        run(command.current_dir(self.0.path()).args(more)).ok();
        self.alerts("ours.json")
    }

    fn alerts(&self, file: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.0.path().join(file)).unwrap();
        let alerts = text.lines().filter(|line| line.contains(r#""event_type":"alert""#));
        alerts.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("the capture, the rules and the alerts are in {}", self.0.path().display());
        }
    }
}

fn find_suricata() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).find_map(|it| it.join("suricata").canonicalize().ok());
    found.expect("suricata is not on PATH; use tests/run")
}

pub fn sid(alert: &Value) -> u32 {
    alert["alert"]["signature_id"].as_u64().unwrap() as u32
}
