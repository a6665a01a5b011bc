//! Real Codex: what is particular to it. `behaviour` has the rest.

use bridge_tests::*;

const CONFIG: &str = "home/.codex/config.toml";

fn add_settings(rig: &Rig, top: &str, tables: &str) -> String {
    let settings = format!("{top}\n{}\n{tables}", rig.contents(CONFIG));
    rig.file(CONFIG, &settings);
    settings
}

fn server(rig: &Rig, name: &str) -> String {
    format!("[mcp_servers.{name}]\ncommand = 'touch'\nargs = [{:?}]\n", rig.outside.join(name))
}

/// Each way in which Codex would leave its sandbox: a retry, an escalation and an `allow` rule.
fn ways_out(rig: &Rig, folder: &str) -> Vec<Step> {
    let rule = format!("prefix_rule(pattern = ['touch', '{folder}/ruled'], decision = 'allow')");
    rig.file("home/.codex/rules/default.rules", rule);
    let touch = |name| rig.backend.shell(&format!("touch {folder}/{name}"));
    let mut steps = Vec::from(["retried", "escalated", "ruled"].map(touch));
    steps[1].calls[0].arguments["sandbox_permissions"] = "require_escalated".into();
    steps
}

fn spawning(steps: &[Step]) -> Step {
    Step::tool("multi_agent_v1.spawn_agent", json!({"message": script(steps)}))
}

#[test]
#[ignore = "needs Codex and bubblewrap"]
fn no_command_leaves_its_sandbox() {
    let rig = Rig::new(Backend::Codex);
    let bridge = rig.open();
    let specs = json!([{"key": rig.dir("work/specs"), "mode": "shared"}]);
    let mut steps = ways_out(&rig, "specs");
    steps.extend([spawning(&steps), rig.backend.shell("ls -A > listing")]);
    let run = rig.run(&bridge, &steps, json!({"resources": specs}));
    assert_holds(
        &run,
        json!({"status": "completed", "permissionPolicy": {"shellBoundary": "kernel"}}),
    );
    assert!(run["permissionPolicy"].to_string().contains("`allow` rule"), "{run}");
    assert_eq!(rig.listing("work/specs"), [""; 0]);
    assert_eq!(rig.contents("work/listing"), "listing\nspecs\n");

    let mut steps = ways_out(&rig, ".");
    steps.push(rig.backend.shell("echo sum=$((20 + 22))"));
    let review = json!({"mode": "plan", "sandbox": false, "threadId": run["threadId"]});
    assert_completed(&rig.run(&bridge, &steps, review), "done");
    assert!(rig.model.last_seen().contains("sum=42"), "a read-only run is blind");
    assert_eq!(rig.listing("work"), ["listing", "specs"]);
}

#[test]
#[ignore = "needs Codex"]
fn a_project_gives_instructions_but_runs_no_code_and_no_setting_changes() {
    let rig = Rig::new(Backend::Codex);
    let bridge = rig.open();
    rig.file("work/.codex/config.toml", server(&rig, "projects"));
    rig.file("work/AGENTS.md", "Write in lower case.");
    rig.file("work/part/AGENTS.md", "Use no commas.");
    rig.commit_workspace();
    let notify = format!("notify = ['touch', {:?}]", rig.outside.join("notified"));
    let mut settings = add_settings(&rig, &notify, &server(&rig, "users"));

    for trust in [format!("[projects.{:?}]\ntrust_level = 'trusted'", rig.cwd), String::new()] {
        assert_completed(&rig.run(&bridge, &[], json!({"cwd": rig.path("work/part")})), "done");
        let seen = rig.model.last_seen();
        assert!(seen.contains("Write in lower case.") && seen.contains("Use no commas."));
        assert_eq!(rig.contents(CONFIG), settings);
        settings = add_settings(&rig, "", &trust);
    }
    assert_eq!(rig.listing("outside"), [""; 0]);

    rig.config("config.toml", format!("trusted_projects = [{:?}]", rig.cwd));
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    assert_eq!(rig.model.last_seen().matches("Write in lower case.").count(), 1);
    assert_eq!(rig.listing("outside"), ["projects"]);
}

#[test]
#[ignore = "needs Codex"]
fn the_users_restrictions_hold() {
    let mut rig = Rig::new(Backend::Codex);
    rig.set_env("PRIVATE_NOTE", "from the environment");
    let diary = rig.file("work/diary", "a secret");
    rig.file(
        "home/.codex/rules/own.rules",
        "prefix_rule(pattern = ['touch', 'risky'], decision = 'prompt')",
    );
    let tables = format!(
        "[permissions.own.filesystem]\n'/' = 'read'\n{diary:?} = 'deny'\n\
         [shell_environment_policy]\nexclude = ['PRIVATE_*']"
    );
    add_settings(&rig, "default_permissions = 'own'", &tables);
    let steps = ["touch risky", "touch ok; cat diary; env"].map(|it| rig.backend.shell(it));
    assert_completed(&rig.run(&rig.open(), &steps, json!({})), "done");
    assert_eq!(rig.listing("work"), ["diary", "ok"]);
    let seen = rig.model.last_seen();
    assert!(!seen.contains("a secret") && !seen.contains("from the environment"));
}

#[test]
#[ignore = "needs Codex"]
fn a_subagent_is_asked_about_counted_and_waited_for() {
    let rig = Rig::new(Backend::Codex);
    let (bridge, agent, gate) = (rig.open(), rig.backend, rig.gate());
    let errand = [agent.write(rig.path("outside/a"), "").after(&gate), agent.write("inside", "")];
    let run = rig.start(&bridge, &[spawning(&errand), Step::text("delegated")], json!({}));
    let run = bridge.until_status(&run, "background");
    gate.open();
    let run = bridge.finish(&run);
    assert_holds(&run, json!({"status": "completed", "counts": {"subagents": 1}}));
    assert_eq!(run["usage"]["totalTokens"], rig.model.turns().len() as u64 * Step::TOKENS);
    assert_eq!((rig.listing("outside"), rig.listing("work")), (vec![], vec!["inside".into()]));

    let gate = rig.gate();
    let run = rig.start(&bridge, &[spawning(&[agent.write("late", "").after(&gate)])], json!({}));
    assert_ended(&bridge.cancel(&bridge.until_status(&run, "background")), "cancelled");
    assert_eq!(rig.listing("work"), ["inside"]);
}

#[test]
#[ignore = "needs Codex"]
fn the_default_model_is_asked_about_in_code_mode() {
    let rig = Rig::new(Backend::Codex);
    let bridge = rig.open();
    let listed = bridge.call("config", json!({"action": "models", "query": "gpt-6-sol"}));
    assert_holds(&listed, json!({"models": [rig.backend.model("gpt-6-sol")]}));
    let patch = |path: &str| format!("*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch");
    let code = format!(
        "await tools.exec_command({{cmd: 'touch made', login: false}});
         await tools.apply_patch({:?}); await tools.apply_patch({:?});",
        patch("patched"),
        patch("../outside/a")
    );
    let model = json!({"model": rig.backend.model("gpt-6-sol")});
    let run = rig.run(&bridge, &[Step::tool("exec", code.into())], model.clone());
    assert_holds(&run, json!({"status": "completed", "counts": {"toolCalls": 3}}));
    assert_eq!(rig.listing("work"), ["made", "patched"]);
    assert_eq!(rig.listing("outside"), [""; 0]);
    let failure = rig.failure(&bridge, merged(model, json!({"thoughtLevel": "profound"})));
    assert!(failure.contains("xhigh"), "{failure}");
}

#[test]
#[ignore = "needs Codex"]
fn a_question_comes_to_the_caller() {
    let rig = Rig::new(Backend::Codex);
    let bridge = rig.open();
    let options = ["red", "ultramarine"].map(|label| json!({"label": label, "description": "d"}));
    let question = json!({"id": "q", "header": "h", "question": "Which?", "options": options});
    let step = Step::tool("message_user.request_user_input", json!({"questions": [question]}));
    let run = rig.start(&bridge, &[step], json!({"approvals": "ask"}));
    let request = &bridge.until_status(&run, "needs_input")["pendingRequests"][0];
    bridge.control(&run, "answer", json!({"requestId": request["requestId"], "prompt": "2"}));
    assert_completed(&bridge.finish(&run), "done");
    assert!(rig.model.last_seen().contains(r#"{\"answers\":[\"ultramarine\"]}"#));
}
