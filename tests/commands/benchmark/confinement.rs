//! What confining commands adds to a warm run.

use bridge_tests::*;

use super::{median, timed};

const COMMANDS: usize = 3;

pub fn report(samples: u16) {
    println!(
        "\n| Agent, {COMMANDS} commands | `sandbox: false`, ms | Default, ms | Ratio |\n|---|--:|--:|--:|"
    );
    for backend in [Backend::Pi, Backend::OpenCode] {
        let [plain, confined] = measure(backend, samples);
        println!("| {backend:?} | {plain:.0} | {confined:.0} | {:.2} |", confined / plain);
    }
}

/// The two take turns, so that a machine whose speed drifts treats them alike.
fn measure(backend: Backend, samples: u16) -> [f64; 2] {
    let mut rig = Rig::new(backend);
    rig.env.remove("AGENT_MCP_LOG");
    let bridge = rig.open();
    let steps =
        Vec::from_iter((0..COMMANDS).map(|number| backend.shell(&format!("echo {number}"))));
    let run = |arguments: Value, boundary: &str| {
        timed(|| {
            let run = rig.run(&bridge, &steps, arguments);
            assert_completed(&run, "done");
            assert_eq!(run["permissionPolicy"]["shellBoundary"], boundary);
        })
    };
    let round = |_| [run(json!({"sandbox": false}), "advisory"), run(json!({}), "kernel")];
    // The first round only warms the caches.
    let rounds = Vec::from_iter((0..=samples).map(round)).split_off(1);
    [0, 1].map(|place| median(rounds.iter().map(|round| round[place])))
}
