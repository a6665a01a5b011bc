//! `ps`: the runs of every bridge. `top` shows the same list.

use anyhow::Result;

use super::table::{self, Column};
use super::terminal::{Line, Stream, Tone};
use super::words;
use crate::leases::{self, Blocker, Queue};
use crate::record::snapshot::{Page, Snapshot};
use crate::record::{MAX_LISTED, Record, Status};
use crate::runs::Bridge;
use crate::{clock, text};

const MAX_NOTE_CHARS: usize = 100;
const COLUMNS: [Column; 10] = [
    Column::text("RUN"),
    Column::text("LABEL").cut_to(14),
    Column::text("BACKEND").dispensable(3),
    Column::text("STATUS"),
    Column::figure("AGE").dispensable(6),
    Column::figure("TIME").dispensable(1),
    Column::figure("TOKENS").dispensable(5),
    Column::figure("COST").dispensable(4),
    Column::text("DIRECTORY").cut_to(20).dispensable(7),
    Column::text("NOTE").cut_to(20).dispensable(2),
];

#[derive(clap::Args)]
pub struct Options {
    /// How many finished runs to list after the unfinished ones
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10)]
    last: u32,
    /// Print an array of snapshots, without their results
    #[arg(long)]
    json: bool,
}

pub async fn run(bridge: &Bridge, options: Options) -> Result<()> {
    let listing = Listing::read(bridge, options.last).await?;
    if options.json {
        let snapshot = |run| Snapshot::of(run, listing.blockers(run), Page::default());
        return Stream::Out.json(&listing.runs.iter().map(snapshot).collect::<Vec<_>>()).await;
    }
    let room = Stream::Out.width();
    let servers = super::servers::table(&bridge.settings, room).await;
    if listing.runs.is_empty() {
        Stream::Err.lines(Tone::Plain.lines("No runs.")).await?;
        return Ok(Stream::Out.lines(servers).await?);
    }
    Ok(Stream::Out.lines(listing.table(room).into_iter().chain(servers)).await?)
}

pub struct Listing {
    /// The unfinished ones first, and the newest first in each part. None has its result.
    pub runs: Vec<Record>,
    queue: Queue,
}

impl Listing {
    pub async fn read(bridge: &Bridge, finished: u32) -> Result<Self> {
        let mut runs =
            bridge.registry.made_current(bridge.journal.overview(finished).await?).await?;
        runs.sort_by_key(Record::is_terminal);
        runs.truncate(runs.partition_point(|run| !run.is_terminal()) + finished as usize);
        // Runs are worth listing even while the lease database is not to be had.
        let is_any_queued = runs.iter().any(|run| run.stage == Status::Queued);
        let queue = if is_any_queued { leases::stored(&bridge.settings).await.ok() } else { None };
        Ok(Self { runs, queue: queue.unwrap_or_default() })
    }

    pub fn blockers(&self, run: &Record) -> Vec<Blocker> {
        match run.stage {
            Status::Queued => self.queue.blockers(&run.run_id, MAX_LISTED),
            _ => Vec::new(),
        }
    }

    pub fn table(&self, room: Option<usize>) -> Vec<Line> {
        let row = |run: &Record| {
            let used = Some(run.usage.total_tokens).filter(|used| *used > 0);
            let directory =
                run.settings.worktree.as_ref().map_or(&run.settings.cwd, |tree| &tree.repository);
            [
                Tone::Plain.of(words::short_id(&run.run_id)),
                Tone::Strong.of(run.label.as_deref().unwrap_or("-")),
                Tone::Plain.of(&run.settings.backend),
                words::status(run),
                Tone::Plain.of(words::duration(clock::now_ms().saturating_sub(run.created_at_ms))),
                Tone::Plain.of(words::elapsed(run)),
                Tone::Plain.of(used.map_or("-".into(), words::tokens)),
                Tone::Plain.of(run.usage.cost_usd.map_or("-".into(), words::dollars)),
                Tone::Plain.of(words::path(directory)),
                Tone::Plain.of(text::clip(&self.note(run), MAX_NOTE_CHARS)),
            ]
        };
        table::lay_out(COLUMNS, self.runs.iter().map(row), room)
    }

    /// What the run is doing, or how it ended.
    fn note(&self, run: &Record) -> String {
        if let Some(blocker) = self.blockers(run).first() {
            return format!("waits for {}", words::short_id(&blocker.run_id));
        }
        match (&run.error, &run.changes) {
            (None, _) if let Some(landed) = &run.landed => format!("landed on {}", landed.branch),
            _ if !run.is_terminal() => run.activity(),
            (Some(error), _) => error.clone(),
            (None, Some(changes)) if changes.total > 0 => {
                format!("changed {}", words::counted(changes.total as u64, "file"))
            }
            _ => String::new(),
        }
    }
}
