//! Performs the notes of one call, in their places among its effects.

use std::collections::HashMap;

use super::Driver;
use crate::plugins::wasm::PlacedNote;
use crate::plugins::wit::{Effect, Note, Report};

impl Driver<'_> {
    pub(super) fn perform_all(
        &mut self,
        effects: Vec<Effect>,
        notes: Vec<PlacedNote>,
    ) -> anyhow::Result<()> {
        let (mut reports, mut rules) = (Vec::new(), HashMap::new());
        for (position, note) in notes {
            match note {
                Note::Report((run, report)) => reports.push((position as usize, run, report)),
                Note::SingledOut((request, rule)) => drop(rules.insert(request, rule)),
                Note::Models((command, models)) => {
                    let listing = self.replies.get_mut(&command).and_then(|it| it.models.take());
                    drop(listing.map(|listing| listing.send(models)));
                }
                Note::Other(other) => {
                    tracing::info!("an adapter's note {:?} is unknown", other.name)
                }
            }
        }
        let mut reports = reports.into_iter().peekable();
        for (index, effect) in effects.into_iter().enumerate() {
            while let Some((_, run, report)) = reports.next_if(|placed| placed.0 <= index) {
                self.report(run, report)?;
            }
            self.perform(effect, &rules)?;
        }
        reports.try_for_each(|(_, run, report)| self.report(run, report))
    }

    fn report(&self, run: u64, mut report: Report) -> anyhow::Result<()> {
        let text = match &mut report {
            Report::Warning(text)
            | Report::Reasoning(text)
            | Report::Unconfined(text)
            | Report::Unseen(text) => Some(text),
            Report::ModelFailure(failure) => Some(&mut failure.message),
            Report::ToolInput(input) => Some(&mut input.arguments),
            Report::ToolOutput(output) => Some(&mut output.text),
            Report::Unasked(_)
            | Report::NativeSession(_)
            | Report::ModelChanged(_)
            | Report::Other(_) => None,
        };
        if let Some(text) = text {
            *text = self.secrets.mask(text);
        }
        if let Report::NativeSession(session) = &report {
            self.connection.claim(run, &session.id, session.shell.clone());
        }
        if let Report::Unconfined(_) = &report {
            self.connection
                .state
                .lock()
                .commands
                .get(&run)
                .inspect(|commands| commands.note_escape());
        }
        if let Some(listener) = self.listener(run)? {
            listener.report(report);
        }
        Ok(())
    }
}
