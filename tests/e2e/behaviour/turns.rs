//! One turn, from its start to what it leaves behind.

use bridge_tests::processes::is_alive;
use bridge_tests::*;

pub fn a_turn_is_reported_exactly(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    let cwd = rig.dir("work/a dir 目录 %20 & 'more'");
    let steps = [agent.write(cwd.join("a.txt"), "你好\n").thinking("Hm."), Step::text("written")];
    let run = rig.run(&bridge, &steps, json!({"cwd": cwd, "label": "first"}));

    assert_completed(&run, "written");
    assert_eq!(rig.contents(cwd.join("a.txt")), "你好\n");
    assert_holds(
        &run,
        json!({
            "backend": agent.name(),
            "label": "first",
            "counts": {"toolCalls": 1, "subagents": 0},
            "activeTools": [],
            "usage": {
                "totalTokens": 220, "outputTokens": 20, "cacheReadTokens": 80,
                "modelRequests": 2, "modelErrors": 0,
            },
            "model": {"reasoningActive": false},
            "resourceLease": {"acquired": false},
            "changes": null,
        }),
    );
    assert!(run["context"]["used"].number() < run["context"]["window"].number(), "{run}");
    if let Some(cost) = agent.step_cost() {
        assert!((run["usage"]["costUsd"].as_f64().unwrap() - 2.0 * cost).abs() < 1e-9, "{run}");
    }
    bridge.assert_events(&run, &["run.started", "reasoning.started", "reasoning.ended"]);
    bridge.assert_events(&run, &["model.started", "tool.started", "tool.ended", "settled"]);
    assert_ended(&bridge.call_on("close", &run, json!({})), "closed");

    // No agent may take a prompt for one of its own commands.
    let prompt = format!("/compact {}", script(&[Step::text("é字🙂 ").repeated(4000)]));
    let model = agent.model("other");
    let run = rig.run(&bridge, &[], json!({"cwd": cwd, "prompt": prompt, "model": model}));
    assert_holds(&run, json!({"status": "completed", "resultTruncated": true}));
    assert!(bridge.whole_result(&run).trim_end() == "é字🙂 ".repeat(4000).trim_end());
    assert!(run["model"]["model"].to_string().contains("other"), "{run}");
    assert!(rig.model.last_seen().contains("/compact #steps"));

    let run = rig.run(&bridge, &[], json!({"cwd": cwd, "thoughtLevel": "high"}));
    assert_holds(&run, json!({"status": "completed", "model": {"thoughtLevel": "high"}}));
}

pub fn a_failed_turn_never_gives_an_earlier_answer(rig: Rig) {
    let bridge = rig.open();
    let first = rig.run(&bridge, &[Step::text("earlier")], json!({}));
    let thread = json!({"threadId": first["threadId"]});

    let refused = rig.run(&bridge, &[Step::failure(401)], thread.clone());
    assert_holds(&refused, json!({"status": "failed", "result": null}));
    assert!(refused["error"].text().contains(Step::FAILURE), "{refused}");
    bridge.assert_events(&refused, &["run.failed"]);

    let model = json!({"model": {"providerId": "nobody", "modelId": "nothing"}});
    let unknown = rig.run(&bridge, &[], merged(thread.clone(), model));
    assert_holds(&unknown, json!({"status": "failed", "result": null}));

    let model = json!({"model": rig.backend.model("scripted")});
    assert_completed(&rig.run(&bridge, &[Step::text("later")], merged(thread, model)), "later");
    assert_completed(&bridge.snapshot(&first), "earlier");
}

pub fn nothing_outlives_its_run_or_its_bridge(rig: Rig) {
    let (doomed, agent) = (rig.open(), rig.backend);
    let gate = rig.gate();
    // Codex ends a command's group as it exits, so the stray must have left that by then.
    let command = format!("{LEAVE_STRAY}; {}", gate.command());
    let answering = rig.gate();
    let steps = [agent.shell(&command), Step::text("kept").after(&answering)];
    // Codex's own sandbox would end the stray with its command.
    let sandbox = (agent == Backend::Codex).then_some(false);
    let finished = rig.start(&doomed, &steps, json!({"sandbox": sandbox}));
    rig.await_strays(1);
    gate.open();
    answering.await_arrivals(1);
    answering.open();
    assert_completed(&doomed.finish(&finished), "kept");
    assert_eq!(rig.strays(), [0; 0], "a finished run left a process");

    let cut = rig.start(&doomed, &[agent.shell(&format!("{LEAVE_STRAY}; {LINGER}"))], json!({}));
    rig.await_strays(2);
    let (strays, everything) = (rig.strays(), rig.processes());
    let bridge = rig.open();
    let waiter = bridge.until_blocked(&rig.start(&bridge, &[Step::text("next")], json!({})));
    doomed.kill();
    let waiter = bridge.until(&waiter, |run| run["status"] != "queued");
    assert!(!strays.into_iter().any(is_alive), "the lease passed on too soon");
    eventually("all of the dead bridge is gone", || !everything.iter().copied().any(is_alive));
    assert_completed(&bridge.finish(&waiter), "next");

    assert_completed(&bridge.snapshot(&finished), "kept");
    let cut = bridge.finish(&cut);
    assert_holds(&cut, json!({"status": "failed", "phase": "interrupted"}));
    let thread = json!({"threadId": cut["threadId"]});
    assert_completed(&rig.run(&bridge, &[Step::text("resumed")], thread), "resumed");
}
