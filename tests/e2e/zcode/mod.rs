//! What is particular to ZCode. All of it runs against the fake app-server, not a real one.

/// Makes two tests of each case, one for each protocol generation.
macro_rules! in_both_generations {
    ($($case:ident),* $(,)?) => {
        in_both_generations!(@one old, ZCodeOld, $($case)*);
        in_both_generations!(@one new, ZCodeNew, $($case)*);
    };
    (@one $generation:ident, $backend:ident, $($case:ident)*) => {
        mod $generation {
            $(
                #[test]
                fn $case() {
                    let rig = bridge_tests::Rig::new(bridge_tests::Backend::$backend);
                    super::$case(&rig);
                    crate::zcode::assert_no_breach(&rig);
                }
            )*
        }
    };
}

mod discovery;
mod goals;
mod jobs;
mod requests;
mod sessions;
mod setup;

use bridge_tests::processes::{self, Signal};
use bridge_tests::*;

#[track_caller]
fn assert_no_breach(rig: &Rig) {
    let refused = std::fs::read_to_string(rig.path("home/.zcode/cli/log/refused.log"));
    assert_eq!(refused.unwrap_or_default(), "", "the adapter broke ZCode's schemas");
}

/// Every frame that the app-server was sent.
fn received(rig: &Rig) -> Vec<Value> {
    let log = rig.contents("home/.zcode/cli/log/received.jsonl");
    log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

fn in_background(command: &str) -> Step {
    Step::tool("Bash", json!({"command": command, "run_in_background": true}))
}

/// The rig's app-servers, without their keepers.
fn servers(rig: &Rig) -> Vec<u32> {
    let command = format!("{} app-server ", locations::helper("fake-zcode").display());
    rig.processes().into_iter().filter(|&pid| processes::command_line(pid) == command).collect()
}

#[track_caller]
fn kill_server(rig: &Rig) {
    let [server] = servers(rig)[..] else { panic!("there is not exactly one app-server") };
    processes::signal(server, Signal::KILL);
}
