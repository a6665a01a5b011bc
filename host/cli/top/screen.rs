//! How `top` looks: totals, the list, the selected run, and the keys.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text;
use ratatui::widgets::{Block, Borders, List, ListState, Paragraph};

use super::{Act, Top};
use crate::cli::terminal::{Line, Stream, Tone};
use crate::cli::{report, words};
use crate::record::{Record, Status};

const MARKER: &str = "> ";
const NO_MARKER: &str = "  ";
const KEYS: &str =
    "q quit  ↑↓ select  a approve  n deny  s steer  d diff  l land  x discard  c cancel";

pub fn draw(frame: &mut Frame, top: &mut Top) {
    let rows = top.listing.runs.len().clamp(1, usize::from(frame.area().height / 5 * 2).max(1));
    let heights = [1, 1, rows as u16].map(Constraint::Length);
    let heights = heights.into_iter().chain([Constraint::Fill(1), Constraint::Length(1)]);
    let [heading, titles, list, detail, footer] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(styled(totals(&top.listing.runs)), heading);

    let room = usize::from(list.width).saturating_sub(MARKER.len());
    let mut lines = top.listing.table(Some(room)).into_iter();
    let title_line =
        [Tone::Plain.of(NO_MARKER)].into_iter().chain(lines.next().unwrap_or_default());
    frame.render_widget(styled(title_line.collect()), titles);
    let runs = List::new(lines.map(styled))
        .highlight_symbol(MARKER)
        .highlight_style(Style::new().reversed());
    frame.render_stateful_widget(
        runs,
        list,
        &mut ListState::default().with_selected(Some(top.place())),
    );

    match &top.selected {
        Some(run) => top.scroll = draw_detail(frame, detail, top, run),
        None => frame.render_widget("  No runs yet. Those of every bridge will show here.", list),
    }
    let last_line = match (&top.act, &top.notice) {
        (Some(act), _) => act.prompt(),
        (None, Some(notice)) => notice.clone(),
        (None, None) => Tone::Faint.of(KEYS),
    };
    // The end of a long line is where the person is typing.
    let is_typing = top.act.as_ref().is_some_and(Act::takes_text);
    let hidden = if is_typing { last_line.width().saturating_sub(footer.width.into()) } else { 0 };
    frame.render_widget(Paragraph::new(styled(vec![last_line])).scroll((0, hidden as u16)), footer);
}

fn totals(runs: &[Record]) -> Line {
    let count = |fits: fn(Status) -> bool| runs.iter().filter(|run| fits(run.status())).count();
    let (asking, queued) = (count(|is| is == Status::NeedsInput), count(|is| is == Status::Queued));
    let working = count(|status| !status.is_terminal()) - asking - queued;
    let mut line = vec![Tone::Strong.of(format!("{working} working, {queued} queued"))];
    line.extend((asking > 0).then(|| Tone::Warning.of(format!(", {asking} asking"))));
    let tokens = runs.iter().fold(0, |sum: u64, run| sum.saturating_add(run.usage.total_tokens));
    let cost = runs.iter().filter_map(|run| run.usage.cost_usd).reduce(|sum, cost| sum + cost);
    let cost = cost.map(|cost| format!(", {}", words::dollars(cost))).unwrap_or_default();
    let listed = words::counted(runs.len() as u64, "run");
    line.push(
        Tone::Faint.of(format!("   {listed} listed: {} tokens{cost}", words::tokens(tokens))),
    );
    line
}

/// Gives how far the pane is really scrolled.
fn draw_detail(frame: &mut Frame, area: Rect, top: &Top, run: &Record) -> u16 {
    let mut title = report::headline(run);
    title.insert(0, Tone::Faint.of("─ "));
    title.push(Tone::Plain.of(" "));
    let block = Block::new()
        .borders(Borders::TOP)
        .border_style(style(Tone::Faint))
        .title(styled(title).not_dim());
    let (width, height) = (usize::from(area.width), usize::from(block.inner(area).height));

    let mut lines = vec![report::directory(run)];
    lines.extend(report::branch(run));
    lines.extend(report::troubles(run, &top.listing.blockers(run)));
    lines.extend(report::delivery(run));
    lines.extend(report::changes(run));
    let shows_result = run.is_terminal() && !run.result.is_empty();
    if shows_result {
        lines.push(Line::new());
        lines.extend(Tone::Plain.lines(&run.result));
    }
    let lines = top.diff.as_ref().unwrap_or(&lines);
    let mut lines: Vec<_> = lines.iter().flat_map(|line| fold(line, width)).collect();
    if !shows_result && top.diff.is_none() {
        let events = run.events.iter().filter(|event| report::is_notable(event));
        let latest: Vec<_> = events.rev().take(height.saturating_sub(lines.len())).collect();
        lines.extend(latest.into_iter().rev().map(|event| styled(report::event(event))));
    }
    let scroll = usize::from(top.scroll).min(lines.len().saturating_sub(height)) as u16;
    frame.render_widget(Paragraph::new(lines).block(block).scroll((scroll, 0)), area);
    scroll
}

/// Breaks a line at the edge, as a terminal would, so that the number of lines is known.
fn fold(line: &Line, width: usize) -> Vec<text::Line<'static>> {
    let (mut folded, mut last, mut used) = (Vec::new(), text::Line::default(), 0);
    for grapheme in styled(line.clone()).styled_graphemes(Style::new()) {
        let piece = text::Span::styled(grapheme.symbol.to_owned(), grapheme.style);
        if used + piece.width() > width {
            folded.push(std::mem::take(&mut last));
            used = 0;
        }
        used += piece.width();
        last.push_span(piece);
    }
    folded.push(last);
    folded
}

fn styled(line: Line) -> text::Line<'static> {
    line.iter().map(|span| text::Span::styled(span.text().to_owned(), style(span.tone))).collect()
}

fn style(tone: Tone) -> Style {
    static HAS_COLOUR: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| Stream::Out.has_colour());
    let plain = Style::new();
    match if *HAS_COLOUR { tone } else { Tone::Plain } {
        Tone::Plain => plain,
        Tone::Faint => plain.dim(),
        Tone::Strong => plain.bold(),
        Tone::Good => plain.green(),
        Tone::Busy => plain.cyan(),
        Tone::Warning => plain.yellow(),
        Tone::Bad => plain.red(),
    }
}
