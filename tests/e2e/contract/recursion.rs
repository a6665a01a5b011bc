//! A bridge that a managed agent starts.

use bridge_tests::locations::bridge_binary;
use bridge_tests::*;

/// Has an agent of `outer` start a bridge after `prefix`, and connects to it through two pipes.
fn nested(rig: &Rig, outer: &Bridge, prefix: &str) -> Bridge {
    assert!(rig.command("mkfifo").args(["in", "out"]).status().unwrap().success());
    let (binary, input, output) = (bridge_binary(), rig.path("in"), rig.path("out"));
    let serve = format!("{prefix} {binary:?} < {input:?} > {output:?}");
    rig.start(outer, &[rig.backend.shell(&serve)], json!({}));
    let mut relay = rig.command("sh");
    relay.args(["-c", "cat out & cat > in"]);
    rig.connect(relay)
}

#[test]
fn it_answers_but_starts_no_run() {
    // Some clients give their servers next to no environment.
    let stripped =
        r#"env -i HOME="$HOME" PI_BINARY="$PI_BINARY" BRIDGE_TEST_RIG="$BRIDGE_TEST_RIG""#;
    for prefix in ["", stripped] {
        let rig = Rig::new(Backend::FakePi);
        let outer = rig.open();
        let inner = nested(&rig, &outer, prefix);
        assert_eq!(inner.call("config", json!({}))["selectedBackend"], "pi");
        let task = rig.task(&[], json!({"cwd": rig.outside}));
        let message = inner.refused("start", task, "recursion_limit");
        assert!(message.contains("AGENT_MCP_MAX_DEPTH"), "{message}");
    }
}

#[test]
fn with_more_depth_it_runs_but_never_waits_for_its_ancestor() {
    let rig = Rig::new(Backend::FakePi);
    let outer = rig.open_with(&[("AGENT_MCP_MAX_DEPTH", "2")]);
    let inner = nested(&rig, &outer, "");
    assert_completed(&rig.run(&inner, &[], json!({"cwd": rig.outside})), "done");
    inner.refused("start", rig.task(&[], json!({"cwd": rig.dir("work/part")})), "resource_busy");
}
