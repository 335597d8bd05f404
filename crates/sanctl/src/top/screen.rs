//! Divides the screen. A small one loses whole panels, the least needed first.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};
use sanitizer_api::v1::{self, XdpMode};
use sanitizer_text::printable;

use super::board::Board;
use super::feed::Sample;
use super::figures::{fitted, short};
use super::panels::{self, List};
use crate::output::time;
use crate::status::{audit_notice, mode};

const SMALLEST: (u16, u16) = (30, 7);
/// From this width on, the counters stand beside the rules.
const TWO_COLUMNS: u16 = 78;
/// Packets, passed and dropped.
const MAIN_GRAPHS: usize = 3;
const MAX_WARNINGS: usize = 3;
const MAX_GRAPH_HEIGHT: u16 = 3;

pub fn draw(frame: &mut Frame, board: &Board, paused: bool) {
    let screen = frame.area();
    let fits = screen.width >= SMALLEST.0 && screen.height >= SMALLEST.1;
    let Some(sample) = board.latest.as_ref().filter(|_| fits) else {
        let waiting = board.trouble.as_deref().unwrap_or("Waiting for the daemon");
        let note = if fits { printable(waiting) } else { "Too small; q quits".into() };
        return frame.render_widget(Paragraph::new(note).wrap(Wrap { trim: true }), screen);
    };
    let warnings = warnings(board, sample);
    let mut graphs = panels::graphs(board, sample);
    graphs.truncate(usize::from(screen.height / 3).max(MAIN_GRAPHS));
    let graph_height = (screen.height / 4 / graphs.len() as u16).clamp(1, MAX_GRAPH_HEIGHT);
    let [head, warned, traffic, rest] = Layout::vertical([
        Length(1),
        Length(warnings.len() as u16),
        Length(1 + graph_height * graphs.len() as u16),
        Fill(1),
    ])
    .areas(screen);

    draw_head(frame, head, board, sample, paused);
    let lines = warnings.iter().map(|warning| Line::raw(fitted(warning, screen.width)));
    frame.render_widget(Paragraph::new(Vec::from_iter(lines)).red().bold(), warned);
    panels::draw_graphs(frame, traffic, &graphs, graph_height);

    let (rules, alerts) = (panels::rules(board, sample), panels::alerts(board, sample));
    let (counters, talkers) = (panels::counters(board), panels::talkers(sample));
    let (drops, others) = counters.split_at(1);
    if screen.width < TWO_COLUMNS {
        let rest =
            stack(frame, rest, [&rules].into_iter().chain(drops).chain(&alerts).chain(&talkers));
        stack(frame, rest, others);
        return;
    }
    let beside = counters.iter().map(List::height).sum::<u16>();
    let left = rules.height() + talkers.as_ref().map_or(0, List::height);
    let wanted = [left.max(beside), alerts.as_ref().map_or(0, List::height)];
    let heights = share(rest.height, &wanted);
    let [upper, lower] = Layout::vertical([Length(heights[0]), Fill(1)]).areas(rest);
    let side = (screen.width * 2 / 5).min(48);
    let [left, right] = Layout::horizontal([Fill(1), Length(side)]).spacing(2).areas(upper);
    stack(frame, left, [&rules].into_iter().chain(&talkers));
    let right = stack(frame, right, drops);
    stack(frame, right, others);
    stack(frame, lower, &alerts);
}

/// Draws lists one below the other. Returns the room that is left.
fn stack<'a>(frame: &mut Frame, mut area: Rect, lists: impl IntoIterator<Item = &'a List>) -> Rect {
    let lists = Vec::from_iter(lists);
    let wanted: Vec<_> = lists.iter().map(|list| list.height()).collect();
    for (list, height) in lists.iter().zip(share(area.height, &wanted)) {
        list.draw(frame, Rect { height, ..area });
        area = Rect { y: area.y + height, height: area.height - height, ..area };
    }
    area
}

/// Deals out rows evenly, up to what each wants. Whoever cannot have a list's least gets none.
fn share(mut rows: u16, wanted: &[u16]) -> Vec<u16> {
    let mut heights = vec![0; wanted.len()];
    for (height, &wanted) in heights.iter_mut().zip(wanted) {
        if wanted > 0 && rows >= List::LEAST_HEIGHT {
            (*height, rows) = (List::LEAST_HEIGHT, rows - List::LEAST_HEIGHT);
        }
    }
    for _ in 0..rows {
        let growing =
            heights.iter_mut().zip(wanted).filter(|(it, wanted)| (1..**wanted).contains(it));
        if let Some((lowest, _)) = growing.min_by_key(|(height, _)| **height) {
            *lowest += 1;
        }
    }
    heights
}

/// As many facts as fit, and at the right the clock and the keys.
fn draw_head(frame: &mut Frame, area: Rect, board: &Board, sample: &Sample, paused: bool) {
    let status = &sample.status;
    let clock = time(sample.stats.time);
    let clock = clock.split_once('T').unwrap_or_default().1;
    let corner = match (paused, area.width) {
        (true, _) => Span::raw(" PAUSED ").reversed().bold(),
        (false, ..TWO_COLUMNS) => Span::raw("q quits").dim(),
        (false, _) => Span::raw(format!("space pauses, q quits  {clock}")).dim(),
    };
    let [left, right] =
        Layout::horizontal([Fill(1), Length(corner.width() as u16)]).spacing(2).areas(area);
    let interfaces = status.interfaces.iter().map(|it| format!("{} {}", it.name, mode(it)));
    let interfaces = Vec::from_iter(interfaces).join(", ");
    let facts = [
        if interfaces.is_empty() { "no interface".into() } else { interfaces },
        format!("{} rule{}", status.rule_count, if status.rule_count == 1 { "" } else { "s" }),
        format!("revision {}", status.revision),
        board.server.clone(),
        format!("sanitizerd {}", status.version),
    ];
    let mut line = Line::from(Span::styled(fitted(&facts[0], left.width), Style::new().bold()));
    for fact in &facts[1..] {
        let fact = Span::raw(format!("  {}", printable(fact)));
        if line.width() + fact.width() <= left.width.into() {
            line.push_span(fact);
        }
    }
    frame.render_widget(line, left);
    frame.render_widget(corner, right);
}

/// What should not be so, the worst first.
fn warnings(board: &Board, Sample { status, .. }: &Sample) -> Vec<String> {
    if let Some(trouble) = &board.trouble {
        return vec![format!("Reconnecting: {trouble}")];
    }
    let unattached = status.interfaces.iter().filter(|it| it.mode() == XdpMode::Unspecified);
    let losing = |what: &str, read: fn(&v1::Stats) -> u64| {
        let rate = board.rate_of(read).filter(|&rate| rate > 0.0)?;
        Some(format!("{} packets/s {what}", short(rate)))
    };
    unattached
        .map(|interface| format!("{} is not filtered: {}", interface.name, interface.note))
        .chain(audit_notice(status).map(Into::into))
        .chain(losing("are not inspected", |it| it.ids.as_ref().map_or(0, |ids| ids.uninspected)))
        .chain(losing("find no room in the flow table", |stats| stats.untracked))
        .chain(status.problems.iter().cloned())
        .take(MAX_WARNINGS)
        .collect()
}
