//! `top`: a live view of every bridge's runs. This file has its state and keys.

mod acts;
mod screen;

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers};
use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use ratatui::DefaultTerminal;

use self::acts::Act;
use super::ps::Listing;
use super::report;
use super::terminal::{Line, Span, Stream, Tone};
use crate::process;
use crate::record::Record;
use crate::runs::{Bridge, calls};

const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const FINISHED_RUNS: u32 = 50;
const SCROLL_LINES: u16 = 5;
const MAX_DIFF_LINES: usize = 5000;

struct Top {
    listing: Listing,
    /// With its result. The selection stays with this run as the list changes.
    selected: Option<Record>,
    scroll: u16,
    /// Shown in place of the selected run's details.
    diff: Option<Vec<Line>>,
    act: Option<Act>,
    notice: Option<Span>,
}

enum Wish {
    Nothing,
    Select(String),
    Diff(Box<Record>),
    Perform(Act),
    Quit,
}

pub async fn run(bridge: &Arc<Bridge>) -> Result<()> {
    ensure!(
        Stream::Out.is_screen() && std::io::stdin().is_terminal(),
        "top needs a terminal; `ps` prints the same list"
    );
    let termination = process::termination()?;
    let listing = Listing::read(bridge, FINISHED_RUNS).await?;
    let top = Top { listing, selected: None, scroll: 0, diff: None, act: None, notice: None };
    let mut terminal = ratatui::try_init()?;
    let outcome = tokio::select! {
        outcome = top.attend(bridge, &mut terminal) => outcome,
        () = termination => Ok(()),
    };
    // After a hang-up there is no terminal to restore.
    let _ = ratatui::try_restore();
    outcome
}

impl Top {
    async fn attend(mut self, bridge: &Arc<Bridge>, terminal: &mut DefaultTerminal) -> Result<()> {
        let (mut input, mut ticks) = (EventStream::new(), tokio::time::interval(REFRESH_INTERVAL));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // A frozen bridge is slow to refuse, and the keys must work meanwhile.
        let mut acts = FuturesUnordered::<LocalBoxFuture<Span>>::new();
        loop {
            tokio::select! {
                biased;
                event = input.next() => match self.handle(event.transpose()?) {
                    Wish::Nothing => {}
                    Wish::Select(run_id) => self.selected = bridge.journal.run(&run_id).await?,
                    Wish::Diff(run) => self.diff = Some(diff(bridge, &run).await),
                    Wish::Perform(act) => acts.push(Box::pin(act.perform(bridge))),
                    Wish::Quit => return Ok(()),
                },
                Some(notice) = acts.next() => self.notice = Some(notice),
                _ = ticks.tick() => self.refresh(bridge).await?,
            }
            terminal.draw(|frame| screen::draw(frame, &mut self))?;
        }
    }

    async fn refresh(&mut self, bridge: &Bridge) -> Result<()> {
        self.listing = Listing::read(bridge, FINISHED_RUNS).await?;
        self.selected = match self.listing.runs.get(self.place()) {
            Some(run) => bridge.journal.run(&run.run_id).await?,
            None => None,
        };
        Ok(())
    }

    /// The selected run's row.
    fn place(&self) -> usize {
        let run_id = self.selected.as_ref().map(|run| &run.run_id);
        self.listing.runs.iter().position(|run| Some(&run.run_id) == run_id).unwrap_or(0)
    }

    fn handle(&mut self, event: Option<Event>) -> Wish {
        match event.map(|event| event.as_key_press_event()) {
            Some(Some(key)) => self.press(key),
            Some(None) => Wish::Nothing,
            None => Wish::Quit,
        }
    }

    fn press(&mut self, key: KeyEvent) -> Wish {
        self.notice = None;
        match (key.code, self.act.take()) {
            (KeyCode::Char('c'), _) if key.modifiers == KeyModifiers::CONTROL => return Wish::Quit,
            (KeyCode::Enter, Some(act)) if act.takes_text() => return Wish::Perform(act),
            (code, Some(mut act)) if act.takes_text() && code != KeyCode::Esc => {
                if code.is_backspace() || code.as_char().is_some() {
                    act.type_in(code.as_char());
                }
                self.act = Some(act);
            }
            (KeyCode::Char('y'), Some(act)) => return Wish::Perform(act),
            (_, Some(_)) => {}
            (KeyCode::Char('d') | KeyCode::Esc, _) if self.diff.is_some() => self.diff = None,
            (KeyCode::Char('q') | KeyCode::Esc, _) => return Wish::Quit,
            (KeyCode::Up | KeyCode::Char('k'), _) => {
                return self.select(self.place().saturating_sub(1));
            }
            (KeyCode::Down | KeyCode::Char('j'), _) => return self.select(self.place() + 1),
            (KeyCode::Home, _) => return self.select(0),
            (KeyCode::End, _) => return self.select(self.listing.runs.len().saturating_sub(1)),
            (KeyCode::PageUp, _) => self.scroll = self.scroll.saturating_sub(SCROLL_LINES),
            (KeyCode::PageDown, _) => self.scroll = self.scroll.saturating_add(SCROLL_LINES),
            (KeyCode::Char('d'), _) if let Some(run) = &self.selected => {
                self.scroll = 0;
                return Wish::Diff(run.clone().into());
            }
            (KeyCode::Char(letter), _) if let Some(run) = &self.selected => {
                // What is to be approved must be in view.
                self.diff.take_if(|_| letter == 'a');
                self.act = Act::begin(letter, run);
            }
            _ => {}
        }
        Wish::Nothing
    }

    fn select(&mut self, place: usize) -> Wish {
        (self.scroll, self.diff) = (0, None);
        self.listing.runs.get(place).map_or(Wish::Nothing, |run| Wish::Select(run.run_id.clone()))
    }
}

/// What `land` would land while there is a worktree, and else what the run changed.
async fn diff(bridge: &Bridge, run: &Record) -> Vec<Line> {
    let diff = match &run.settings.worktree {
        Some(worktree) if worktree.path.exists() => {
            calls::thread_changes(bridge, run).await.map(|changes| changes.diff)
        }
        _ => bridge.journal.diff(&run.run_id).await.map(Option::unwrap_or_default),
    };
    match diff {
        Ok(diff) if diff.is_empty() => Tone::Faint.lines("No changes are known.").collect(),
        Ok(diff) => {
            let rest = diff.lines().nth(MAX_DIFF_LINES).map(|_| "`diff` prints the rest.");
            let rest = rest.map(|note| vec![Tone::Warning.of(note)]);
            report::diff(&diff).take(MAX_DIFF_LINES).chain(rest).collect()
        }
        Err(error) => Tone::Bad.lines(&error.message).collect(),
    }
}
