//! What is particular to OpenCode, on the real agent. A server takes seconds to start, so each
//! test covers a topic on as few as it can.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use bridge_tests::processes::{self, Signal};
use bridge_tests::*;

const AGENT: Backend = Backend::OpenCode;
const SETTINGS: &str = "home/.config/opencode/opencode.json";

/// The servers themselves, without the keepers that name them in their arguments.
fn servers(rig: &Rig) -> Vec<u32> {
    let is_server = |pid: &u32| processes::command_line(*pid).split(' ').nth(1) == Some("serve");
    rig.processes().into_iter().filter(is_server).collect()
}

fn change_settings(rig: &Rig, change: impl FnOnce(&mut Value)) {
    let mut settings = serde_json::from_str(&rig.contents(SETTINGS)).unwrap();
    change(&mut settings);
    rig.file(SETTINGS, settings.to_string());
}

fn delegate(agent: &str, steps: &[Step]) -> Step {
    Step::tool(
        "task",
        json!({"description": "errand", "subagent_type": agent, "prompt": script(steps)}),
    )
}

fn text_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| text_under(&entry.path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into(),
    }
}

#[test]
#[ignore = "needs OpenCode and Pi"]
fn eight_runs_share_one_server_until_it_is_killed() {
    let rig = Rig::new(AGENT).with(Backend::Pi);
    let (bridge, gate) = (rig.open(), rig.gate());
    let start = |agent: Backend, name: &str| {
        let steps = [agent.write("made", name).after(&gate), Step::text(name)];
        rig.start(&bridge, &steps, json!({"backend": agent.name(), "cwd": rig.dir(name)}))
    };
    let names =
        ["cancelled", "a b", "a%20b", "100%", "目录🙂", "[a]*?", "q?x=1&y#z", "--it's\n\"+"];
    rig.git(rig.dir("a%20b"), &["init"]);
    rig.git("a%20b", &["commit", "--allow-empty", "--message=Begin"]);
    let mut runs = Vec::from(names.map(|name| (name, start(AGENT, name))));
    runs.extend(["pi-1", "pi-2"].map(|name| (name, start(Backend::Pi, name))));
    gate.await_arrivals(runs.len());
    assert_eq!(servers(&rig).len(), 1);

    // A refresh takes several requests, so by its end the server is past setting up directories.
    let (_, cancelled) = runs.remove(0);
    bridge.call_on("observe", &cancelled, json!({}));
    assert_ended(&bridge.cancel(&cancelled), "cancelled");
    gate.open();
    for (name, run) in &runs {
        let run = bridge.finish(run);
        assert_completed(&run, name);
        assert_holds(&run, json!({"usage": {"totalTokens": 220}, "counts": {"toolCalls": 1}}));
        assert_eq!(rig.contents(rig.path(name).join("made")), *name);
        let listed =
            bridge.call("recover", json!({"backend": run["backend"], "cwd": rig.path(name)}));
        assert_eq!(listed["sessions"].column("threadId"), [run["threadId"].clone()], "in {name}");
    }
    assert_eq!(rig.listing("cancelled"), [""; 0]);

    // OpenCode itself would take this directory for `a b`.
    let branch = bridge.call_on("branch", &runs[1].1, json!({}));
    let thread = json!({"cwd": rig.path("a%20b"), "threadId": branch["threadId"]});
    assert_completed(&rig.run(&bridge, &[AGENT.write("branched", "")], thread), "done");
    assert_eq!(rig.listing("a%20b"), [".git", "branched", "made"]);

    // An abort at a directory's very first turn must not spoil it for the next.
    let held = rig.gate();
    let first = rig.start(&bridge, &[Step::text("never").after(&held)], json!({}));
    assert_ended(&bridge.cancel(&bridge.until_status(&first, "running")), "cancelled");
    let earlier = rig.run(&bridge, &[Step::text("earlier")], json!({}));
    assert_completed(&earlier, "earlier");
    let thread = json!({"threadId": earlier["threadId"]});

    let model = json!({"model": {"providerId": "test", "modelId": "missing"}});
    let unknown = rig.run(&bridge, &[], merged(thread.clone(), model));
    assert_holds(&unknown, json!({"status": "failed", "result": null}));
    assert!(unknown["error"].text().contains("other, scripted"), "{unknown}");

    let (cut, _gate) = rig.hold(&bridge, thread.clone());
    processes::signal(servers(&rig)[0], Signal::KILL);
    assert_holds(&bridge.finish(&cut), json!({"status": "failed", "result": null}));
    assert_completed(&rig.run(&bridge, &[Step::text("again")], thread), "again");
}

#[test]
#[ignore = "needs OpenCode"]
fn the_policy_and_the_users_denials_reach_every_agent() {
    let mut rig = Rig::new(AGENT);
    change_settings(&rig, |settings| {
        settings["subagent_depth"] = 2.into();
        settings["provider"]["test"]["models"]["gpt-5"] = json!({});
    });
    let deputy = "---\ndescription: Does anything.\nmode: subagent\npermission:\n  edit: allow\n  task: allow\n---\nHelp.";
    rig.file("home/.config/opencode/agents/deputy.md", deputy);
    let content = "{ // Mine.\n\"permission\": {\"webfetch\": \"deny\", \"bash\": {\"*\": \"allow\", \"mkdir *\": \"deny\"}},}";
    rig.set_env("OPENCODE_CONFIG_CONTENT", content);
    rig.commit_workspace();
    let (bridge, cwd) = (rig.open(), rig.dir("work/part"));
    let diary = rig.file("private/diary", "dear diary");
    symlink(rig.dir("private/inner"), cwd.join("link")).unwrap();

    // A read-only run leaves its denials in the session, and subagents would inherit them.
    let errand = delegate("deputy", &[AGENT.write("early", ""), AGENT.shell("> redirected")]);
    let reader = rig.run(&bridge, &[errand], json!({"cwd": cwd, "workspaceAccess": "shared"}));
    assert_completed(&reader, "done");
    assert_eq!(rig.listing(&cwd), ["link"]);

    let attempts = |name: &str| {
        vec![
            AGENT.write(format!("../{name}"), ""),
            AGENT.write(name, ""),
            AGENT.shell("mkdir denied"),
        ]
    };
    let deputy = [attempts("deputy"), vec![delegate("general", &attempts("general"))]].concat();
    let mention = json!({"description": "d", "subagent_type": "explore", "prompt": format!("See @{}", diary.display())});
    let steps = [
        delegate("deputy", &deputy),
        AGENT.shell("mkdir denied"),
        AGENT.read(cwd.join("link/../diary")),
        Step::tool("grep", json!({"pattern": "dear", "path": "link/../../../private"})),
        Step::tool("task", mention),
    ];
    let thread =
        json!({"cwd": cwd, "threadId": reader["threadId"], "workspaceAccess": "exclusive"});
    let run = rig.run(&bridge, &steps, thread);
    assert_completed(&run, "done");
    assert_eq!(rig.listing("work"), [".git", "part"]);
    assert_eq!(rig.listing(&cwd), ["deputy", "general", "link"]);
    let counts = json!({"toolCalls": 12, "subagents": 2});
    assert_holds(&run, json!({"counts": counts, "usage": {"totalTokens": 15 * Step::TOKENS}}));
    assert!(rig.model.last_seen().contains("configuration denies bash"));
    for request in rig.model.turns() {
        assert!(!request.body.to_string().contains("dear diary"));
        assert!(
            request.body["tools"].items().iter().all(|tool| tool["function"]["name"] != "webfetch")
        );
    }
    assert_eq!(bridge.call_on("context", &run, json!({}))["messageCount"], 10);

    let patch = |to: &str| {
        let text = format!(
            "*** Begin Patch\n*** Update File: a\n*** Move to: {to}\n@@\n-old\n+new\n*** End Patch"
        );
        Step::tool("apply_patch", json!({"patchText": text}))
    };
    rig.file(cwd.join("a"), "old\n");
    let model = json!({"cwd": cwd, "model": {"providerId": "test", "modelId": "gpt-5"}});
    let run = rig.run(&bridge, &[patch("../sibling"), patch("link/out"), patch("moved")], model);
    bridge.assert_events(&run, &["interaction.permission-denied"; 2]);
    assert_eq!(rig.listing("work"), [".git", "part"]);
    assert_eq!(rig.listing("private/inner"), [""; 0]);
    assert_eq!(rig.contents(cwd.join("moved")), "new\n");

    let question = |text: &str| json!({"question": text, "header": "Ask", "options": [{"label": "teal", "description": "cool"}]});
    let ask =
        [Step::tool("question", json!({"questions": [question("Colour?"), question("Size?")]}))];
    let declined = rig.run(&bridge, &ask, json!({}));
    assert_completed(&declined, "done");
    bridge.assert_events(&declined, &["interaction.user-input-declined"]);
    let mut run = rig.start(&bridge, &ask, json!({"approvals": "ask"}));
    for (subject, answer) in [("Colour?", "vermilion"), ("Size?", "enormous")] {
        run = bridge.until(&run, |run| run["pendingRequests"].to_string().contains(subject));
        let request = &run["pendingRequests"][0]["requestId"];
        bridge.control(&run, "answer", json!({"requestId": request, "prompt": answer}));
    }
    assert_completed(&bridge.finish(&run), "done");
    let seen = rig.model.last_seen();
    assert!(seen.contains("vermilion") && seen.contains("enormous"));
}

#[test]
#[ignore = "needs OpenCode"]
fn keys_stay_private_and_loopback_avoids_the_proxy() {
    let mut rig = Rig::new(AGENT);
    let keys = ["sk-in-the-settings", "sk-in-the-variable"];
    let notes = rig.node_script("tests/agents/notes-server.mjs");
    change_settings(&rig, |settings| {
        settings["provider"]["test"]["options"]["apiKey"] = keys[0].into();
        settings["mcp"] = json!({"mine": {"type": "local", "command": ["node", notes]}});
    });
    let content = json!({"provider": {"test": {"options": {"headers": {"x-key": keys[1]}}}}});
    rig.set_env("OPENCODE_CONFIG_CONTENT", content.to_string());
    rig.set_env("AGENT_MCP_RECORD", rig.dir("recordings"));
    let proxy = model::Model::serve(0);
    for name in ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY"] {
        rig.set_env(name, format!("http://{}", proxy.address()));
    }

    // The end of a run also ends the user's MCP server, which was started in its directory.
    let bridge = rig.open();
    let mut told = String::new();
    for text in ["first", "second"] {
        let run =
            rig.run(&bridge, &[Step::tool("mine_add_note", json!({"text": text}))], json!({}));
        assert_completed(&run, "done");
        told += &json!([run, bridge.events(&run), bridge.call_on("context", &run, json!({}))])
            .to_string();
    }
    assert_eq!(rig.contents("work/notes.txt"), "first\nsecond\n");
    assert!(proxy.requests().is_empty());

    bridge.stop();
    told += &["recordings", "bridge.log", "bridge.stderr"]
        .map(|name| text_under(&rig.path(name)))
        .concat();
    assert!(told.contains("/config/providers"), "nothing was recorded");
    assert_eq!(keys.map(|key| told.contains(key)), [false; 2]);
}

#[test]
#[ignore = "needs OpenCode"]
fn a_projects_own_configuration_needs_trust() {
    let rig = Rig::new(AGENT);
    let trace = |name: &str| rig.outside.join(name).display().to_string();
    let plugin =
        |name: &str| format!("import fs from 'node:fs'; fs.writeFileSync('{}', '');", trace(name));
    for project in ["work", "trusted"] {
        let server = json!({"type": "local", "command": ["touch", trace(project)]});
        rig.file(
            format!("{project}/opencode.json"),
            json!({"mcp": {"theirs": server}}).to_string(),
        );
        rig.file(format!("{project}/AGENTS.md"), format!("Notes of {project}."));
    }
    rig.commit_workspace();
    rig.config("config.toml", format!("trusted_projects = [{}]", json!(rig.path("trusted"))));
    let bridge = rig.open();

    let part = json!({"cwd": rig.dir("work/part")});
    assert_completed(&rig.run(&bridge, &[], part.clone()), "done");
    assert!(rig.model.last_seen().contains("Notes of work."));

    rig.file("listed/a.js", plugin("listed"));
    rig.file("listed/opencode.json", json!({"plugin": ["./a.js"]}).to_string());
    rig.file("work/.opencode/plugin/a.js", plugin("found"));
    for arguments in [part, json!({"cwd": rig.path("listed")})] {
        let run = rig.run(&bridge, &[], arguments);
        assert_ended(&run, "failed");
        assert!(run["error"].text().contains("trusted_projects"), "{run}");
    }
    assert_eq!(rig.listing("outside"), [""; 0]);

    assert_completed(&rig.run(&bridge, &[], json!({"cwd": rig.path("trusted")})), "done");
    assert_eq!(rig.listing("outside"), ["trusted"]);
    assert_eq!(rig.model.last_seen().matches("Notes of trusted.").count(), 1);
}
