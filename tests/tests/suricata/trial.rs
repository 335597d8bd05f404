//! Runs both detectors on one capture and one file of rules.

use std::fs;
use std::process::Command;

use sanitizer_tests::program::{run, suricata_settings};
use sanitizer_tests::replay::Replayed;
use serde_json::Value;
use tempfile::TempDir;

/// A folder that is kept if the test fails.
pub struct Trial(TempDir);

impl Trial {
    pub fn new(capture: &[u8], rules: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("input.pcap"), capture).unwrap();
        fs::write(folder.path().join("test.rules"), rules).unwrap();
        Self(folder)
    }

    /// With the configuration that Suricata ships.
    pub fn suricata(&self) -> Vec<Value> {
        let shipped = suricata_settings();
        let settings = [
            format!("classification-file={}", shipped.join("classification.config").display()),
            format!("reference-config-file={}", shipped.join("reference.config").display()),
            "threshold-file=/dev/null".into(),
            "unix-command.enabled=no".into(),
            // By default it reports only 15 alerts for one packet.
            "packet-alert-max=250".into(),
            "stream.reassembly.randomize-chunk-size=no".into(),
            "app-layer.protocols.http.libhtp.default-config.randomize-inspection-sizes=no".into(),
            // Hyperscan takes longer to compile the rules than it saves.
            "mpm-algo=ac".into(),
            "spm-algo=bm".into(),
        ];
        let mut command = Command::new("suricata");
        command.current_dir(self.0.path()).arg("-c").arg(shipped.join("suricata.yaml"));
        command.args("-r input.pcap -S test.rules -l . -k none --runmode single".split(' '));
        run(command.args(settings.iter().flat_map(|setting| ["--set", setting]))).ok();
        let text = fs::read_to_string(self.0.path().join("eve.json")).unwrap();
        let alerts = text.lines().filter(|line| line.contains(r#""event_type":"alert""#));
        alerts.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn sanitizer(&self, arguments: &str) -> Vec<Value> {
        let [capture, rules] = ["input.pcap", "test.rules"].map(|name| self.0.path().join(name));
        Replayed::files(&capture, &rules, arguments).alerts
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!(
                "the capture, the rules and Suricata's alerts are in {}",
                self.0.path().display()
            );
        }
    }
}
