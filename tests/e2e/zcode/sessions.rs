//! Models, tool lists, checkpoints and forks.

use bridge_tests::*;

use super::servers;

in_both_generations!(
    read_only_runs_share_one_server,
    each_model_has_its_own_levels,
    no_model_stands_in_for_one_that_is_gone,
    the_transcript_has_reasoning_and_tool_calls,
    turns_are_counted_without_summaries_and_notices,
    a_thread_gets_each_runs_own_tool_list,
    a_fork_undoes_edits_under_the_lease,
    a_stored_session_is_inspected_and_compacted,
);

fn read_only_runs_share_one_server(rig: &Rig) {
    let bridge = rig.open();
    let held =
        [&rig.cwd, &rig.outside].map(|cwd| rig.hold(&bridge, json!({"cwd": cwd, "mode": "plan"})));
    assert_eq!(servers(rig).len(), 1);
    for (run, gate) in held {
        gate.open();
        assert_holds(
            &bridge.finish(&run),
            json!({"result": "held", "usage": {"modelRequests": 1}}),
        );
    }
}

fn each_model_has_its_own_levels(rig: &Rig) {
    let bridge = rig.open();
    let choice = |model: &str, level: &str| json!({"model": {"providerId": "test", "modelId": model}, "thoughtLevel": level});
    for (model, wanted, given) in [
        ("scripted", "medium", Some("medium")),
        ("scripted", "max", Some("max")),
        ("other", "max", Some("high")),
        ("plain", "high", None),
    ] {
        let run = rig.run(&bridge, &[], choice(model, wanted));
        assert_holds(&run, json!({"status": "completed", "model": {"thoughtLevel": given}}));
        let asked = rig.model.turns().pop().unwrap().body;
        assert_holds(&asked, json!({"model": model, "reasoning_effort": given}));
    }
    assert!(rig.failure(&bridge, choice("other", "medium")).contains(r#"["low", "high"]"#));
    assert!(rig.failure(&bridge, choice("Other", "high")).contains("test/other"));

    let models = json!([
        {"modelId": "scripted", "thoughtLevels": ["low", "medium", "high", "max"]},
        {"modelId": "other", "thoughtLevels": ["low", "high"]},
        {"modelId": "plain"},
    ]);
    assert_holds(&bridge.call("config", json!({"action": "models"})), json!({"models": models}));
}

fn no_model_stands_in_for_one_that_is_gone(rig: &Rig) {
    let bridge = rig.open();
    let first = rig.run(&bridge, &[], json!({}));
    let (file, listed) = match rig.backend {
        Backend::ZCodeOld => ("home/.zcode/cli/config.json", r#""scripted":{},"#),
        _ => ("home/.zcode/v2/provider_config.json", r#""scripted","#),
    };
    rig.file(file, rig.contents(file).replace(listed, ""));
    for arguments in [json!({}), json!({"threadId": first["threadId"]})] {
        let failure = rig.failure(&bridge, arguments);
        assert!(failure.contains("no model test/scripted") && failure.contains("test/other"));
    }
    assert_eq!(rig.model.turns().len(), 1);
}

fn the_transcript_has_reasoning_and_tool_calls(rig: &Rig) {
    let bridge = rig.open();
    let step = rig.backend.shell("echo sum=$((20 + 22))").thinking("Let me add.").saying("Adding.");
    let run = rig.run(&bridge, &[step], json!({}));
    let page = bridge.call_on("observe", &run, json!({"transcriptOffset": 0}));
    let transcript = page["transcript"].to_string();
    // The prompt, which dictates the steps, has each of the first three before.
    let places = ["Let me add.", "Adding.", "20 + 22", "sum=42"].map(|it| transcript.rfind(it));
    assert!(places.is_sorted() && transcript.matches("Let me add.").count() == 2, "{transcript}");
}

fn turns_are_counted_without_summaries_and_notices(rig: &Rig) {
    let bridge = rig.open();
    let first = rig.run(&bridge, &[Step::text("one")], json!({}));
    bridge.call_on("context", &first, json!({"action": "compact"}));
    let thread = json!({"threadId": bridge.call_on("branch", &first, json!({}))["threadId"]});
    let second = rig.run(&bridge, &[rig.backend.write("a", "")], thread.clone());
    bridge.call_on("context", &second, json!({"action": "compact"}));
    let last = rig.run(&bridge, &[rig.backend.write("b", "")], thread);
    let points = &bridge.call_on("context", &last, json!({}))["branchPoints"];
    assert_eq!(points.column("turnIndex"), [0, 1, 2]);
    assert_eq!(points[0]["text"], script(&[Step::text("one")]));
    bridge.call_on("branch", &last, json!({"targetKind": "turn", "turnIndex": 1}));
    assert_eq!(rig.listing("work"), ["a"]);
}

fn a_thread_gets_each_runs_own_tool_list(rig: &Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    rig.file("work/notes", "the notes");
    let reads = |thread: &Value, denied: &[&str]| {
        let arguments = json!({"threadId": thread["threadId"], "toolDenylist": denied});
        assert_completed(&rig.run(&bridge, &[agent.read("notes")], arguments), "done");
        let asked = rig.model.turns().pop().unwrap().body;
        asked["messages"].items().last().unwrap()["content"] == "the notes"
    };
    let first = rig.run(&bridge, &[], json!({}));
    assert!(!reads(&first, &["read"]));
    assert!(reads(&first, &[]));
    assert!(!reads(&bridge.call_on("branch", &first, json!({})), &["read"]));
}

fn a_fork_undoes_edits_under_the_lease(rig: &Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    let first = rig.run(&bridge, &[agent.write("a", "one")], json!({}));
    let edit =
        Step::tool("Edit", json!({"file_path": "a", "old_string": "one", "new_string": "two"}));
    let thread = json!({"threadId": first["threadId"]});
    let last = rig.run(&bridge, &[edit, agent.write("b", "")], thread);
    let checkpoint = |run: &Value| run["lastCheckpoint"]["checkpointId"].clone();

    let (reader, gate) = rig.hold(&bridge, json!({"workspaceAccess": "shared"}));
    bridge.refused_on("branch", &last, json!({}), "resource_busy");
    assert_eq!(rig.listing("work"), ["a", "b"]);
    gate.open();
    bridge.finish(&reader);

    bridge.call_on("branch", &last, json!({}));
    assert_eq!(rig.listing("work"), ["a", "b"], "a default branch undid an edit");
    let target = json!({"targetKind": "checkpoint", "targetId": checkpoint(&last)});
    let branch = bridge.call_on("branch", &last, target);
    assert_holds(&branch, json!({"targetCheckpointId": checkpoint(&last), "response": "Forked"}));
    assert_eq!((rig.listing("work"), rig.contents("work/a")), (vec!["a".into()], "two".into()));
    bridge.call_on("branch", &last, json!({"targetKind": "turn", "turnIndex": 0}));
    assert_eq!(rig.contents("work/a"), "one");
    let prompt = &bridge.call_on("context", &last, json!({}))["branchPoints"][1]["targetId"];
    let target = json!({"targetKind": "message", "targetId": prompt});
    assert_eq!(bridge.call_on("branch", &last, target)["targetMessageId"], *prompt);
    let target = json!({"targetKind": "checkpoint", "targetId": checkpoint(&first)});
    bridge.call_on("branch", &last, target);
    assert_eq!(rig.listing("work"), [""; 0]);
    let unknown = json!({"targetKind": "checkpoint", "targetId": "checkpoint_none"});
    bridge.refused_on("branch", &last, unknown, "protocol");
}

fn a_stored_session_is_inspected_and_compacted(rig: &Rig) {
    let bridge = rig.open();
    let first = rig.run(&bridge, &[rig.backend.write("a", "")], json!({}));
    let thread = json!({"threadId": first["threadId"]});
    let second = rig.run(&bridge, &[], thread.clone());
    let usage = json!({"modelRequests": 1, "inputTokens": 60, "cacheReadTokens": 40});
    let context = json!({"used": 110, "window": 128_000, "cacheHitRate": 0.4});
    let fields = json!({"usage": usage, "context": context, "sessionUsage": {"modelRequests": 3}});
    assert_holds(&second, merged(fields, json!({"native": {"status": "idle"}})));

    assert_eq!(bridge.call_on("context", &first, json!({}))["checkpoint"], first["lastCheckpoint"]);

    let (live, gate) = rig.hold(&bridge, thread);
    assert_eq!(bridge.call_on("context", &live, json!({}))["branchPoints"].items().len(), 3);
    gate.open();
    assert_completed(&bridge.finish(&live), "held");

    let compact = json!({"action": "compact", "instructions": "Keep the names"});
    let expected = json!({
        "compacted": true,
        "summary": model::SUMMARY,
        "operation": {"state": "accepted"},
        "context": {"tokensBefore": 110, "estimatedTokensAfter": 10},
    });
    assert_holds(&bridge.call_on("context", &live, compact), expected);
    assert!(rig.model.requests().pop().unwrap().body.to_string().contains("Keep the names"));
}
