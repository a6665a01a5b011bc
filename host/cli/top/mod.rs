//! `top`: a live view of every bridge's runs. This file has its state and keys.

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

use super::ps::Listing;
use super::terminal::{Span, Stream, Tone};
use super::words;
use crate::process;
use crate::record::Record;
use crate::runs::Bridge;
use crate::runs::requests::{Control, ControlAction};

const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const FINISHED_RUNS: u32 = 50;
const SCROLL_LINES: u16 = 5;

struct Top {
    listing: Listing,
    /// With its result. The selection stays with this run as the list changes.
    selected: Option<Record>,
    scroll: u16,
    /// The run that `y` would cancel.
    doomed: Option<Record>,
    notice: Option<Span>,
}

enum Wish {
    Nothing,
    Select(String),
    Cancel(Box<Record>),
    Quit,
}

pub async fn run(bridge: &Arc<Bridge>) -> Result<()> {
    ensure!(
        Stream::Out.is_screen() && std::io::stdin().is_terminal(),
        "top needs a terminal; `ps` prints the same list"
    );
    let termination = process::termination()?;
    let listing = Listing::read(bridge, FINISHED_RUNS).await?;
    let top = Top { listing, selected: None, scroll: 0, doomed: None, notice: None };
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
        let mut cancels = FuturesUnordered::<LocalBoxFuture<Span>>::new();
        loop {
            tokio::select! {
                biased;
                event = input.next() => match self.handle(event.transpose()?) {
                    Wish::Nothing => {}
                    Wish::Select(run_id) => self.selected = bridge.journal.run(&run_id).await?,
                    Wish::Cancel(run) => cancels.push(Box::pin(cancel(bridge, run))),
                    Wish::Quit => return Ok(()),
                },
                Some(notice) = cancels.next() => self.notice = Some(notice),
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
        match (key.code, self.doomed.take()) {
            (KeyCode::Char('c'), _) if key.modifiers == KeyModifiers::CONTROL => return Wish::Quit,
            (KeyCode::Char('y'), Some(run)) => return Wish::Cancel(run.into()),
            (_, Some(_)) => {}
            (KeyCode::Char('q') | KeyCode::Esc, _) => return Wish::Quit,
            (KeyCode::Up | KeyCode::Char('k'), _) => {
                return self.select(self.place().saturating_sub(1));
            }
            (KeyCode::Down | KeyCode::Char('j'), _) => return self.select(self.place() + 1),
            (KeyCode::Home, _) => return self.select(0),
            (KeyCode::End, _) => return self.select(self.listing.runs.len().saturating_sub(1)),
            (KeyCode::PageUp, _) => self.scroll = self.scroll.saturating_sub(SCROLL_LINES),
            (KeyCode::PageDown, _) => self.scroll = self.scroll.saturating_add(SCROLL_LINES),
            (KeyCode::Char('c'), _) => {
                self.doomed = self.selected.clone().filter(|run| !run.is_terminal())
            }
            _ => {}
        }
        Wish::Nothing
    }

    fn select(&mut self, place: usize) -> Wish {
        self.scroll = 0;
        self.listing.runs.get(place).map_or(Wish::Nothing, |run| Wish::Select(run.run_id.clone()))
    }
}

async fn cancel(bridge: &Arc<Bridge>, run: Box<Record>) -> Span {
    match bridge.control(Control::new(&run.run_id, ControlAction::Cancel)).await {
        Ok(_) => Tone::Plain.of(format!("{} was told to stop", words::name(&run))),
        Err(error) => Tone::Bad.of(error.message),
    }
}
