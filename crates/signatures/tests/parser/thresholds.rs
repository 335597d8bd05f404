//! `threshold.config`.

use sanitizer_signatures::*;

use crate::{load_files, load_text, refusals, with};

#[track_caller]
fn config(text: &str) -> ThresholdConfig {
    let loaded = load_files(&[("threshold.config", text)]);
    assert_eq!(refusals(&loaded), [""; 0]);
    loaded.thresholds
}

#[test]
fn thresholds_and_suppressions_are_configured() {
    let text = "event_filter gen_id 1, sig_id 5, type limit, track by_rule, \\
          count 2, seconds 9 # noisy
        suppress gen_id 1, sig_id 6
        suppress gen_id 0, sig_id 0, track by_dst, ip [10.0.0.1, $HOME_NET]
        suppress gen_id 1, sig_id 7, track by_src
        suppress gen_id 0, sig_id 7
        rate_filter gen_id 1, sig_id 5
        supress gen_id 1, sig_id 5";
    let Loaded { thresholds: config, refused, .. } = load_files(&[("threshold.config", text)]);
    let rate = Rate { count: 2, seconds: 9 };
    let threshold = Threshold { kind: ThresholdKind::Limit, track: Track::Rule, rate };
    assert_eq!(config.thresholds(), [ThresholdOverride { gid: 1, sid: 5, threshold }]);
    let [always, to_home] = &config.suppressions[..] else { panic!("{config:?}") };
    assert!(always.sid == 6 && always.sources.is_any());
    assert!(to_home.sources.is_empty());
    assert_eq!(*to_home.destinations, Variables::default().home_net());
    assert_eq!(refused.iter().map(|it| it.line).collect::<Vec<_>>(), [5, 6, 7, 8]);
    assert!(refused.iter().all(|it| it.is_threshold));
}

#[test]
fn a_list_of_addresses_needs_no_brackets() {
    let usual =
        config("suppress gen_id 1, sig_id 1, track by_either, ip [::1,192.0.2.1,$HOME_NET]");
    for line in [
        "gen_id 1, sig_id 1, track by_either, ip ::1,192.0.2.1,$HOME_NET",
        "gen_id 1 ,sig_id 1 ,track by_either ,ip ::1 , 192.0.2.1, $HOME_NET,",
        "gen_id1,sig_id1,trackby_either,ip::1,[192.0.2.1, $HOME_NET]",
        "gen_id 1,\tsig_id 1, ip [ ::1 ],192.0.2.1,\\\n  $HOME_NET, track by_either",
        "gen_id 1, sig_id 1, track by_either, ip ::1,192.0.2.0/31,!192.0.2.0,$HOME_NET # ours",
    ] {
        assert_eq!(config(&format!("suppress {line}")), usual, "{line}");
    }
}

#[test]
fn a_line_counts_in_a_file_of_any_name() {
    let loaded =
        load_text("alert ip (sid:1;)\nsuppress gen_id 1, sig_id 1\nsuppress all\nalert ip ()");
    assert_eq!(loaded.thresholds, config("suppress gen_id 1, sig_id 1"));
    assert_eq!(Vec::from_iter(loaded.refused.iter().map(|it| it.is_threshold)), [true, false]);
}

#[test]
fn precedence_is_suricatas() {
    let limit = |ids| format!("threshold {ids}, type limit, track by_src, seconds 1");
    let [all, of_gid, of_sid] =
        ["gen_id 0, sig_id 0", "gen_id 1, sig_id 0", "gen_id 1, sig_id 1"].map(limit);
    let rate =
        "rate_filter gen_id 1, sig_id 1, track by_src, seconds 1, new_action drop, timeout 1"
            .to_owned();
    // Each line's count is its number, and the rule's own is 9.
    for (lines, without_own, with_own) in [
        ([&all, &all], 1, 9),
        ([&all, &of_gid], 1, 9),
        ([&of_gid, &all], 1, 9),
        ([&all, &of_sid], 2, 2),
        ([&of_sid, &all], 1, 1),
        ([&of_sid, &of_sid], 2, 2),
        ([&rate, &rate], 1, 9),
        ([&all, &rate], 1, 9),
        ([&rate, &of_sid], 2, 2),
        ([&of_sid, &rate], 1, 1),
    ] {
        let config = config(&format!("{}, count 1\n{}, count 2", lines[0], lines[1]));
        let counts = ["", "threshold:type both,track by_src,count 9,seconds 1;"]
            .map(|own| config.threshold(&with(own)).unwrap().rate.count);
        assert_eq!(counts, [without_own, with_own], "{lines:?}");
    }
}
