//! `agent-start` and the snapshot.

use std::os::unix::fs::symlink;

use bridge_tests::*;

#[test]
fn a_wrong_argument_is_refused_by_name_and_starts_nothing() {
    let rig = Rig::new(Backend::FakePi);
    let (bridge, file) = (rig.open(), rig.file("file", ""));
    for (arguments, named) in [
        (json!({"prompt": null}), "prompt"),
        (json!({"prompt": " \n\t"}), "prompt"),
        (json!({"prompt": 7}), "prompt"),
        (json!({"goal": "as well"}), "goal"),
        (json!({"prompt": null, "goal": "win", "mode": "plan"}), "plan"),
        (json!({"cwd": rig.path("missing")}), "missing"),
        (json!({"cwd": file}), "cwd"),
        (json!({"cwd": "a\0b"}), "cwd"),
        (json!({"mode": "wild"}), "mode"),
        (json!({"model": "scripted"}), "model"),
        (json!({"model": {"providerId": "test"}}), "modelId"),
        (json!({"toolAllowlist": "read"}), "toolAllowlist"),
        (json!({"toolDenylist": [1]}), "toolDenylist"),
        (json!({"workspaceAccess": "mine"}), "workspaceAccess"),
        (json!({"resources": [{"mode": "shared"}]}), "key"),
        (json!({"resources": [{"key": ""}]}), "key"),
        (json!({"resources": [{"key": "a", "mode": "half"}]}), "mode"),
        (json!({"resources": [{"key": "a", "mood": "shared"}]}), "mood"),
        (json!({"timeout": 0}), "timeout"),
        (json!({"timeout": 86_401}), "timeout"),
        (json!({"timeout": "soon"}), "timeout"),
        (json!({"approvals": "never"}), "approvals"),
        (json!({"baseRef": "main"}), "baseRef"),
        (json!({"maxTokens": -1}), "maxTokens"),
        (json!({"maxCostUsd": -1}), "maxCostUsd"),
        (json!({"sandbox": "yes"}), "sandbox"),
        (json!({"mcpServers": ["unheard-of"]}), "unheard-of"),
    ] {
        let message = bridge.refused("start", rig.task(&[], arguments), "invalid_params");
        assert!(message.contains(named), "{named} is not in: {message}");
    }
    assert_eq!(bridge.call("recover", json!({}))["runs"], json!([]));
    assert_completed(&rig.run(&bridge, &[], json!({"timeout": 86_400})), "done");
}

#[test]
fn a_snapshot_has_every_field_while_running_and_after() {
    let rig = Rig::new(Backend::FakePi);
    let (bridge, gate, specs) = (rig.open(), rig.gate(), rig.dir("specs"));
    let steps = [rig.backend.shell("true"), Step::text("all done").thinking("Hm.").after(&gate)];
    let run = rig.start(
        &bridge,
        &steps,
        json!({
            "label": "审查",
            "thoughtLevel": "max",
            "model": {"providerId": "test", "modelId": "scripted"},
            "resources": [{"key": "port:80"}, {"key": specs, "mode": "shared"}],
        }),
    );
    assert!(run["runId"].text().starts_with("run_") && !is_terminal(&run), "{run}");

    let live = bridge.until(&run, |run| run["model"]["reasoningActive"] == true);
    let (cwd_key, specs_key) = (rig.cwd.to_str().unwrap(), specs.to_str().unwrap());
    assert_holds(
        &live,
        json!({
            "backend": "pi",
            "status": "running",
            "label": "审查",
            "finishedAtMs": null,
            "resourceLease": {"scope": "cross-process", "acquired": true, "blockers": []},
            "model": {"thoughtLevel": "max", "model": {"providerId": "test", "modelId": "scripted"}},
            "counts": {"toolCalls": 1, "subagents": 0},
            "subagents": {"running": [], "ended": [], "endedTotal": 0},
            "context": {"used": 110, "window": 128_000},
            "permissionPolicy": {
                "headless": true,
                "workspaceAccess": "exclusive",
                "rootModes": {cwd_key: "exclusive", specs_key: "shared"},
                "shellBoundary": "kernel",
            },
        }),
    );
    for (key, mode) in [(cwd_key, "exclusive"), (specs_key, "shared"), ("port:80", "exclusive")] {
        assert!(live["resources"].items().contains(&json!({"key": key, "mode": mode})), "{live}");
    }
    assert_eq!(live["permissionPolicy"]["allowedRoots"].items().len(), 2);
    for text in [&live["phase"], &live["next"], &live["threadId"], &live["model"]["status"]] {
        assert!(!text.text().is_empty(), "{live}");
    }
    assert!(live["context"]["usedRatio"].as_f64().unwrap() > 0.0);
    assert!(live["lastActivityAtMs"].number() >= live["startedAtMs"].number());

    gate.open();
    let ended = bridge.finish(&live);
    assert_completed(&ended, "all done");
    let usage = json!({
        "totalTokens": 220, "inputTokens": 120, "outputTokens": 20, "reasoningTokens": 0,
        "cacheReadTokens": 80, "cacheWriteTokens": 0, "modelRequests": 2, "modelErrors": 0,
        "costUsd": 0.0002,
    });
    assert_holds(&ended, json!({"usage": usage, "resultLength": 8, "error": null}));
    let times = ["createdAtMs", "startedAtMs", "finishedAtMs"].map(|name| ended[name].number());
    assert!(times.is_sorted() && ended["elapsedMs"].number() <= times[2] - times[0], "{ended}");
    assert_eq!(ended["lastSeq"], bridge.events(&ended).last().unwrap()["seq"]);
}

#[test]
fn cwd_is_resolved_and_defaults_to_the_servers() {
    let rig = Rig::new(Backend::Echo);
    let mut command = rig.bridge_command();
    command.current_dir(&rig.outside);
    let bridge = rig.connect(command);
    symlink(&rig.cwd, rig.path("link")).unwrap();
    for (cwd, leased) in [
        (Value::Null, &rig.outside),
        (json!("../work"), &rig.cwd),
        (json!(rig.path("outside/../link/")), &rig.cwd),
    ] {
        let run = rig.run(&bridge, &[], json!({"cwd": cwd}));
        assert_eq!(run["resources"], json!([{"key": leased, "mode": "exclusive"}]));
    }
}

#[test]
fn the_timeout_counts_queueing() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (_holder, _gate) = rig.hold(&bridge, json!({}));
    let run = rig.run(&bridge, &[], json!({"timeout": 1}));
    assert_holds(&run, json!({"status": "timed_out", "startedAtMs": null, "threadId": null}));
    assert!(run["finishedAtMs"].number() - run["createdAtMs"].number() >= 990, "{run}");
    bridge.assert_events(&run, &["run.queued", "resource.waiting", "run.timeout"]);
}

#[test]
fn a_model_that_the_backend_lacks_fails_before_any_prompt() {
    let rig = Rig::new(Backend::FakePi);
    let model = json!({"model": {"providerId": "test", "modelId": "nonesuch"}});
    let run = rig.run(&rig.open(), &[rig.backend.shell("touch a")], model);
    assert_ended(&run, "failed");
    let error = run["error"].text();
    assert!(error.starts_with("[agent-error:model_not_ready]"), "{error}");
    assert!(error.contains("test/nonesuch"), "{error}");
    assert_eq!(rig.listing("work"), [""; 0]);
}

#[test]
fn the_revision_does_not_move_for_tokens() {
    let rig = Rig::new(Backend::FakePi);
    let run = rig.run(&rig.open(), &[Step::text("word ").repeated(5000)], json!({}));
    assert!(run["revision"].number() < 20 && run["lastSeq"].number() < 20, "{run}");
}
