//! What an adapter takes and tells through its imports, beside a call's input and effects.

use wasmtime::{Result, ensure};

use super::guest::State;
use super::wit::bindings::coder_mcp_bridge::adapter::{details, reports};
use super::wit::{Detail, Note, Wrapper};

const MAX_NOTES_PER_CALL: usize = 20_000;
/// Twice the largest frame.
const MAX_NOTE_BYTES_PER_CALL: usize = 64 << 20;
/// It never changes, so only a loop asks this often.
const MAX_WRAPPER_READS_PER_CALL: usize = 1000;

/// A note, and how many of its call's effects come before it.
pub type PlacedNote = (u32, Note);

#[derive(Default)]
pub struct Exchange {
    pub wrapper: Option<Wrapper>,
    detail: Option<Detail>,
    notes: Vec<PlacedNote>,
    note_bytes: usize,
    wrapper_reads: usize,
}

impl Exchange {
    /// Prepares for a call, whose command may have a detail.
    pub fn begin(&mut self, detail: Option<Detail>) {
        *self = Self { wrapper: self.wrapper.take(), detail, ..Self::default() };
    }

    /// What the adapter told during the call.
    pub fn end(&mut self) -> Vec<PlacedNote> {
        let notes = std::mem::take(&mut self.notes);
        self.begin(None);
        notes
    }
}

impl details::Host for State {
    fn take_detail(&mut self) -> Result<Option<Detail>> {
        Ok(self.exchange.detail.take())
    }

    fn command_wrapper(&mut self) -> Result<Option<Wrapper>> {
        let exchange = &mut self.exchange;
        exchange.wrapper_reads += 1;
        ensure!(
            exchange.wrapper_reads <= MAX_WRAPPER_READS_PER_CALL,
            "it asks for the command wrapper without end"
        );
        Ok(exchange.wrapper.clone())
    }
}

impl reports::Host for State {
    fn tell(&mut self, position: u32, note: Note) -> Result<()> {
        let exchange = &mut self.exchange;
        exchange.note_bytes += serde_json::to_vec(&note)?.len();
        ensure!(
            exchange.notes.len() < MAX_NOTES_PER_CALL
                && exchange.note_bytes <= MAX_NOTE_BYTES_PER_CALL,
            "it flooded the host with notes in one call"
        );
        exchange.notes.push((position, note));
        Ok(())
    }
}
