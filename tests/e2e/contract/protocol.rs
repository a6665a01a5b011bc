//! MCP itself: the catalog, both eras, and what clients really send.

use bridge_tests::*;

const TOOLS: [&str; 9] =
    ["config", "start", "wait", "observe", "control", "recover", "branch", "context", "close"];

fn assert_flat(schema: &Value) {
    for word in ["oneOf", "anyOf", "allOf", "if", "not", "$ref", "$schema"] {
        assert!(schema[word].is_null(), "{word} in {schema}");
    }
    match schema["type"].text() {
        "array" => assert_flat(&schema["items"]),
        "object" => schema["properties"].as_object().unwrap().values().for_each(assert_flat),
        _ => {}
    }
}

#[test]
fn the_catalog_is_nine_flat_tools_with_every_argument() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open();
    assert_eq!(bridge.greeting["serverInfo"]["name"], "vibe_bridge");
    let capabilities = bridge.greeting["capabilities"].as_object().unwrap();
    assert_eq!(Vec::from_iter(capabilities.keys()), ["tools"]);

    let tools = bridge.request("tools/list", json!({}))["tools"].take();
    assert_eq!(tools.column("name"), TOOLS.map(|name| format!("agent-{name}")));
    assert!(tools.to_string().len() < 13_000, "each turn of each caller pays for the catalog");
    let arguments = [
        "action backend query",
        "after approvals attachments backend baseRef check commitMessage cwd detach goal label land \
         maxCostUsd maxFixes maxTokens mcpServers mode model outputSchema prompt resources sandbox \
         setup targetBranch thoughtLevel threadId timeout toolAllowlist toolDenylist \
         workspaceAccess worktree",
        "afterRevision resultChars runId runIds timeoutMs until",
        "afterSeq diffOffset diffScope maxEvents refresh resultChars resultOffset runId transcriptOffset",
        "action ifRevision ifStatus prompt requestId runId taskId",
        "adoptThreadId backend cwd includeArchived limit resources workspace workspaceAccess",
        "runId targetId targetKind turnIndex",
        "action instructions runId",
        "discard runId threadId",
    ];
    for ((tool, name), arguments) in tools.items().iter().zip(TOOLS).zip(arguments) {
        assert_flat(&tool["inputSchema"]);
        let properties = tool["inputSchema"]["properties"].as_object().unwrap();
        let mut names = Vec::from_iter(properties.keys().cloned());
        names.sort();
        assert_eq!(names.join(" "), arguments);
        let harmless = tool["annotations"]["readOnlyHint"] == true;
        assert_eq!(harmless, ["wait", "observe"].contains(&name), "readOnlyHint of {name}");
    }
}

#[test]
fn every_version_with_a_handshake_is_served() {
    let rig = Rig::new(Backend::Echo);
    for (asked, agreed) in [
        ("2024-11-05", "2024-11-05"),
        ("2025-03-26", "2025-03-26"),
        ("2025-06-18", "2025-06-18"),
        ("2025-11-25", "2025-11-25"),
        ("2001-01-01", "2025-11-25"),
    ] {
        let bridge = Bridge::spawn(rig.bridge_command());
        assert_eq!(bridge.initialize(asked)["protocolVersion"], agreed);
        bridge.refused("wait", json!({"runId": "run_none"}), "run_not_found");
    }
}

#[test]
fn a_stateless_client_needs_no_handshake() {
    let rig = Rig::new(Backend::Echo);
    let bridge = Bridge::spawn(rig.bridge_command());
    let meta = json!({"_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": {"name": "bridge-tests", "version": "1"},
    }});
    let call = |name: &str, arguments: Value| {
        let params = merged(meta.clone(), json!({"name": name, "arguments": arguments}));
        bridge.send("tools/call", params).success()
    };
    let discovered = bridge.request("server/discover", meta.clone());
    assert!(discovered["supportedVersions"].items().contains(&json!("2026-07-28")));
    assert_eq!(bridge.request("tools/list", meta.clone())["tools"].items().len(), 9);
    let run = call("agent-start", json!({"prompt": "hello", "cwd": rig.cwd}));
    let wait = json!({"runId": run["runId"], "until": "done", "timeoutMs": 100_000});
    assert_completed(&call("agent-wait", wait), "hello");
}

#[test]
fn the_habits_of_real_clients_are_tolerated() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open();
    let habits = json!({"prompt": "hi", "wait_for_previous": true, "model": null, "label": null});
    let call = bridge.begin_call("start", rig.task(&[], habits));
    let run = call.success();
    bridge.notify("notifications/cancelled", json!({"requestId": call.id}));
    assert_completed(&bridge.finish(&run), "hi");

    let result = bridge.request("tools/call", json!({"name": "agent-config"}));
    assert_eq!(result["content"][0]["text"], result["structuredContent"].to_string());
    assert_eq!(bridge.unsolicited(), [Value::Null; 0]);
}

#[test]
fn junk_from_the_client_costs_no_later_call() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open();
    for junk in [&b"\n"[..], b"not json\n", b"\xff\xfe\n", b"[1, 2]\n", b"{\"id\":\n", b"{}\r\n"] {
        bridge.send_bytes(junk);
        assert_eq!(bridge.call("config", json!({}))["selectedBackend"], "echo");
    }
    let unknown = bridge.begin_call("teleport", json!({})).reply().unwrap();
    assert!(unknown.to_string().contains("agent-teleport"), "{unknown}");
    assert!(unknown["error"].is_object() || unknown["result"]["isError"] == true, "{unknown}");
}

#[test]
fn every_tool_names_an_argument_that_it_does_not_know() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open();
    for tool in TOOLS {
        let message = bridge.refused(tool, json!({"colour": "red"}), "invalid_params");
        assert!(message.contains("colour"), "{tool}: {message}");
    }
}

#[test]
fn every_tool_refuses_an_unknown_run() {
    let rig = Rig::new(Backend::Echo);
    let (bridge, run) = (rig.open(), json!({"runId": "run_none"}));
    for tool in ["wait", "observe", "branch", "context", "close"] {
        assert!(bridge.refused_on(tool, &run, json!({}), "run_not_found").contains("run_none"));
        bridge.refused(tool, json!({}), "invalid_params");
    }
    bridge.refused_on("control", &run, json!({"action": "cancel"}), "run_not_found");
}

#[test]
fn starting_up_writes_nothing_and_runs_nothing() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.set_env("HOME", rig.dir("empty"));
    rig.set_env("PI_BINARY", rig.program("bin/pi", "touch \"$HOME/probed\""));
    let bridge = rig.open();
    bridge.request("tools/list", json!({}));
    assert!(bridge.stop().success());
    assert_eq!(rig.listing("empty"), [""; 0]);
    assert!(Bridge::spawn(rig.bridge_command()).stop().success(), "an early end is no error");
}
