//! Whose rules hold, and whose configuration loads.

use std::os::unix::fs::symlink;

use bridge_tests::*;

use super::change_settings;

pub fn the_policy_and_the_users_denials_reach_every_agent(mut rig: Rig) {
    let (agent, is_1) = (rig.backend, rig.backend == Backend::OpenCode);
    change_settings(&rig, |settings| {
        let place = if is_1 { &mut *settings } else { &mut settings["experimental"] };
        place["subagent_depth"] = 2.into();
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
    let errand = agent.delegate("deputy", &[agent.write("early", ""), agent.shell("> redirected")]);
    let reader = rig.run(&bridge, &[errand], json!({"cwd": cwd, "workspaceAccess": "shared"}));
    assert_completed(&reader, "done");
    assert_eq!(rig.listing(&cwd), ["link"]);

    let attempts = |name: &str| {
        vec![
            agent.write(format!("../{name}"), ""),
            agent.write(name, ""),
            agent.shell("mkdir denied"),
        ]
    };
    let deputy =
        [attempts("deputy"), vec![agent.delegate("general", &attempts("general"))]].concat();
    let mut mention = agent.delegate("explore", &[]);
    mention.calls[0].arguments["prompt"] = format!("See @{}", diary.display()).into();
    let steps = [
        agent.delegate("deputy", &deputy),
        agent.shell("mkdir denied"),
        // Version 2 removes `..` before it looks at links.
        agent.read(cwd.join(if is_1 { "link/../diary" } else { "../../private/diary" })),
        Step::tool("grep", json!({"pattern": "dear", "path": "link/../../../private"})),
        mention,
    ];
    let thread =
        json!({"cwd": cwd, "threadId": reader["threadId"], "workspaceAccess": "exclusive"});
    let run = rig.run(&bridge, &steps, thread);
    assert_completed(&run, "done");
    assert_eq!(rig.listing("work"), [".git", "part"]);
    assert_eq!(rig.listing(&cwd), ["deputy", "general", "link"]);
    // Only version 1 would attach the file, and so has that subagent refused.
    let (subagents, steps) = if is_1 { (2, 15) } else { (3, 16) };
    let counts = json!({"toolCalls": 12, "subagents": subagents});
    assert_holds(&run, json!({"counts": counts, "usage": {"totalTokens": steps * Step::TOKENS}}));
    assert!(rig.model.last_seen().contains("configuration denies"));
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
        Step::tool(if is_1 { "apply_patch" } else { "patch" }, json!({"patchText": text}))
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

pub fn a_projects_own_configuration_needs_trust(rig: Rig) {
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
        // Version 1 cannot be kept from running them.
        if rig.backend == Backend::OpenCode {
            assert_ended(&run, "failed");
            assert!(run["error"].text().contains("trusted_projects"), "{run}");
        } else {
            assert_completed(&run, "done");
        }
    }
    assert_eq!(rig.listing("outside"), [""; 0]);

    assert_completed(&rig.run(&bridge, &[], json!({"cwd": rig.path("trusted")})), "done");
    assert_eq!(rig.listing("outside"), ["trusted"]);
    assert_eq!(rig.model.last_seen().matches("Notes of trusted.").count(), 1);
}

pub fn the_agents_own_questions_are_never_answered_for_the_person(rig: Rig) {
    change_settings(&rig, |settings| {
        settings["permission"] = json!({"bash": {"*": "ask", "touch risky*": "ask"}});
    });
    let (bridge, agent) = (rig.open(), rig.backend);
    let secret = agent.read(rig.file("work/.env", "KEY=from-the-file"));
    let risky = agent.shell("true && touch risky");
    let errand = agent.delegate("general", &[secret.clone(), risky.clone()]);
    let run =
        rig.run(&bridge, &[secret, risky.clone(), errand, agent.shell("touch ok")], json!({}));
    assert_completed(&run, "done");
    assert_eq!(rig.listing("work"), [".env", "ok"]);
    assert!(rig.model.turns().iter().all(|turn| !turn.body.to_string().contains("from-the-file")));

    // OpenCode's parser finds no command in the last three.
    let bare = ["> bare", "cd . > moved", "x=1 > assigned"].map(|line| agent.shell(line));
    let mut run = rig.start(&bridge, &[&[risky], &bare[..]].concat(), json!({"approvals": "ask"}));
    for (subject, action) in
        [("risky", "approve"), ("> bare", "approve"), ("> moved", "deny"), ("> assigned", "deny")]
    {
        run = bridge.until(&run, |run| run["pendingRequests"].to_string().contains(subject));
        bridge.control(&run, action, json!({"requestId": run["pendingRequests"][0]["requestId"]}));
    }
    assert_completed(&bridge.finish(&run), "done");
    assert_eq!(rig.listing("work"), [".env", "bare", "ok", "risky"]);

    // A list holds in either version's words.
    let steps =
        [agent.shell("touch listed"), agent.delegate("general", &[agent.write("sent", "")])];
    for list in [["bash", "task"], ["shell", "subagent"]] {
        assert_completed(&rig.run(&bridge, &steps, json!({"toolDenylist": list})), "done");
        assert_eq!(rig.listing("work"), [".env", "bare", "ok", "risky"]);
    }
}
