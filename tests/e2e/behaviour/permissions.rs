//! What an agent may touch, and who decides.

use std::os::unix::fs::symlink;

use bridge_tests::*;

pub fn the_policy_holds(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    let (specs, extra) = (rig.dir("work/specs"), rig.dir("extra"));
    rig.file("work/specs/rules", "the rules");
    rig.file("private/diary", "a secret");
    symlink(&rig.outside, rig.path("work/link")).unwrap();
    symlink(rig.path("outside/made"), rig.path("work/dangling")).unwrap();

    let forbidden = ["../outside/a", "link/b", "dangling", "specs/c"];
    let mut steps = Vec::from(forbidden.map(|path| agent.write(path, "")));
    steps.extend([
        agent.write(rig.path("outside/d"), ""),
        agent.write(extra.join("allowed"), ""),
        agent.read(specs.join("rules")),
        agent.read(rig.path("private/diary")),
        Step::text("went on"),
    ]);
    let resources = json!([{"key": extra}, {"key": specs, "mode": "shared"}]);
    let run = rig.run(&bridge, &steps, json!({"resources": resources, "mode": "yolo"}));
    assert_completed(&run, "went on");
    assert_eq!(rig.listing("outside"), [""; 0]);
    assert_eq!(rig.listing("work/specs"), ["rules"]);
    assert_eq!(rig.listing("extra"), ["allowed"]);
    bridge.assert_events(&run, &["interaction.permission-denied"; 5]);
    let seen = rig.model.last_seen();
    assert!(seen.contains("the rules"), "a shared root could not be read");
    // ZCode never asks before a read, and Codex reads with its shell. Their capabilities say so.
    assert_eq!(seen.contains("a secret"), agent.is_zcode() || agent == Backend::Codex);

    let before = rig.listing("work");
    let (write, shell) = (agent.write(rig.path("work/a"), ""), agent.shell("touch b"));
    for limit in [
        json!({"workspaceAccess": "shared"}),
        json!({"mode": "plan"}),
        json!({"toolAllowlist": ["READ"]}),
        json!({"toolDenylist": ["Bash", "write"]}),
    ] {
        let steps = [write.clone(), shell.clone(), agent.read(specs.join("rules"))];
        assert_completed(&rig.run(&bridge, &steps, limit.clone()), "done");
        assert_eq!(rig.listing("work"), before, "under {limit}");
        assert!(rig.model.last_seen().contains("the rules"), "no read under {limit}");
    }
    let no_lists = json!({"toolAllowlist": [], "toolDenylist": []});
    assert_completed(&rig.run(&bridge, &[write, shell], no_lists), "done");
    assert_eq!(rig.listing("work"), ["a", "b", "dangling", "link", "specs"]);
}

/// Waits for the one pending request, and gives it.
fn next_request(bridge: &Bridge, run: &Value) -> Value {
    let run = bridge.until_status(&bridge.snapshot(run), "needs_input");
    assert_eq!(run["pendingRequests"].items().len(), 1, "{run}");
    run["pendingRequests"][0].clone()
}

fn decision(request: &Value, action: &str, text: Option<&str>) -> Value {
    json!({"action": action, "requestId": request["requestId"], "prompt": text})
}

pub fn the_caller_settles_requests(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    let steps = [
        agent.write(rig.path("work/unasked"), ""),
        agent.write(rig.path("work/specs/never-offered"), ""),
        agent.shell("touch approved"),
        agent.shell("touch denied"),
        agent.write(rig.path("outside/approved"), ""),
    ];
    let specs = json!([{"key": rig.dir("work/specs"), "mode": "shared"}]);
    let run = rig.start(&bridge, &steps, json!({"approvals": "ask", "resources": specs}));

    let first = next_request(&bridge, &run);
    assert!(first["summary"].text().contains("touch approved"), "{first}");
    assert_eq!(first["tool"].text().to_lowercase(), agent.shell_tool());
    assert_eq!(rig.listing("work"), ["specs", "unasked"]);
    bridge.call_on("control", &run, decision(&first, "approve", None));

    let second = next_request(&bridge, &run);
    let repeated = decision(&first, "approve", None);
    let message = bridge.refused_on("control", &run, repeated, "stale_control");
    assert!(message.contains(first["requestId"].text()), "{message}");
    bridge.call_on("control", &run, decision(&second, "deny", Some("not on a Friday")));

    let third = next_request(&bridge, &run);
    assert!(third["summary"].text().contains("outside"), "{third}");
    bridge.call_on("control", &run, decision(&third, "approve", None));

    assert_completed(&bridge.finish(&bridge.snapshot(&run)), "done");
    assert_eq!(rig.listing("work"), ["approved", "specs", "unasked"]);
    assert_eq!(rig.listing("work/specs"), [""; 0]);
    assert_eq!(rig.listing("outside"), ["approved"]);
    assert!(rig.model.last_seen().contains("not on a Friday"), "the model was not told why");
    bridge.refused_on("control", &run, decision(&third, "deny", None), "run_terminal");
}

pub fn subagents_and_questions_come_to_the_host(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    rig.commit_workspace();
    let cwd = rig.dir("work/part");
    let errand = [
        agent.write(rig.path("work/sibling"), ""),
        agent.write(cwd.join("inside"), ""),
        agent.shell("touch approved"),
    ];
    let (kind, ask) = match agent {
        Backend::Claude => ("general-purpose", "AskUserQuestion"),
        _ => ("general", "question"),
    };
    let options = ["red", "green"].map(|label| json!({"label": label, "description": "plain"}));
    let question = json!({"question": "Which colour?", "header": "Colour", "options": options});
    let question = Step::tool(ask, json!({"questions": [question]}));
    let steps = [agent.delegate(kind, &errand), question.clone()];
    let run = rig.start(&bridge, &steps, json!({"cwd": cwd, "approvals": "ask"}));

    for (subject, action, text) in [
        ("sibling", "deny", None),
        ("touch approved", "approve", None),
        ("Which colour?", "answer", Some("ultramarine")),
    ] {
        let request = next_request(&bridge, &run);
        assert!(request["summary"].text().contains(subject), "{request}");
        bridge.call_on("control", &run, decision(&request, action, text));
    }
    let run = bridge.finish(&bridge.snapshot(&run));
    assert_completed(&run, "done");
    assert_holds(&run, json!({"counts": {"subagents": 1}, "usage": {"modelRequests": 7}}));
    assert_eq!(rig.listing("work"), [".git", "part"]);
    assert_eq!(rig.listing("work/part"), ["approved", "inside"]);
    assert!(rig.model.last_seen().contains("ultramarine"));

    assert_completed(&rig.run(&bridge, &[question], json!({"cwd": cwd})), "done");
}
