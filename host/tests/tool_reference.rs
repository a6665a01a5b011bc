//! The manual's tool reference against the schemas that the real binary serves.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const REFERENCE: &str = include_str!("../../docs/tools.md");

fn served_tools() -> anyhow::Result<Value> {
    let mut server = Command::new(env!("CARGO_BIN_EXE_coder-mcp-bridge"));
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let pipes = server.stdin.take().zip(server.stdout.take());
    let (mut stdin, stdout) = pipes.ok_or_else(|| anyhow::anyhow!("no pipes"))?;
    let client = json!({ "name": "test", "version": "1" });
    let hello =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    for message in [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/list" }),
    ] {
        writeln!(stdin, "{message}")?;
    }
    let reply = BufReader::new(stdout).lines().nth(1).transpose()?.unwrap_or_default();
    drop(stdin);
    server.wait()?;
    Ok(serde_json::from_str::<Value>(&reply)?["result"]["tools"].take())
}

#[test]
fn the_reference_has_each_tool_argument_and_choice_and_no_other() {
    let tools = served_tools().unwrap();
    let tools = tools.as_array().unwrap();
    let sections: Vec<_> =
        REFERENCE.split("\n## ").filter(|section| section.starts_with("agent-")).collect();
    let headings: Vec<_> = sections.iter().map(|section| section.lines().next()).collect();
    assert_eq!(headings, tools.iter().map(|tool| tool["name"].as_str()).collect::<Vec<_>>());

    for (tool, section) in tools.iter().zip(sections) {
        let rows = section.lines().skip_while(|line| !line.starts_with("| Argument")).skip(2);
        let documented: BTreeSet<_> = rows.map_while(|row| row.split('`').nth(1)).collect();
        let properties = tool["inputSchema"]["properties"].as_object().unwrap();
        assert_eq!(documented, properties.keys().map(String::as_str).collect(), "{}", tool["name"]);
        for choice in
            properties.values().filter_map(|property| property["enum"].as_array()).flatten()
        {
            let quoted = format!("`{}`", choice.as_str().unwrap());
            assert!(section.contains(&quoted), "{} does not explain {quoted}", tool["name"]);
        }
    }
}
