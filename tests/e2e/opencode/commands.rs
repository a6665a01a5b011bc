//! Shell commands on the shared server.

use bridge_tests::*;

use super::{change_settings, servers};

pub fn every_command_goes_through_the_wrapper_and_ends_with_its_run(rig: Rig) {
    let agent = rig.backend;
    let shell = rig.program("bin/sh", "export WHOSE=mine; exec /bin/sh \"$@\"");
    change_settings(&rig, |settings| settings["shell"] = json!(shell));
    let bridge = rig.open();
    let (neighbour, neighbour_gate) = rig.hold(&bridge, json!({"cwd": rig.dir("other")}));

    // In a file, the agent cannot see the paths and ask about them.
    let attempt = format!("touch {:?}; {LEAVE_STRAY}; env > $1", rig.path("other/escaped"));
    let attempt = rig.file("outside/attempt.sh", attempt);
    let attempt = |name: &str| agent.shell(&format!("sh {attempt:?} {name}"));
    let gate = rig.gate();
    let errand = agent.delegate("general", &[attempt("subagent")]);
    let run =
        rig.start(&bridge, &[attempt("main"), errand, Step::text("kept").after(&gate)], json!({}));
    gate.await_arrivals(1);
    rig.await_strays(2);
    gate.open();
    let run = bridge.finish(&run);
    assert_holds(&run, json!({"result": "kept", "permissionPolicy": {"shellBoundary": "kernel"}}));
    assert_eq!((rig.strays(), rig.listing("other")), (vec![], vec![]));
    assert_completed(&rig.run(&bridge, &[attempt("free")], json!({"sandbox": false})), "done");
    assert_eq!(rig.listing("other"), ["escaped"]);
    for name in ["main", "subagent", "free"] {
        let variables = rig.contents(rig.cwd.join(name));
        assert!(variables.contains("WHOSE=mine"), "{name} did not get the user's shell");
        for word in ["PASSWORD", "CONFIG_CONTENT", "fetch_retries"] {
            assert!(!variables.contains(word), "{name} got {word}");
        }
    }
    assert_eq!(servers(&rig).len(), 1);
    neighbour_gate.open();
    assert_completed(&bridge.finish(&neighbour), "held");
}

#[test]
#[ignore = "needs OpenCode"]
fn version_1_does_not_run_without_the_plugin() {
    let rig = Rig::new(Backend::OpenCode);
    let run = rig.run(&rig.open_with(&[("OPENCODE_PURE", "1")]), &[], json!({}));
    assert_ended(&run, "failed");
    assert!(run["error"].text().contains("OPENCODE_PURE"), "{run}");
    assert!(rig.model.requests().is_empty());
}

#[test]
#[ignore = "needs OpenCode 2"]
fn version_2_has_no_way_past_the_wrapper_or_the_runs_end() {
    let rig = Rig::new(Backend::OpenCode2);
    let (bridge, agent, gate) = (rig.open(), rig.backend, rig.gate());
    rig.commit_workspace();
    let mut errand = agent.delegate("general", &[agent.write("errand", "").delayed(300)]);
    errand.calls[0].arguments["background"] = true.into();
    let steps = [
        Step::tool("execute", json!({"code": "await tools.opencode.worktree_create({name: 'a'})"})),
        Step::tool("opencode_worktree_create", json!({"name": "b"})),
        Step::tool("opencode_session_move", json!({"directory": rig.outside})),
        Step::tool("shell", json!({"command": LINGER, "background": true})),
        errand,
        Step::text("left").after(&gate),
    ];
    let run = rig.start(&bridge, &steps, json!({}));
    gate.await_arrivals(1);
    rig.await_strays(1);
    assert_eq!(rig.listing("work"), [".git", "errand"]);
    assert!(rig.model.last_seen().contains("You will NOT be notified"));
    gate.open();
    assert_completed(&bridge.finish(&run), "left");
    assert_eq!(rig.strays(), [0; 0]);
    assert_eq!(rig.git("work", &["worktree", "list"]).lines().count(), 1);

    // The job's end would have woken the first session by the time that this run is over.
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    assert_eq!(rig.model.requests().len(), steps.len() + 3);
    // This is where the user's background service says how it is reached.
    assert!(!rig.listing("home/.local/state/opencode").iter().any(|name| name.contains("service")));
}
