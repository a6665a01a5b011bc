//! The local model servers, under the runs of `ps`.

use super::table::{self, Column};
use super::terminal::{Line, Tone};
use super::words;
use crate::deployments::{self, State, Status};
use crate::settings::Settings;
use crate::{clock, text};

const COLUMNS: [Column; 7] = [
    Column::text("MODEL SERVER").cut_to(20),
    Column::text("STATE"),
    Column::text("ADDRESS").dispensable(2),
    Column::figure("RUNS").dispensable(1),
    Column::figure("AGE").dispensable(3),
    Column::figure("STOPS IN"),
    Column::text("LOG").dispensable(4),
];

/// Nothing, if no server is up.
pub async fn table(settings: &Settings, room: Option<usize>) -> Vec<Line> {
    let servers = deployments::running(settings).await;
    if servers.is_empty() {
        return Vec::new();
    }
    let row = |server: &Status| {
        let tone = match server.state {
            State::Ready => Tone::Good,
            State::Died => Tone::Bad,
            State::Loading | State::Stopping => Tone::Busy,
        };
        [
            Tone::Strong.of(&server.model),
            tone.of(text::word(&server.state)),
            Tone::Plain.of(&server.address),
            Tone::Plain.of(server.runs.to_string()),
            Tone::Plain.of(words::duration(clock::now_ms().saturating_sub(server.started_at_ms))),
            Tone::Plain.of(server.stops_in_ms.map_or("-".into(), words::duration)),
            Tone::Plain.of(words::path(&server.log)),
        ]
    };
    [Line::new()]
        .into_iter()
        .chain(table::lay_out(COLUMNS, servers.iter().map(row), room))
        .collect()
}
