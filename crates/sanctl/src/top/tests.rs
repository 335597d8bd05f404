use ratatui::Terminal;
use ratatui::backend::TestBackend;
use sanitizer_api::v1;

use super::board::Board;
use super::feed::{News, Sample};
use super::screen;

const HOSTILE: &str = "a\"\n\u{1b}[2J\u{202e}";

/// After `packets` packets, of which the last `recent` came since the sample before.
fn sample(seconds: i64, packets: u64, recent: u64) -> News {
    let time = Some(prost_types::Timestamp { seconds, nanos: 0 });
    let rule = |name: &str, packets, recent| v1::RuleStats {
        owner: "default".into(),
        name: name.into(),
        action: v1::Action::Drop.into(),
        packets,
        recent_packets: Some(recent),
        recent_bytes: Some(recent * 100),
        ..Default::default()
    };
    let stats = v1::Stats {
        time,
        total: Some(v1::Traffic {
            packets,
            bytes: packets * 100,
            passed: packets / 4 * 3,
            dropped: packets / 4,
            ..Default::default()
        }),
        drops: [("rule".into(), packets / 4), ("non_ip".into(), 0)].into(),
        operators: [("clamp_mss".into(), 12)].into(),
        rules: vec![
            rule("once busy", 9_000_000, 0),
            rule(HOSTILE, packets / 4, recent / 4),
            rule("idle", 0, 0),
        ],
        ids: Some(v1::IdsStats {
            alerts: Some(v1::AlertCounts { total: 1, ..Default::default() }),
            ..Default::default()
        }),
        ..Default::default()
    };
    let interface = v1::Interface {
        name: "eth0".into(),
        mode: v1::XdpMode::Native.into(),
        ..Default::default()
    };
    let status = v1::GetStatusResponse {
        version: "1.0.0".into(),
        revision: 4,
        rule_count: 3,
        interfaces: vec![interface],
        problems: vec![format!("problem {HOSTILE}")],
        ..Default::default()
    };
    let alert = v1::Alert {
        time,
        severity: 1,
        src: "2001:db8::1".into(),
        src_port: Some(4000),
        message: format!("日本語 {HOSTILE}"),
        ..Default::default()
    };
    let talker = |value: &str, packets| v1::Talker {
        value: value.into(),
        packets,
        dropped_packets: packets / 4,
        packets_per_second: packets / 4,
        bits_per_second: packets * 200,
        ..Default::default()
    };
    let ranking = |talkers| v1::ListTalkersResponse { talkers, total: Some(talker("", 8000)) };
    let talkers = vec![
        (
            "src",
            ranking(vec![
                talker("192.0.2.7", 4000),
                talker("192.0.2.9", 800),
                talker("192.0.2.1", 4),
            ]),
        ),
        ("src_port", ranking(vec![talker("123/udp", 6000)])),
    ];
    News::Sample(Box::new(Sample { stats, status, alerts: Ok(vec![alert]), talkers }))
}

fn busy_board() -> Board {
    let mut board = Board::new("unix:socket");
    for news in [sample(0, 0, 0), sample(2, 4, 4), sample(4, 8004, 8000), sample(6, 12_004, 4000)] {
        board.take(news);
    }
    board
}

fn drawn(board: &Board, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    let frame = terminal.draw(|frame| screen::draw(frame, board, false)).unwrap();
    let lines = frame.buffer.content.chunks(width.max(1).into());
    let lines = lines.map(|cells| cells.iter().map(|cell| cell.symbol()).collect::<String>());
    lines.map(|line| format!("{}\n", line.trim_end())).collect::<String>().trim_end().into()
}

#[test]
fn each_size_looks_like_its_picture() {
    let mut differences = String::new();
    for (width, height) in [(36, 12), (80, 24), (130, 30)] {
        let path = format!("{}/src/top/pictures/{width}x{height}.txt", env!("CARGO_MANIFEST_DIR"));
        let (picture, drawn) =
            (std::fs::read_to_string(&path), drawn(&busy_board(), width, height));
        if !picture.is_ok_and(|picture| picture.trim_end() == drawn) {
            differences += &format!("{path} differs from:\n{drawn}\n\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

#[test]
fn no_size_panics_or_lets_a_control_character_through() {
    let board = busy_board();
    for width in [0, 1, 29, 30, 47, 48, 77, 78, 250] {
        for height in (0..16).chain([80]) {
            let drawn = drawn(&board, width, height);
            assert!(!drawn.lines().any(|it| it.contains(sanitizer_text::is_unprintable)));
        }
    }
}

#[test]
fn no_rate_is_made_up_across_a_gap_or_a_clock_that_was_set_back() {
    let mut board = busy_board();
    let rate = |board: &Board| board.rate_of(|stats| stats.drops["rule"]);
    assert_eq!(rate(&board), Some(500.0));
    board.take(News::Lost("gone".into()));
    assert_eq!(rate(&board), None);
    assert!(drawn(&board, 80, 24).contains("Reconnecting: gone"));
    for (news, expected) in [
        (sample(60, 40_000, 0), None),
        (sample(61, 40_040, 40), Some(10.0)),
        (sample(30, 40_080, 40), None),
        (sample(31, 40_160, 80), Some(20.0)),
    ] {
        board.take(news);
        assert_eq!(rate(&board), expected);
    }
}
