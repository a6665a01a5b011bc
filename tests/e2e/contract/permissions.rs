//! The rows of the permission table that need no real agent.

use bridge_tests::*;

/// What echo is told about each of these writes.
fn allowed(rig: &Rig, bridge: &Bridge, paths: &[&str], arguments: Value) -> Vec<bool> {
    let lines = paths.iter().map(|path| format!("write {}\n", rig.path(path).display()));
    let run = rig.run(bridge, &[], merged(arguments, json!({"prompt": String::from_iter(lines)})));
    bridge.whole_result(&run).lines().map(|line| line.ends_with(": allowed")).collect()
}

#[test]
fn the_innermost_root_decides() {
    let rig = Rig::new(Backend::Echo);
    let resources = json!([
        {"key": rig.dir("work/specs"), "mode": "shared"},
        {"key": rig.dir("work/specs/drafts")},
    ]);
    let paths = ["work/a", "work/specs/a", "work/specs/drafts/a", "work/specs2", "work2/a"];
    let bridge = rig.open();
    for mode in ["build", "edit", "yolo", "auto"] {
        let verdicts =
            allowed(&rig, &bridge, &paths, json!({"resources": resources, "mode": mode}));
        assert_eq!(verdicts, [true, false, true, true, false], "in {mode}");
    }
    for read_only in [json!({"mode": "plan"}), json!({"workspaceAccess": "shared"})] {
        let arguments = merged(read_only, json!({"resources": resources, "approvals": "ask"}));
        assert_eq!(allowed(&rig, &bridge, &paths, arguments), [false; 5]);
    }
}

#[test]
fn the_bridges_own_files_are_never_writable() {
    let rig = Rig::new(Backend::Echo);
    let own = [Rig::CONFIG_DIR, Rig::PLUGIN_DIR, Rig::STATE_DIR].map(|dir| format!("{dir}/a"));
    let paths = ["home/notes", &own[0], &own[1], &own[2], Rig::LEASE_DB];
    let verdicts = allowed(&rig, &rig.open(), &paths, json!({"cwd": rig.home, "approvals": "ask"}));
    assert_eq!(verdicts, [true, false, false, false, false]);
}

#[test]
fn a_write_where_another_run_holds_a_lease_is_never_offered() {
    let rig = Rig::new(Backend::Echo).with(Backend::FakePi);
    let other = rig.open();
    let (_holder, _gate) = rig.hold(&other, json!({"cwd": rig.outside, "backend": "pi"}));
    assert_eq!(allowed(&rig, &rig.open(), &["outside/a"], json!({"approvals": "ask"})), [false]);
}

#[test]
fn reference_files_can_be_read_from_outside_the_roots() {
    let rig = Rig::new(Backend::FakePi);
    rig.config("config.toml", "[backends.pi]\nreference = ['~/manuals']");
    let bridge = rig.open();
    for (name, event) in [
        ("home/.pi/agent/skills/a", "interaction.permission-approved"),
        ("home/manuals/a", "interaction.permission-approved"),
        ("home/.pi/agent/a", "interaction.permission-denied"),
    ] {
        let steps = [rig.backend.read(rig.file(name, "")), rig.backend.write(rig.path(name), "x")];
        let run = rig.run(&bridge, &steps, json!({}));
        bridge.assert_events(&run, &[event, "interaction.permission-denied"]);
        assert_eq!(rig.contents(name), "");
    }
}

#[test]
fn the_host_holds_an_agent_to_its_limits_even_if_it_shows_the_tool() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    for (step, limit) in [
        (rig.backend.shell("touch a"), json!({"workspaceAccess": "shared"})),
        (rig.backend.shell("touch a"), json!({"toolDenylist": ["BASH"]})),
        (rig.backend.write("a", ""), json!({"toolAllowlist": ["Read"]})),
        (Step::tool("deploy", json!({})), json!({"mode": "plan"})),
    ] {
        let run = rig.run(&bridge, &[step], limit);
        assert_completed(&run, "done");
        bridge.assert_events(&run, &["interaction.permission-denied"]);
    }
    assert_eq!(rig.listing("work"), [""; 0]);
}

#[test]
fn a_question_is_declined_unless_someone_may_answer() {
    let rig = Rig::new(Backend::FakePi);
    let (bridge, gate) = (rig.open(), rig.gate());
    let dialog =
        json!({"type": "extension_ui_request", "id": "q", "method": "input", "title": "Why?"});
    let steps = [Step::text("asked").running(format!("echo '{dialog}'; {}", gate.command()))];

    let declined = rig.start(&bridge, &steps, json!({"cwd": rig.outside}));
    eventually("the question is declined", || {
        json!(bridge.events(&declined)).to_string().contains("interaction.user-input-declined")
    });
    let run = rig.start(&bridge, &steps, json!({"approvals": "ask"}));
    let request = bridge.until_status(&run, "needs_input")["pendingRequests"][0].take();
    assert_holds(&request, json!({"kind": "question", "summary": "Why?"}));
    let answer = json!({"action": "answer", "requestId": request["requestId"]});
    bridge.refused_on("control", &run, answer.clone(), "invalid_params");
    let answered = bridge.call_on("control", &run, merged(answer, json!({"prompt": "Because."})));
    assert_eq!(answered["status"], "running");
    gate.open();
    assert_completed(&bridge.finish(&answered), "asked");
}

#[test]
fn a_command_too_long_to_show_is_never_offered() {
    let rig = Rig::new(Backend::FakePi);
    let (bridge, command) = (rig.open(), format!("true{}; touch hidden", " ".repeat(8000)));
    let run = rig.run(&bridge, &[rig.backend.shell(&command)], json!({"approvals": "ask"}));
    bridge.assert_events(&run, &["interaction.permission-denied"]);
    assert_eq!(rig.listing("work"), [""; 0]);
}

#[test]
fn a_thread_keeps_its_limits_however_its_id_is_spelled() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let first = rig.run(&bridge, &[], json!({"workspaceAccess": "shared"}));
    let file_name = first["threadId"].text().rsplit('/').next();
    let second = rig.run(&bridge, &[rig.backend.write("a", "x")], json!({"threadId": file_name}));
    assert_eq!(second["threadId"], first["threadId"]);
    assert_eq!(second["permissionPolicy"]["workspaceAccess"], "shared");
    assert_eq!(rig.listing("work"), [""; 0]);
}
