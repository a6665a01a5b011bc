//! A bridge that a managed agent starts.

use bridge_tests::locations::bridge_binary;
use bridge_tests::*;

/// Has an agent of `outer` start a bridge after `prefix`, as it would an MCP server,
/// and connects to it through two pipes.
fn nested(rig: &Rig, outer: &Bridge, prefix: &str) -> Bridge {
    assert!(rig.command("mkfifo").args(["in", "out"]).status().unwrap().success());
    let (binary, input, output) = (bridge_binary(), rig.path("in"), rig.path("out"));
    let serve = format!("{prefix} {binary:?} < {input:?} > {output:?}");
    rig.start(outer, &[Step::text("served").running(serve)], json!({}));
    let mut relay = rig.command("sh");
    relay.args(["-c", "cat out & cat > in"]);
    rig.connect(relay)
}

#[test]
fn it_lists_no_tools_and_controls_nothing() {
    // Some clients give their servers next to no environment.
    let stripped =
        r#"env -i HOME="$HOME" PI_BINARY="$PI_BINARY" BRIDGE_TEST_RIG="$BRIDGE_TEST_RIG""#;
    for prefix in ["", stripped] {
        let rig = Rig::new(Backend::FakePi);
        let outer = rig.open();
        let inner = nested(&rig, &outer, prefix);
        assert_eq!(inner.request("tools/list", json!({}))["tools"], json!([]));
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

    let (own, _gate) = rig.hold(&inner, json!({"cwd": rig.outside}));
    let (sibling, _gate) = rig.hold(&outer, json!({"cwd": rig.dir("other")}));
    inner.refused_on(
        "control",
        &sibling,
        json!({"action": "guide", "prompt": "x"}),
        "recursion_limit",
    );
    inner.refused_on("close", &sibling, json!({}), "recursion_limit");
    assert_ended(&inner.cancel(&own), "cancelled");
}
