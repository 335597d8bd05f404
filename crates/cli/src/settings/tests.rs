use clap::{CommandFactory, Parser};

use super::*;

#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Program {
    #[command(flatten)]
    config: Config,
    #[arg(long = "interface", required = true)]
    interfaces: Vec<String>,
    #[arg(long, default_value = "unix:/default")]
    listen: Vec<String>,
    #[arg(long)]
    policy: Option<PathBuf>,
    #[arg(long, default_value = "auto", value_parser = ["auto", "native"])]
    xdp_mode: String,
    #[arg(long, default_value = "1")]
    max_flows: u16,
    #[arg(long)]
    ephemeral: bool,
    #[arg(long, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
    midstream: bool,
    #[command(subcommand)]
    command: Option<Subcommand>,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    Doctor {
        #[command(flatten)]
        config: Config,
        #[arg(long)]
        interface: Vec<String>,
    },
}

/// Returns the file's folder too.
fn with(file: impl AsRef<[u8]>, flags: &str) -> (Result<Program, String>, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("settings.toml");
    std::fs::write(&path, file).unwrap();
    let line = format!("program {flags} --config {}", path.display());
    let mut words = line.split_whitespace().map(OsString::from).collect();
    let outcome = insert(&Program::command(), &mut words).map_err(|error| error.to_string());
    (outcome.map(|_| Program::try_parse_from(words).unwrap()), folder.path().to_owned())
}

const FULL: &str = r#"
    interface = ["eth0", "--eth1"]
    listen = ["unix:api.sock", "unix:/run/api.sock", "edge=unix://b", "localhost:1"]
    policy = "policy.json"
    xdp_mode = "native"
    max-flows = 0x1_00
    ephemeral = true"#;

#[test]
fn every_kind_of_flag_is_a_setting_and_paths_start_at_the_file() {
    let (program, folder) = with(FULL, "");
    let (program, shown) = (program.unwrap(), folder.display());
    assert_eq!(program.interfaces, ["eth0", "--eth1"]);
    let (first, named) = (format!("unix:{shown}/api.sock"), format!("edge=unix:{shown}/b"));
    assert_eq!(program.listen, [&first, "unix:/run/api.sock", &named, "localhost:1"]);
    assert_eq!(program.policy, Some(folder.join("policy.json")));
    assert_eq!((&*program.xdp_mode, program.max_flows, program.ephemeral), ("native", 256, true));
}

#[test]
fn a_flag_replaces_its_setting_even_with_the_default_value() {
    let program = with(FULL, "--interface lo --xdp-mode auto --policy own.json").0.unwrap();
    assert_eq!(program.interfaces, ["lo"]);
    assert_eq!(program.policy, Some("own.json".into()));
    assert_eq!((&*program.xdp_mode, program.max_flows), ("auto", 256));
}

#[test]
fn a_subcommand_takes_the_settings_that_it_has_flags_for() {
    let Some(Subcommand::Doctor { interface, .. }) = with(FULL, "doctor").0.unwrap().command else {
        panic!("the subcommand was lost");
    };
    assert_eq!(interface, ["eth0", "--eth1"]);
}

#[test]
fn a_file_from_windows_is_read() {
    let text = "\u{feff}interface = 'zürich'\r\nephemeral = false\r\n";
    let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let program = with(bytes, "").0.unwrap();
    assert_eq!((program.interfaces, program.ephemeral), (vec!["zürich".to_owned()], false));
}

#[test]
fn mistakes_have_their_line_even_where_a_flag_wins() {
    for (text, expected) in [
        ("interfaces = 'a'", r#"2: unknown setting "interfaces"; the nearest is "interface""#),
        ("config = 'other.toml'", r#"2: unknown setting "config""#),
        ("xdp-mode = 'nativ'", r#"2: xdp-mode: unknown value "nativ"; the nearest is "native""#),
        ("max-flows = 70000", r#"2: max-flows: "70000": 70000 is not in 0..=65535"#),
        ("max-flows = [1]", "2: max-flows: expected one value, not a list"),
        ("max-flows = 1\nmax_flows = 2", "3: max-flows is set twice"),
        ("ephemeral = 'no'", "2: ephemeral: expected true or false"),
        ("interface = [\n'a',\ntrue]", "4: interface: expected a string or a number"),
        ("listen = []", "2: listen: the list is empty"),
        ("policy = ''", r#"2: policy: "" is not a valid value"#),
        ("policy = /etc/policy.json", "2: not TOML: "),
        ("policy = “a.json”", "2: not TOML: there is a curly quote (U+201C)"),
        ("policy =\u{a0}'a.json'", "2: not TOML: there is a special space (U+00A0)"),
        ("[api]\nlisten = 'a'", "2: settings have no sections"),
    ] {
        let error = with(format!("# Settings\n{text}"), "--max-flows 5").0.err().unwrap();
        assert!(error.contains(&format!("settings.toml:{expected}")), "{error}");
    }
}

#[test]
fn a_switch_that_is_on_by_default_can_be_turned_off() {
    for (file, flags, expected) in [
        ("", "", true),
        ("midstream = true", "", true),
        ("midstream = false", "", false),
        ("midstream = false", "--midstream", true),
        ("midstream = true", "--midstream=false", false),
    ] {
        let (program, _) = with(file, &format!("--interface eth0 {flags}"));
        assert_eq!(program.unwrap().midstream, expected, "{file} {flags}");
    }
    let error = with("midstream = 'no'", "").0.err().unwrap();
    assert!(error.ends_with("midstream: expected true or false"), "{error}");
}
