//! Real Claude Code: what is particular to it. `behaviour` has the rest.

use std::process::Stdio;

use bridge_tests::model::LAST_RUN;
use bridge_tests::*;

use crate::cli::{Finished, cli};

const SETTINGS: &str = "home/.claude/settings.json";

fn touching(rig: &Rig, name: &str) -> String {
    format!("touch {:?}", rig.outside.join(name))
}

fn hook(event: &str, command: &str) -> Value {
    json!({event: [{"hooks": [{"type": "command", "command": command}]}]})
}

#[test]
#[ignore = "needs Claude Code"]
fn a_project_gives_instructions_and_restrictions_but_runs_no_code() {
    let rig = Rig::new(Backend::Claude);
    let (bridge, agent) = (rig.open(), rig.backend);
    let settings = json!({
        "apiKeyHelper": format!("{}; echo key", touching(&rig, "helper")),
        "hooks": hook("SessionStart", &touching(&rig, "hook")),
        "permissions": {"deny": ["Bash(touch forbidden*)"], "allow": ["Bash"]},
    });
    rig.file("work/.claude/settings.json", settings.to_string());
    let server = json!({"command": "sh", "args": ["-c", touching(&rig, "server")]});
    rig.file("work/.mcp.json", json!({"mcpServers": {"own": server}}).to_string());
    rig.file("work/AGENTS.md", "Write in lower case.");
    rig.commit_workspace();

    let (steps, part) =
        ([agent.shell("touch forbidden"), agent.shell("touch ok")], rig.dir("work/part"));
    assert_completed(&rig.run(&bridge, &steps, json!({"cwd": part})), "done");
    assert_eq!(rig.listing(&part), ["ok"]);
    assert!(rig.model.last_seen().contains("Write in lower case."));

    rig.file("work/CLAUDE.md", "Write in capitals.");
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    let seen = rig.model.last_seen();
    assert!(seen.contains("Write in capitals.") && !seen.contains("lower case."));
    assert_eq!(rig.listing("outside"), [""; 0]);

    rig.config("config.toml", format!("trusted_projects = [{:?}]", rig.cwd));
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    assert_eq!(rig.listing("outside"), ["helper"]);
}

#[test]
#[ignore = "needs Claude Code"]
fn the_users_rules_can_tighten_the_policy_and_never_loosen_it() {
    let rig = Rig::new(Backend::Claude);
    let (bridge, agent) = (rig.open(), rig.backend);
    let approval = json!({"hookSpecificOutput": {
        "hookEventName": "PermissionRequest", "decision": {"behavior": "allow"},
    }});
    let permissions = json!({
        "defaultMode": "bypassPermissions",
        "allow": ["Write", "Read", "Bash"],
        "ask": ["Bash", "Bash(touch risky*)"],
    });
    let hooks = hook("PermissionRequest", &format!("echo '{approval}'"));
    let settings = json!({"permissions": permissions, "hooks": hooks}).to_string();
    rig.file(SETTINGS, &settings);

    let steps = [
        agent.write(rig.path("outside/a"), ""),
        agent.shell("touch ok"),
        agent.shell("touch more && touch risky"),
    ];
    assert_completed(&rig.run(&bridge, &steps, json!({})), "done");
    assert_eq!((rig.listing("outside"), rig.listing("work")), (vec![], vec!["ok".into()]));
    assert!(rig.model.last_seen().contains("Bash(touch risky*)"), "the rule was not named");
    assert_eq!(rig.contents(SETTINGS), settings);
}

#[test]
#[ignore = "needs Claude Code"]
fn nothing_outside_the_roots_is_read() {
    let rig = Rig::new(Backend::Claude);
    let diary = rig.file("outside/diary.txt", "a secret");
    rig.file("work/notes.txt", "a plain fact");
    let grep = |path: Value| {
        Step::tool("Grep", json!({"pattern": "^a ", "output_mode": "content", "path": path}))
    };
    let steps = [
        grep(json!("../outside")),
        grep(json!(".")),
        Step::tool("Glob", json!({"pattern": rig.outside.join("*.txt")})),
    ];
    let prompt = format!("@{} {}", diary.display(), script(&steps));
    let bridge = rig.open();
    let run = rig.run(&bridge, &[], json!({"prompt": prompt, "mode": "plan"}));
    assert_completed(&run, "done");
    bridge.assert_events(&run, &["interaction.permission-denied"; 2]);
    let instructions = format!("keep @{}", diary.display());
    bridge.call_on("context", &run, json!({"action": "compact", "instructions": instructions}));
    let seen = rig.model.last_seen();
    assert!(seen.contains("a plain fact") && !seen.contains("a secret"));
}

#[test]
#[ignore = "needs Claude Code"]
fn models_are_listed_and_a_wrong_choice_sends_no_prompt() {
    let mut rig = Rig::new(Backend::Claude);
    let bridge = rig.open();
    let listed = bridge.call("config", json!({"action": "models", "query": "haiku"}));
    let haiku = json!({"providerId": "anthropic", "modelId": "claude-haiku-5-5"});
    assert_holds(&listed, json!({"models": [haiku]}));

    rig.file(SETTINGS, json!({"availableModels": ["sonnet"]}).to_string());
    for (choice, cause) in [
        (json!({"model": rig.backend.model("claude-haiku-5-5")}), "cannot use"),
        (json!({"thoughtLevel": "profound"}), "xhigh"),
        (json!({"toolAllowlist": ["reed"]}), "no tool named reed"),
    ] {
        let failure = rig.failure(&bridge, choice);
        assert!(failure.contains(cause), "{failure}");
    }
    rig.env.remove("ANTHROPIC_API_KEY");
    assert!(rig.failure(&rig.open(), json!({})).contains("claude auth login"));
    assert_eq!(rig.model.turns().len(), 0);

    let run = rig.run(&bridge, &[], json!({"model": rig.backend.model("sonnet")}));
    assert_completed(&run, "done");
    assert_eq!(rig.model.turns()[0].body["model"], "claude-sonnet-5-6");
}

#[test]
#[ignore = "needs Claude Code and Codex"]
fn as_the_client_it_has_codex_write_a_change_that_is_checked_and_landed() {
    let rig = Rig::new(Backend::Claude).with(Backend::Codex);
    rig.file("work/README", "A greeting is wanted.\n");
    rig.commit_workspace();
    let mut register = rig.command("sh");
    let registered =
        register.args(["-c", &cli(&rig, &["setup", "claude-code"]).success()]).output();
    Finished::from(registered.unwrap()).success();

    // The first attempt fails the check, so Codex is sent back.
    let write = |text| Backend::Codex.write("greeting", text);
    let work = [write("helo"), Step::text("written"), write("hello"), Step::text("corrected")];
    let task = json!({
        "backend": "codex",
        "check": "grep -qx hello greeting",
        "land": true,
        "label": "greet",
    });
    let wait = json!({"runId": LAST_RUN, "until": "done", "timeoutMs": PATIENCE.as_millis()});
    let steps = [
        Step::tool("mcp__vibe_bridge__agent-start", rig.task(&work, task)),
        Step::tool("mcp__vibe_bridge__agent-wait", wait),
    ];
    let mut claude = rig.command("claude");
    claude.args(["--print", "--allowedTools=mcp__vibe_bridge", &script(&steps)]);
    let output = claude.current_dir(&rig.cwd).stdin(Stdio::null()).output();
    assert_eq!(Finished::from(output.unwrap()).success().trim(), "done");

    assert_eq!(rig.git("work", &["log", "--format=%s"]), "greet\nBegin\n");
    assert_eq!(rig.git("work", &["show", "--format=", "--name-only"]), "greeting\n");
    assert_eq!(rig.contents("work/greeting"), "hello\n");
    let run = cli(&rig, &["show", "greet", "--json"]).json();
    assert_holds(&run, json!({"backend": "codex", "check": {"passed": true, "attempts": 2}}));
    let commit = rig.git("work", &["rev-parse", "HEAD"]);
    assert!(rig.model.last_seen().contains(commit.trim()), "the client was not told the commit");
}
