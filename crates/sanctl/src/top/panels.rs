//! The graphs and the lists.

use std::cmp::Reverse;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Alignment, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{RenderDirection, Sparkline};
use sanitizer_api::counters::{ByVerdict, PacketVerdict};
use sanitizer_api::v1;

use super::board::{Board, Counted, Step};
use super::feed::Sample;
use super::figures::{fitted, nanoseconds, rate, short};
use crate::output::{end, time};
use crate::signatures::show_id;

const HEADING: Style = Style::new().reversed();
const GAP: u16 = 2;
/// A sparkline's cell has this many heights.
const LEVELS: u16 = 8;

pub struct Graph {
    name: &'static str,
    color: Color,
    now: Option<f64>,
    total: String,
    /// Newest first.
    history: Vec<f64>,
    show: fn(f64) -> String,
}

pub fn graphs(board: &Board, sample: &Sample) -> Vec<Graph> {
    let total = sample.stats.total.clone().unwrap_or_default();
    let graph_of = |name, color, total: f64, read: &dyn Fn(&Step) -> f64| {
        let rate = |step: &Step| read(step) / step.seconds;
        let history = board.history.iter().map(rate).collect();
        Graph {
            name,
            color,
            now: board.step().map(rate),
            total: short(total),
            history,
            show: short,
        }
    };
    let graph = |name, color, read: fn(&v1::Traffic) -> f64| {
        graph_of(name, color, read(&total), &|step| read(&step.traffic))
    };
    let mut graphs = vec![graph("packets", Color::Cyan, |it| it.packets as f64)];
    for (verdict, packets) in total.by_verdict() {
        let color = match verdict {
            PacketVerdict::Pass => Color::Green,
            PacketVerdict::Drop => Color::Red,
            _ if packets > 0 => Color::Magenta,
            _ => continue,
        };
        let read = |step: &Step| step.by_verdict[verdict as usize] as f64;
        graphs.push(graph_of(verdict.participle(), color, packets as f64, &read));
    }
    if total.modified > 0 {
        graphs.push(graph("modified", Color::Yellow, |it| it.modified as f64));
    }
    graphs.push(graph("bits", Color::Cyan, |it| it.bytes as f64 * 8.0));
    graphs.extend(total.latency.as_ref().map(|latency| Graph {
        name: "mean time",
        color: Color::Blue,
        now: board.step().and(board.mean_ns(0)),
        total: nanoseconds(latency.mean_ns as f64),
        history: (0..board.history.len()).map(|age| board.mean_ns(age).unwrap_or(0.0)).collect(),
        show: nanoseconds,
    }));
    graphs
}

/// Each graph has its own scale, from zero to the peak beside it.
pub fn draw_graphs(frame: &mut Frame, area: Rect, graphs: &[Graph], height: u16) {
    let mut widths = vec![Length(9), Length(7), Length(7)];
    if area.width >= 48 {
        widths.extend([Length(7), Fill(1)]);
    }
    let columns = Layout::horizontal(widths).spacing(GAP).split(area);
    let put = |frame: &mut Frame, y: u16, cells: [String; 4], style: Style| {
        for (index, (cell, &column)) in cells.into_iter().zip(columns.iter()).enumerate() {
            let side = if index == 0 { Alignment::Left } else { Alignment::Right };
            let place = Rect { y, height: 1, ..column }.intersection(area);
            frame.render_widget(Line::styled(cell, style).alignment(side), place);
        }
    };
    frame.buffer_mut().set_style(Rect { height: 1, ..area }.intersection(area), HEADING);
    put(frame, area.y, ["TRAFFIC", "NOW/S", "TOTAL", "PEAK"].map(String::from), HEADING);
    for (graph, top) in graphs.iter().zip((area.y + 1..area.bottom()).step_by(height.into())) {
        let place = columns.get(4).map_or(Rect::ZERO, |&column| Rect { y: top, height, ..column });
        let shown = &graph.history[..graph.history.len().min(place.width.into())];
        let peak = shown.iter().copied().reduce(f64::max);
        let [now, most] = [graph.now, peak].map(|it| it.map_or("-".into(), graph.show));
        let cells = [graph.name.into(), now, graph.total.clone(), most];
        put(frame, top + height - 1, cells, Style::new());
        // Rounded up, so that a trickle shows beside a flood.
        let (levels, peak) = (LEVELS * height, peak.unwrap_or(0.0).max(f64::MIN_POSITIVE));
        let bars = shown.iter().map(|value| (value / peak * f64::from(levels - 1)).ceil() as u64);
        let line = Sparkline::default().data(bars).max(levels.into()).fg(graph.color);
        frame.render_widget(line.direction(RenderDirection::RightToLeft), place.intersection(area));
        // Leads the eye from the figures to bars that may be far from them.
        for position in
            place.intersection(area).rows().next_back().iter().flat_map(|it| it.positions())
        {
            let cell = &mut frame.buffer_mut()[position];
            if cell.symbol() == " " {
                cell.set_char('·').set_style(Style::reset().dim());
            }
        }
    }
}

struct Column {
    heading: String,
    side: Alignment,
    /// The column is left out of a list that is narrower than this.
    needs: u16,
    /// The one such column takes the width that the others leave.
    stretches: bool,
}

fn text(heading: &str, needs: u16) -> Column {
    Column { heading: heading.into(), side: Alignment::Left, needs, stretches: false }
}

fn number(heading: &str, needs: u16) -> Column {
    Column { side: Alignment::Right, ..text(heading, needs) }
}

fn stretching(heading: &str) -> Column {
    Column { stretches: true, ..text(heading, 0) }
}

/// A table that shows as much as it has room for. Its cells are anyone's text.
pub struct List {
    columns: Vec<Column>,
    rows: Vec<(Style, Vec<String>)>,
    if_empty: String,
}

impl List {
    /// A heading and a row.
    pub const LEAST_HEIGHT: u16 = 2;
    /// A fixed width, so that numbers do not push the columns about as they change.
    const NUMBER_WIDTH: usize = 5;

    /// With a blank line below.
    pub fn height(&self) -> u16 {
        self.rows.len().max(1) as u16 + 2
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect) {
        let mut lines = area.rows();
        let Some(first) = lines.next() else { return };
        let rows = &self.rows[..self.rows.len().min(usize::from(area.height) - 1)];
        let shown = self.columns.iter().enumerate().filter(|(_, it)| area.width >= it.needs);
        // An IPv4 address and its port always fit.
        let longest = (area.width / 5).max(21);
        let widths = shown.clone().map(|(index, column)| {
            let cells = rows.iter().map(|(_, cells)| fitted(&cells[index], longest));
            let widest = cells.map(|cell| Line::raw(cell).width()).max().unwrap_or(0);
            let least = if column.side == Alignment::Right { Self::NUMBER_WIDTH } else { 0 };
            match column.stretches {
                true => Fill(1),
                false => Length(widest.max(least).max(column.heading.len()) as u16),
            }
        });
        let layout = Layout::horizontal(widths).spacing(GAP).split(area);
        let mut put = |line: Rect, style: Style, cells: &[String]| {
            frame.buffer_mut().set_style(line, style);
            for ((index, column), place) in shown.clone().zip(layout.iter()) {
                let cell = Line::raw(fitted(&cells[index], place.width)).alignment(column.side);
                frame.render_widget(cell, place.intersection(line));
            }
        };
        put(first, HEADING, &Vec::from_iter(self.columns.iter().map(|it| it.heading.clone())));
        rows.iter().zip(&mut lines).for_each(|((style, cells), line)| put(line, *style, cells));
        if let Some(line) = lines.next().filter(|_| rows.is_empty()) {
            frame.render_widget(fitted(&self.if_empty, line.width).dim(), line);
        }
    }
}

/// What is idle steps back.
fn by_activity(rate: Option<f64>) -> Style {
    if rate.is_some_and(|rate| rate > 0.0) { Style::new() } else { Style::new().dim() }
}

pub fn rules(board: &Board, sample: &Sample) -> List {
    let mut rules: Vec<_> = sample.stats.rules.iter().filter(|rule| rule.packets > 0).collect();
    rules.sort_by_key(|rule| Reverse((rule.recent_packets, rule.packets)));
    let row = |rule: &v1::RuleStats| {
        let rate_of = |recent: Option<u64>| board.rate(recent?);
        let action = match rule.action() {
            _ if rule.audited => "audit",
            v1::Action::Apply => "apply",
            v1::Action::Pass => "pass",
            v1::Action::Drop => "drop",
            v1::Action::OffloadAfXdp => "offload",
            v1::Action::SynCookie => "cookie",
            v1::Action::SynProxy => "proxy",
            v1::Action::Reject => "reject",
            v1::Action::Unspecified => "",
        };
        let cells = vec![
            rule.name.clone(),
            rule.owner.clone(),
            action.into(),
            rate(rate_of(rule.recent_packets)),
            rate(rate_of(rule.recent_bytes).map(|bytes| bytes * 8.0)),
            short(rule.packets as f64),
        ];
        (by_activity(rate_of(rule.recent_packets)), cells)
    };
    let has_owners = rules.iter().any(|rule| rule.owner != sanitizer_policy::DEFAULT_OWNER);
    List {
        columns: vec![
            stretching("BUSIEST RULES"),
            text("OWNER", if has_owners { 56 } else { u16::MAX }),
            text("ACTION", 40),
            number("PKT/S", 0),
            number("BIT/S", 64),
            number("TOTAL", 0),
        ],
        rows: rules.into_iter().map(row).collect(),
        if_empty: "no rule has matched".into(),
    }
}

/// The drop reasons, and then those other counters that have counted anything.
pub fn counters(board: &Board) -> Vec<List> {
    let row = |counted: Counted| {
        let cells = vec![counted.name.into(), rate(counted.rate), short(counted.total as f64)];
        (by_activity(counted.rate), cells)
    };
    let list = |heading, counted: Vec<Counted>| List {
        columns: vec![stretching(heading), number("PKT/S", 0), number("TOTAL", 0)],
        rows: counted.into_iter().map(row).collect(),
        if_empty: "nothing has been dropped".into(),
    };
    let others = [
        list("AUDIT: WOULD DROP", board.busiest(|stats| Some(&stats.audit.as_ref()?.drops))),
        list("OPERATORS", board.busiest(|stats| Some(&stats.operators))),
    ];
    let drops = list("DROP REASONS", board.busiest(|stats| Some(&stats.drops)));
    [drops].into_iter().chain(others.into_iter().filter(|list| !list.rows.is_empty())).collect()
}

/// The heaviest value of each field, then the second of each, and so on. `None` without traffic.
pub fn talkers(sample: &Sample) -> Option<List> {
    let mut rows = Vec::new();
    for (field, ranking) in &sample.talkers {
        let total = ranking.total.as_ref().map_or(0, |it| it.packets);
        for (rank, talker) in
            ranking.talkers.iter().enumerate().filter(|(_, it)| it.packets * 100 >= total)
        {
            let percent = |part: u64, whole: u64| format!("{}%", 100 * part / whole.max(1));
            let cells = vec![
                talker.value.clone(),
                (*field).into(),
                short(talker.packets_per_second as f64),
                short(talker.bits_per_second as f64),
                percent(talker.packets, total),
                percent(talker.dropped_packets, talker.packets),
            ];
            rows.push((rank, (Style::new(), cells)));
        }
    }
    rows.sort_by_key(|(rank, _)| *rank);
    (!rows.is_empty()).then(|| List {
        columns: vec![
            stretching("TALKERS"),
            text("AS", 0),
            number("PKT/S", 0),
            number("BIT/S", 64),
            number("SHARE", 42),
            number("DROPPED", 54),
        ],
        rows: rows.into_iter().map(|(_, row)| row).collect(),
        if_empty: String::new(),
    })
}

/// `None` if the IDS has not seen a packet.
pub fn alerts(board: &Board, sample: &Sample) -> Option<List> {
    let raised = |stats: &v1::Stats| {
        stats.ids.as_ref().and_then(|ids| ids.alerts.as_ref()).map_or(0, |alerts| alerts.total)
    };
    let total = raised(&sample.stats);
    if total == 0 && sample.stats.ids.as_ref()?.interests.values().all(|&count| count == 0) {
        return None;
    }
    let row = |alert: &v1::Alert| {
        let color = match alert.severity {
            1 => Color::Red,
            2 => Color::Yellow,
            _ => Color::Reset,
        };
        let cells = vec![
            time(alert.time).split_once('T').unwrap_or_default().1.into(),
            alert.severity.to_string(),
            if alert.blocked { "blocked" } else { "allowed" }.into(),
            show_id(alert.gid, alert.sid),
            end(&alert.src, alert.src_port),
            end(&alert.dst, alert.dst_port),
            alert.message.clone(),
        ];
        (Style::new().fg(color), cells)
    };
    let heading =
        format!("ALERTS ({}/s, {} in all)", rate(board.rate_of(raised)), short(total as f64));
    Some(List {
        columns: vec![
            text("TIME", 48),
            text("SEV", 0),
            text("ACTION", 100),
            text("SID", 120),
            text("SOURCE", 76),
            text("DESTINATION", 110),
            stretching(&heading),
        ],
        rows: sample.alerts.iter().flatten().rev().map(row).collect(),
        if_empty: sample.alerts.as_ref().err().cloned().unwrap_or("none".into()),
    })
}
