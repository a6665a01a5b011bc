//! `agent-config`, `--probe`, and how a backend is chosen.

use bridge_tests::locations::helper;
use bridge_tests::*;

#[test]
fn a_choice_lasts_for_the_connection_and_affects_later_starts() {
    let rig = Rig::new(Backend::FakePi).with(Backend::Echo);
    let bridge = rig.open();
    let by_default = json!({"selectedBackend": "pi", "source": "default"});
    assert_holds(&bridge.call("config", json!({})), by_default.clone());
    let (earlier, gate) = rig.hold(&bridge, json!({}));

    let chosen = bridge.call("config", json!({"action": "set", "backend": "echo"}));
    let probe = json!({"available": true});
    assert_holds(&chosen, json!({"selectedBackend": "echo", "source": "task", "probe": probe}));
    assert_eq!(rig.run(&bridge, &[], json!({"cwd": rig.outside}))["backend"], "echo");
    let once = rig.run(&bridge, &[], json!({"cwd": rig.outside, "backend": "pi"}));
    assert_holds(&once, json!({"backend": "pi", "result": "done"}));
    assert_eq!(bridge.call("config", json!({"action": "get"}))["selectedBackend"], "echo");
    assert_holds(&rig.open().call("config", json!({})), by_default.clone());

    gate.open();
    assert_holds(&bridge.finish(&earlier), json!({"backend": "pi", "result": "held"}));
    assert!(bridge.call_on("branch", &earlier, json!({}))["threadId"].is_string());
    assert_holds(&bridge.call("config", json!({"action": "reset"})), by_default);
}

#[test]
fn the_list_says_what_is_installed_and_what_it_can_do() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.set_env("PATH", rig.dir("bin"));
    let listed = rig.open().call("config", json!({"action": "list"}));
    let capabilities = json!({
        "prompt": true, "durableGoal": false, "reasoningEvents": true, "branch": true,
        "compact": true, "backgroundTasks": false, "usage": "exact",
    });
    let pi = json!({"available": true, "version": "1.11.0", "binary": helper("fake-pi")});
    let backends = json!({
        "pi": merged(pi, json!({"capabilities": capabilities})),
        "opencode": {"available": false},
        "zcode": {"available": false},
        "echo": null,
    });
    assert_holds(&listed, json!({"availableBackends": backends, "adapterErrors": []}));
    let reason = &listed["availableBackends"]["opencode"]["reason"];
    assert!(reason.text().contains("OPENCODE_BINARY"), "{reason}");
    for word in ["permissionProtocol", "filesystemBoundary", "shellBoundary", "toolPolicy"] {
        assert!(listed["capabilities"][word].is_string(), "{word} in {listed}");
    }
    assert!(listed["capabilities"]["guidance"].items().contains(&json!("steer")));

    let probed = rig.bridge_command().arg("--probe").output().unwrap();
    assert!(probed.status.success());
    assert_eq!(serde_json::from_slice::<Value>(&probed.stdout).unwrap(), listed);
}

#[test]
fn an_unknown_or_missing_backend_is_refused_with_the_remedy() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.set_env("PI_BINARY", "/nowhere/pi");
    rig.set_env("PATH", rig.dir("bin"));
    let bridge = rig.open();
    bridge.refused("config", json!({"action": "set"}), "invalid_params");
    bridge.refused("config", json!({"action": "juggle"}), "invalid_params");
    for (name, code, hint) in
        [("nonesuch", "invalid_backend", "opencode"), ("pi", "backend_unavailable", "/nowhere/pi")]
    {
        for (tool, arguments) in
            [("config", json!({"action": "set"})), ("start", rig.task(&[], json!({})))]
        {
            let message = bridge.refused(tool, merged(arguments, json!({"backend": name})), code);
            assert!(message.contains(hint), "{message}");
        }
    }
    assert_eq!(bridge.call("config", json!({}))["source"], "default");

    let probed = rig.bridge_command().arg("--probe").output().unwrap();
    assert_eq!(probed.status.code(), Some(1));
    let printed: Value = serde_json::from_slice(&probed.stdout).unwrap();
    assert_eq!(printed["availableBackends"]["pi"]["available"], false);
}

#[test]
fn the_default_is_the_first_backend_that_is_installed() {
    let mut rig = Rig::new(Backend::FakePi);
    let selected = |rig: &Rig| rig.open().call("config", json!({}))["selectedBackend"].take();
    rig.env.remove("AGENT_MCP_DEFAULT_BACKEND");
    rig.env.remove("PI_BINARY");
    rig.set_env("PATH", rig.dir("bin"));
    assert_eq!(selected(&rig), Value::Null);

    for name in ["qwen", "gemini", "codex", "claude"] {
        rig.program(&format!("bin/{name}"), "echo 1.0.0");
        assert_eq!(selected(&rig), name);
    }
    rig.config("config.toml", "[backends.mine]\nadapter = 'acp'\ncommand = ['qwen']");
    assert_eq!(selected(&rig), "mine");
    rig.program("bin/pi", "echo 1.10.0");
    assert_eq!(selected(&rig), "pi");
    rig.program("bin/opencode", "echo 1.19.5");
    assert_eq!(selected(&rig), "opencode");
    assert_eq!(selected(&rig.with(Backend::ZCodeNew)), "zcode");
}

#[test]
fn what_a_backend_cannot_do_is_refused_and_never_ignored() {
    let rig = Rig::new(Backend::Echo);
    rig.config("mcp.json", r#"{"mcpServers": {"notes": {"command": "true"}}}"#);
    let bridge = rig.open();
    for wish in [
        json!({"prompt": null, "goal": "win"}),
        json!({"maxTokens": 10}),
        json!({"maxCostUsd": 1}),
        json!({"toolAllowlist": ["read"]}),
        json!({"toolDenylist": ["bash"]}),
        json!({"mcpServers": ["notes"]}),
    ] {
        bridge.refused("start", rig.task(&[], wish), "unsupported_capability");
    }
    let run = rig.start(&bridge, &[], json!({"prompt": "sleep 3600000"}));
    let run = bridge.until_status(&run, "running");
    for control in [
        json!({"action": "steer", "prompt": "left"}),
        json!({"action": "pause-goal"}),
        json!({"action": "resume-goal"}),
        json!({"action": "cancel-background", "taskId": "one"}),
    ] {
        bridge.refused_on("control", &run, control, "unsupported_capability");
    }
    bridge.cancel(&run);
    bridge.refused_on("branch", &run, json!({}), "unsupported_capability");
    bridge.refused_on("context", &run, json!({"action": "compact"}), "unsupported_capability");
}
