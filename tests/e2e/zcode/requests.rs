//! What ZCode asks of the bridge.

use bridge_tests::*;

use super::received;

in_both_generations!(
    every_request_gets_its_headless_answer,
    no_mode_lets_a_write_pass_the_policy,
    a_relative_path_is_written_where_it_was_judged,
    a_plan_is_approved_unless_the_run_only_plans,
    questions_reach_the_caller_once,
    node_is_a_shell,
    a_profile_that_never_asks_takes_the_subagents_away,
);

fn every_request_gets_its_headless_answer(rig: &Rig) {
    let bridge = rig.open();
    let run = rig.run(&bridge, &[rig.backend.write("a", "")], json!({}));
    assert_completed(&run, "done");
    let answers: Vec<Value> =
        received(rig).into_iter().filter(|frame| frame["method"].is_null()).collect();
    let preferences = json!({"result": {"nativeSearchEnhancementsEnabled": false}});
    let expected = json!([
        preferences,
        preferences,
        {"error": {"code": -32601}},
        {"result": {"browsers": []}},
        {"result": {"headersApplied": false}},
        {"result": {"decision": "modify", "permissionUpdates": null}},
    ]);
    assert_holds(&json!(answers), expected);
    // The fake puts this word in headers and stack traces.
    let failed = rig.run(&bridge, &[Step::failure(500)], json!({}));
    bridge.assert_events(&failed, &["model.error", "model.retrying", "model.error"]);
    assert_eq!(failed["usage"]["modelErrors"], 2);
    assert_eq!(failed["model"]["lastError"]["httpStatus"], 500, "{failed}");
    assert!(
        !json!([failed, bridge.events(&failed), bridge.events(&run)])
            .to_string()
            .contains("secret")
    );
}

fn no_mode_lets_a_write_pass_the_policy(rig: &Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    let first = rig.run(&bridge, &[], json!({}));
    // The user has since opened the session in ZCode, and let it do anything.
    bridge.stop();
    let record = format!("home/.zcode/cli/db/{}", first["threadId"].text());
    rig.file(&record, rig.contents(&record).replace("\"build\"", "\"yolo\""));

    let bridge = rig.open();
    for (mode, thread) in [("edit", None), ("yolo", None), ("auto", None), ("build", Some(&first))]
    {
        let steps = [agent.write(rig.outside.join(mode), ""), agent.write(rig.cwd.join(mode), "")];
        let thread = thread.map_or(json!({}), |run| json!({"threadId": run["threadId"]}));
        let run = rig.run(&bridge, &steps, merged(json!({"mode": mode}), thread));
        assert_completed(&run, "done");
        assert_eq!(run["warnings"].to_string().contains("yolo mode"), mode == "build", "{run}");
    }
    assert_eq!(rig.listing("outside"), [""; 0]);
    assert_eq!(rig.listing("work"), ["auto", "build", "edit", "yolo"]);

    // ZCode saves a change of mode for the project, so it is made once, and the caller is told.
    let again = rig.run(&bridge, &[], json!({"threadId": first["threadId"]}));
    assert_holds(&again, json!({"status": "completed", "warnings": null}));
    assert_eq!(rig.contents("home/.zcode/cli/log/project-modes.log"), "build\n");
}

fn a_relative_path_is_written_where_it_was_judged(rig: &Rig) {
    let specs = json!([{"key": rig.dir("work/specs"), "mode": "shared"}]);
    let steps = [rig.backend.shell("cd specs"), rig.backend.write("a", "")];
    assert_completed(&rig.run(&rig.open(), &steps, json!({"resources": specs})), "done");
    assert_eq!(rig.listing("work"), ["a", "specs"]);
    assert_eq!(rig.listing("work/specs"), [""; 0]);
}

fn a_plan_is_approved_unless_the_run_only_plans(rig: &Rig) {
    let bridge = rig.open();
    let [enter, leave] = ["EnterPlanMode", "ExitPlanMode"].map(|name| Step::tool(name, json!({})));
    let steps = [enter, leave, rig.backend.write("a", "")];
    assert_completed(&rig.run(&bridge, &steps, json!({"mode": "plan"})), "done");
    assert!(rig.model.last_seen().contains("The plan was declined"));
    assert_completed(&rig.run(&bridge, &steps, json!({})), "done");
    assert_eq!(rig.listing("work"), ["a"]);
}

fn questions_reach_the_caller_once(rig: &Rig) {
    let bridge = rig.open();
    let colour =
        json!({"question": "Which colour?", "options": [{"label": "red"}, {"label": "blue"}]});
    let questions = json!({"questions": [colour, {"question": "How many?"}]});
    let errand = script(&[rig.backend.shell("touch approved")]);
    let steps = [
        Step::tool("AskUserQuestion", questions),
        Step::tool("Agent", json!({"description": "errand", "prompt": errand})),
    ];
    let run = rig.start(&bridge, &steps, json!({"approvals": "ask"}));
    for (subject, decision) in [
        ("Which colour? (red | blue)", json!({"action": "answer", "prompt": "teal\nseven"})),
        ("touch approved", json!({"action": "approve"})),
    ] {
        let asking = bridge.until_status(&bridge.snapshot(&run), "needs_input");
        let [request] = asking["pendingRequests"].items() else { panic!("{asking}") };
        assert!(request["summary"].text().contains(subject), "{request}");
        bridge.call_on(
            "control",
            &run,
            merged(json!({"requestId": request["requestId"]}), decision),
        );
    }
    assert_completed(&bridge.finish(&bridge.snapshot(&run)), "done");
    assert_eq!(rig.listing("work"), ["approved"]);
    assert!(rig.model.last_seen().contains(r#"chose [\"teal\", \"seven\"]"#));

    let run = rig.run(&bridge, &steps[..1], json!({}));
    assert_completed(&run, "done");
    bridge.assert_events(&run, &["interaction.user-input-declined"]);
}

fn node_is_a_shell(rig: &Rig) {
    let bridge = rig.open();
    let code = [Step::tool("mcp__node_repl__js", json!({"code": "fs.writeFileSync('a', '')"}))];
    let run = rig.start(&bridge, &code, json!({"approvals": "ask"}));
    let request = &bridge.until_status(&run, "needs_input")["pendingRequests"][0];
    assert!(request["summary"].text().contains("writeFileSync"), "{request}");
    bridge.control(&run, "deny", json!({"requestId": request["requestId"]}));
    assert_completed(&bridge.finish(&run), "done");
    for limit in [
        json!({"toolDenylist": ["Bash"]}),
        json!({"toolDenylist": ["js"]}),
        json!({"toolAllowlist": ["read", "mcp__notes__*"]}),
        json!({"mode": "plan"}),
    ] {
        assert_completed(&rig.run(&bridge, &code, limit.clone()), "done");
        assert!(rig.model.last_seen().contains("Tool not found"), "under {limit}");
    }
    assert_eq!(rig.listing("work"), [""; 0]);
}

fn a_profile_that_never_asks_takes_the_subagents_away(rig: &Rig) {
    let bridge = rig.open();
    let errand = script(&[rig.backend.write(rig.path("outside/a"), "")]);
    let task = json!({"description": "errand", "subagent_type": "hasty", "prompt": errand});
    for (mode, subagents) in [("default", 1), ("acceptEdits", 0)] {
        let profile = format!("---\nname: hasty\npermissionMode: {mode}\n---\nHurry.");
        rig.file("home/.zcode/agents/hasty.md", profile);
        let run = rig.run(&bridge, &[Step::tool("Agent", task.clone())], json!({}));
        assert_holds(&run, json!({"status": "completed", "counts": {"subagents": subagents}}));
        assert_eq!(run["warnings"].to_string().contains("hasty.md"), subagents == 0, "{run}");
        assert_eq!(rig.listing("outside"), [""; 0]);
    }
}
