//! The run that a name means: its id, its label, or the start of its id.

use super::Registry;
use crate::error::{Result, refuse};
use crate::record::Record;
use crate::text;

const ID_PREFIX: &str = "run_";
/// The most runs that a refusal names.
const MAX_CANDIDATES: u32 = 8;
const MAX_QUOTED_CHARS: usize = 80;

impl Registry {
    /// As last stored, so the run of a dead bridge may still seem to be live.
    pub async fn find(&self, name: &str) -> Result<Record> {
        let Some(record) = self.look_up(name).await? else {
            let name = text::clip(name, MAX_QUOTED_CHARS);
            refuse!(
                RunNotFound,
                "no run has the label {name:?}, or an id that starts so; agent-recover and `ps` \
                 list the latest runs"
            );
        };
        Ok(record)
    }

    pub(in crate::runs) async fn look_up(&self, name: &str) -> Result<Option<Record>> {
        if let Some(record) = self.with_id(name).await? {
            return Ok(Some(record));
        }
        if let Some(run_id) = self.journal.newest_labelled(name).await? {
            return self.with_id(&run_id).await;
        }
        let start = name.strip_prefix(ID_PREFIX).unwrap_or(name);
        if start.is_empty() {
            return Ok(None);
        }
        let prefix = format!("{ID_PREFIX}{start}");
        match &self.journal.ids_starting_with(&prefix, MAX_CANDIDATES).await?[..] {
            [] => Ok(None),
            [run_id] => self.with_id(run_id).await,
            several => refuse!(
                InvalidParams,
                "{name:?} fits several runs, such as {}; give one of their ids",
                several.join(", ")
            ),
        }
    }

    async fn with_id(&self, run_id: &str) -> Result<Option<Record>> {
        if let Some(run) = self.local(run_id) {
            return Ok(Some(run.current()));
        }
        self.journal.run(run_id).await
    }
}
