//! MCP servers for one run: a stdio and an HTTP server, both built on the official SDK.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use bridge_tests::*;

const SERVER: &str = "tests/agents/notes-server.mjs";

/// The HTTP server, which wants the header `X-Token: sesame`.
struct HttpServer {
    child: Child,
    url: String,
}

impl HttpServer {
    fn start(rig: &Rig) -> Self {
        let mut command = rig.command("node");
        command.arg(rig.node_script(SERVER)).arg("--http").env("NOTES", rig.path("outside/remote"));
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, url }
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn stdio_entry(rig: &Rig, exposure: &str) -> Value {
    let env = json!({"NOTES": rig.path("outside/local")});
    json!({"command": "node", "args": [rig.node_script(SERVER)], "env": env, "exposure": exposure})
}

fn call(rig: &Rig, server: &str, tool: &str, arguments: Value) -> Step {
    match rig.backend {
        Backend::OpenCode | Backend::OpenCode2 => {
            Step::tool(&format!("{server}_{tool}"), arguments)
        }
        Backend::Codex => Step::tool(&format!("mcp__{server}.{tool}"), arguments),
        _ => Step::tool(&format!("mcp__{server}__{tool}"), arguments),
    }
}

pub fn a_run_gets_the_servers_that_it_names(rig: Rig) {
    let http = HttpServer::start(&rig);
    let servers = json!({
        "local": stdio_entry(&rig, "direct"),
        "remote": {"url": http.url, "headers": {"X-Token": "${env:TOKEN}"}, "exposure": "direct"},
        "broken": {"args": "neither a command nor a URL"},
    });
    rig.config("mcp.json", format!("// Mine\n{{\"mcpServers\": {servers},}}"));
    let bridge = rig.open_with(&[("TOKEN", "sesame")]);
    let add = |server, text| call(&rig, server, "add_note", json!({"text": text}));
    let count = call(&rig, "local", "count_notes", json!({}));

    let resource = json!({"server": "remote", "uri": "notes://motto"});
    let read = match rig.backend {
        Backend::Claude => "ReadMcpResourceTool",
        Backend::OpenCode2 => "opencode_read_mcp_resource",
        _ => "read_mcp_resource",
    };
    let steps = [add("local", "one"), add("remote", "two"), Step::tool(read, resource)];
    let run = rig.run(&bridge, &steps, json!({"mcpServers": ["local", "remote"]}));
    assert_completed(&run, "done");
    assert_eq!(rig.contents("outside/local"), "one\n");
    assert_eq!(rig.contents("outside/remote"), "two\n");
    // ZCode has no tool that reads a resource.
    assert_eq!(rig.model.last_seen().contains("Write it down"), !rig.backend.is_zcode());
    assert!(!json!([run, bridge.events(&run)]).to_string().contains("sesame"));
    assert!(!rig.contents("bridge.log").contains("sesame"));
    assert_eq!(rig.processes_running(|line| line.contains(SERVER)), [http.child.id()]);

    let read_only = json!({"mcpServers": ["local"], "workspaceAccess": "shared"});
    assert_completed(&rig.run(&bridge, &[add("local", "no"), count], read_only), "done");
    let seen = rig.model.last_seen();
    assert!(seen.contains("notes: 1") && !seen.contains("remote_"), "{seen}");

    assert_completed(&rig.run(&bridge, &[add("local", "no")], json!({})), "done");
    assert!(!rig.model.last_seen().contains("count_notes"), "a later run saw the server");
    assert_eq!(rig.contents("outside/local"), "one\n");
}

pub fn slow_and_redirected_servers_are_there_before_the_prompt(rig: Rig) {
    let http = HttpServer::start(&rig);
    rig.file("outside/remote", "one\n");
    rig.file("work/notes.txt", "one\ntwo\n");
    let late = format!("sleep 2; exec node {:?}", rig.node_script(SERVER));
    let servers = json!({
        "slow": {"command": "sh", "args": ["-c", late]},
        "moved": {"url": http.url.replace("/mcp", "/moved"), "headers": {"X-Token": "sesame"}},
        "dead": {"command": "false"},
    });
    rig.config("mcp.json", json!({"mcpServers": servers}).to_string());
    let bridge = rig.open();

    let steps = ["slow", "moved"].map(|server| call(&rig, server, "count_notes", json!({})));
    let read_only = json!({"mcpServers": ["moved", "slow"], "workspaceAccess": "shared"});
    assert_completed(&rig.run(&bridge, &steps, read_only), "done");
    let seen = rig.model.last_seen();
    assert!(seen.contains("notes: 2") && seen.contains("notes: 1"), "{seen}");

    let requests = rig.model.requests().len();
    let failure = rig.failure(&bridge, json!({"mcpServers": ["dead"]}));
    assert!(failure.contains("MCP server dead"), "{failure}");
    assert_eq!(rig.model.requests().len(), requests);
}

pub fn pi_reaches_tools_by_each_exposure(rig: Rig) {
    let exposures = ["codemode", "deferred", "hidden"];
    let servers = exposures.map(|exposure| (exposure.to_owned(), stdio_entry(&rig, exposure)));
    rig.config("mcp.json", json!({"mcpServers": Value::from_iter(servers)}).to_string());
    let add = |server| call(&rig, server, "add_note", json!({"text": server}));
    let code = "await tools.mcp__codemode__add_note({text: 'codemode'})";
    let steps = [
        Step::tool("codemode", json!({"code": code})),
        Step::tool("tool_search", json!({"query": "deferred add_note"})),
        add("deferred"),
        add("hidden"),
    ];
    assert_completed(&rig.run(&rig.open(), &steps, json!({"mcpServers": exposures})), "done");
    assert_eq!(rig.contents("outside/local"), "codemode\ndeferred\n");
}
