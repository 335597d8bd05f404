//! The kernel leaps over runs of one byte, and must miss nothing at their ends.

use std::fmt::Write;

use sanitizer_tests::conversation::{CLIENT, Conversation, SERVER};
use sanitizer_tests::packet::{Packet, TCP};

use super::{compare, in_turn};

#[test]
fn a_content_is_found_at_the_end_of_a_run_of_any_length() {
    // Each has the run's bytes tried, though only its own ending matches it.
    let cases = [
        (r#"content:"xxxxxxxxxxxxxxxy";"#, "y"),
        (r#"content:"xxxxxxz";"#, "z~"),
        (r#"content:"xxxxxxxxx"; endswith;"#, ""),
        (r#"content:"xq";"#, "q"),
        (r#"content:"needle";"#, "needle"),
    ];
    let (mut rules, mut flows) = (String::new(), Vec::new());
    for (sid, (options, ending)) in (1..).zip(cases) {
        writeln!(rules, "alert tcp any any -> any any ({options} sid:{sid};)").unwrap();
        for length in (40..130).chain(1100..1130) {
            let ports = (10_000 + flows.len() as u16, 5000);
            let mut flow = Conversation::open(Packet { ports, ..Packet::v4(TCP) });
            for side in [CLIENT, SERVER].repeat(3) {
                flow.send(side, &[b'~'; 200]);
            }
            flow.send(CLIENT, format!("~{}{ending}", "x".repeat(length)).as_bytes());
            flows.push(flow.frames);
        }
    }
    let file = tempfile::NamedTempFile::with_suffix(".rules").unwrap();
    std::fs::write(&file, rules).unwrap();
    let (all, unseen) = compare(&in_turn(&flows), file.path(), "", &[""], |sid| sid.to_string());
    assert_eq!(all.by_sid(), (1..=5).map(|sid| (sid, 120)).collect());
    assert!(unseen > 0.1, "only {unseen} of the packets have stayed in the kernel");
}
