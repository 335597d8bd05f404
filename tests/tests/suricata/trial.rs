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

    pub fn suricata(&self) -> Vec<Value> {
        self.run_suricata(&[]).into_iter().filter(|event| event["event_type"] == "alert").collect()
    }

    /// With what is optional in Suricata, and always on here.
    pub fn suricata_records(&self) -> Vec<Value> {
        self.run_suricata(&[
            "stream.midstream=true",
            "outputs.1.eve-log.community-id=true",
            "outputs.1.eve-log.types.7.files.force-hash.0=md5",
            "outputs.1.eve-log.types.7.files.force-hash.1=sha1",
            "outputs.1.eve-log.types.7.files.force-hash.2=sha256",
            "app-layer.protocols.tls.ja3-fingerprints=yes",
            "app-layer.protocols.tls.ja4-fingerprints=yes",
            "app-layer.protocols.ssh.hassh=yes",
        ])
    }

    /// With the configuration that Suricata ships.
    fn run_suricata(&self, more_settings: &[&str]) -> Vec<Value> {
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
        command.args(more_settings.iter().flat_map(|setting| ["--set", setting]));
        run(command.args(settings.iter().flat_map(|setting| ["--set", setting]))).ok();
        let text = fs::read_to_string(self.0.path().join("eve.json")).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn sanitizer_records(&self) -> Vec<Value> {
        Replayed::files(&self.0.path().join("input.pcap"), "".as_ref(), "--eve-types all").records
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
