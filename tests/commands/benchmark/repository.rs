//! What tracking a repository's changes adds to a run.

use std::time::{Duration, Instant};

use bridge_tests::*;

use super::{median, milliseconds};

const FILES_PER_FOLDER: usize = 100;
/// Git reads again every file that is as new as its index.
const AGEING: Duration = Duration::from_secs(2);

/// The fake Pi starts at once, and so shows the cost that real Pi's start-up hides.
pub fn report(samples: u16) {
    println!(
        "\n| Agent | Files in git | Until the prompt, ms | Whole run, ms |\n|---|--:|--:|--:|"
    );
    for backend in [Backend::FakePi, Backend::Pi] {
        for files in [0, 100, 50_000] {
            let [start, whole] = measure(&with_files(backend, files), samples);
            println!("| {backend:?} | {files} | {start:.0} | {whole:.0} |");
        }
    }
}

/// With no files there is no repository either.
pub fn with_files(backend: Backend, files: usize) -> Rig {
    let mut rig = Rig::new(backend);
    rig.env.remove("AGENT_MCP_LOG");
    for number in 0..files {
        rig.file(format!("work/{}/{number}.txt", number / FILES_PER_FOLDER), number.to_string());
    }
    if files > 0 {
        std::thread::sleep(AGEING);
        rig.git("work", &["init"]);
        // Packing in the background would take a core from the runs.
        rig.git("work", &["config", "gc.auto", "0"]);
        rig.git("work", &["config", "maintenance.auto", "false"]);
        rig.commit_workspace();
    }
    rig
}

fn measure(rig: &Rig, samples: u16) -> [f64; 2] {
    let bridge = rig.open();
    let sample = |_| {
        let began = Instant::now();
        let run = rig.start(&bridge, &[], json!({}));
        let run = bridge.until(&run, |run| run["status"] != "starting");
        let start = began.elapsed();
        assert_completed(&bridge.finish(&run), "done");
        [start, began.elapsed()].map(milliseconds)
    };
    // The first run fills the caches.
    let times = Vec::from_iter((0..=samples).map(sample));
    [0, 1].map(|column| median(times[1..].iter().map(|time| time[column])))
}
