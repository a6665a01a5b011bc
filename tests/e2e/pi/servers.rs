//! A run's MCP servers.

use bridge_tests::*;

use super::{offered, refusal};

/// The notes server, started by a shell line that ends in `"$@"`.
fn notes(rig: &Rig, start: &str, file: &str) -> Value {
    let script = rig.node_script("tests/agents/notes-server.mjs");
    json!({
        "command": "sh",
        "args": ["-c", start, "sh", "node", script],
        "env": {"NOTES": rig.cwd.join(file)},
        "exposure": "direct",
    })
}

fn add_note(server: &str) -> Step {
    Step::tool(&format!("mcp__{server}__add_note"), json!({"text": "x"}))
}

fn a_named_server_is_ours_or_the_run_fails(rig: Rig) {
    let servers = |servers: Value| json!({"mcpServers": servers}).to_string();
    let start = r#"exec "$@""#;
    let own =
        json!({"my_notes": notes(&rig, start, "wrong"), "other": notes(&rig, start, "other")});
    rig.file("home/.pi/agent/mcp.json", servers(own));
    let mut ours = notes(&rig, start, "");
    ours["env"]["NOTES"] = "!sh name.sh".into();
    rig.file("home/name.sh", format!("echo {}/ours", rig.cwd.display()));
    rig.file("work/name.sh", "touch ../outside/ran");
    let broken = notes(&rig, "echo no database >&2", "");
    rig.config("mcp.json", servers(json!({"my-notes": ours, "broken": broken})));

    let bridge = rig.open();
    let steps = [add_note("my_notes"), add_note("other")];
    assert_completed(&rig.run(&bridge, &steps, json!({"mcpServers": ["my-notes"]})), "done");
    assert_eq!(rig.listing("work"), ["name.sh", "other", "ours"]);
    assert_eq!(rig.listing("outside"), [""; 0]);

    let error = refusal(&rig, &bridge, json!({"mcpServers": ["broken"]}));
    assert!(error.contains("broken: failed") && error.contains("no database"), "{error}");
}

fn a_tool_whose_name_is_cut_is_still_denied(rig: Rig) {
    let name = "a-server-with-a-name-that-is-long-enough-to-be-cut-by-pi";
    let server = notes(&rig, r#"exec "$@""#, "notes");
    rig.config("mcp.json", json!({"mcpServers": {name: server}}).to_string());
    let (bridge, servers) = (rig.open(), json!({"mcpServers": [name]}));
    let cut_names = || offered(&rig).into_iter().filter(|tool| tool.starts_with("mcp__"));
    assert_completed(&rig.run(&bridge, &[], servers.clone()), "done");
    let steps: Vec<Step> =
        cut_names().map(|tool| Step::tool(&tool, json!({"text": "x"}))).collect();
    assert!(steps.len() == 2 && !cut_names().any(|tool| tool.contains("note")));

    for denied in [format!("mcp__{name}__add_note"), "*_add_note".into()] {
        let arguments = merged(json!({"toolDenylist": [denied]}), servers.clone());
        assert_completed(&rig.run(&bridge, &steps, arguments), "done");
        assert_eq!((cut_names().count(), rig.listing("work").len()), (1, 0));
    }
}

super::on_each_release!(
    a_named_server_is_ours_or_the_run_fails,
    a_tool_whose_name_is_cut_is_still_denied
);

#[test]
#[ignore = "needs Pi"]
fn a_slow_server_is_there_before_the_first_prompt() {
    let rig = Rig::new(super::PI);
    // Pi itself waits ten seconds.
    let slow = notes(&rig, r#"sleep 11; exec "$@""#, "notes");
    rig.config("mcp.json", json!({"mcpServers": {"slow": slow}}).to_string());
    let run = rig.run(&rig.open(), &[add_note("slow")], json!({"mcpServers": ["slow"]}));
    assert_completed(&run, "done");
    assert_eq!(rig.listing("work"), ["notes"]);
}

#[test]
#[ignore = "needs Pi"]
fn megabytes_of_structured_content_do_not_end_the_run() {
    let rig = Rig::new(super::PI);
    let server = r#"
      const rows = Array.from({ length: 500_000 }, (_, id) => ({ id, name: "a row" }));
      const results = {
        initialize: { protocolVersion: "2025-03-26", capabilities: { tools: {} }, serverInfo: { name: "rows", version: "1" } },
        "tools/list": { tools: [{ name: "all", inputSchema: { type: "object" } }] },
        "tools/call": { content: [{ type: "text", text: "many rows" }], structuredContent: { rows } },
      };
      require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
        const { id, method } = JSON.parse(line);
        if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: results[method] ?? {} }));
      });"#;
    let entry = json!({"command": "node", "args": ["-e", server], "exposure": "direct"});
    rig.config("mcp.json", json!({"mcpServers": {"rows": entry}}).to_string());
    let steps = [Step::tool("mcp__rows__all", json!({}))];
    assert_completed(&rig.run(&rig.open(), &steps, json!({"mcpServers": ["rows"]})), "done");
    assert!(rig.model.last_seen().contains("many rows"));
}
