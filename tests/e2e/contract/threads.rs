//! What a thread keeps from run to run, and the names that it goes by.

use bridge_tests::*;

#[test]
fn a_restriction_holds_until_an_argument_lifts_it_under_any_state_directory() {
    let rig = Rig::new(Backend::FakePi);
    let elsewhere = rig.dir("elsewhere");
    std::os::unix::fs::symlink(locations::built("component-cache"), elsewhere.join("cache"))
        .unwrap();
    let bridges =
        [rig.open(), rig.open_with(&[("AGENT_MCP_STATE_DIR", elsewhere.to_str().unwrap())])];
    let touch = [rig.backend.shell("touch made"), Step::text("done")];
    for (restriction, lifted) in [
        (json!({"mode": "plan"}), json!({"mode": "build"})),
        (json!({"toolDenylist": ["bash"]}), json!({"toolDenylist": []})),
        (json!({"toolAllowlist": ["read"]}), json!({"toolAllowlist": []})),
    ] {
        let thread =
            json!({"threadId": rig.run(&bridges[0], &[], restriction.clone())["threadId"]});
        for bridge in &bridges {
            assert_completed(&rig.run(bridge, &touch, thread.clone()), "done");
            assert_eq!(rig.listing("work"), [""; 0], "{restriction}");
        }
        rig.run(&bridges[0], &touch, merged(thread, lifted));
        std::fs::remove_file(rig.path("work/made")).unwrap();
    }
}

#[test]
fn approvals_and_budgets_are_kept_and_a_budget_applies_afresh() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let first = rig.run(&bridge, &[], json!({"approvals": "ask", "maxTokens": Step::TOKENS + 1}));
    let thread = json!({"threadId": first["threadId"]});
    assert_completed(&rig.run(&bridge, &[], thread.clone()), "done");
    let asking = rig.start(&bridge, &[rig.backend.shell("true")], thread.clone());
    bridge.cancel(&bridge.until_status(&asking, "needs_input"));
    let two_steps = [rig.backend.read("a"), Step::text("done")];
    assert_eq!(rig.run(&bridge, &two_steps, thread.clone())["phase"], "budget-exceeded");
    assert_completed(
        &rig.run(&bridge, &two_steps, merged(thread, json!({"maxTokens": 0}))),
        "done",
    );
}

#[test]
fn a_run_goes_by_its_label_or_the_start_of_its_id_and_so_does_its_thread() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let first = rig.run(&bridge, &[], json!({"label": "docs"}));
    let id = first["runId"].text();
    for name in ["docs", &id[..12], &id[4..12]] {
        assert_eq!(bridge.call("observe", json!({"runId": name}))["runId"], id);
    }
    for name in ["docs", id] {
        let next = rig.run(&bridge, &[], json!({"threadId": name}));
        assert_holds(
            &next,
            json!({"status": "completed", "threadId": first["threadId"], "label": "docs"}),
        );
    }
    bridge.refused("wait", json!({"runId": "run_"}), "run_not_found");
}

#[test]
fn a_blank_argument_is_one_left_out() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let blanks =
        json!({"goal": "", "mode": " ", "model": {"providerId": "", "modelId": ""}, "check": ""});
    let run = rig.run(&bridge, &[], blanks);
    assert_holds(&run, json!({"status": "completed", "check": null}));
    assert_ended(&bridge.call_on("wait", &run, json!({"runIds": [], "until": ""})), "completed");
    assert_ended(
        &bridge.control(&run, "cancel", json!({"ifStatus": "", "prompt": ""})),
        "completed",
    );
}

#[test]
fn a_list_of_blanks_is_one_left_out_and_lifts_no_restriction() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let first = rig.run(&bridge, &[], json!({"toolDenylist": ["", "bash"]}));
    let blanks = json!({
        "threadId": first["threadId"], "toolDenylist": [""], "toolAllowlist": [" "], "after": [""],
        "attachments": [""], "mcpServers": [""],
    });
    let run = rig.run(&bridge, &[rig.backend.shell("touch made")], blanks);
    assert_ended(&bridge.call_on("wait", &run, json!({"runIds": [""]})), "completed");
    assert_eq!(rig.listing("work"), [""; 0]);
}

#[test]
fn a_bridge_in_the_home_directory_or_above_it_wants_a_cwd() {
    let rig = Rig::new(Backend::FakePi);
    for directory in [&rig.home, &rig.root] {
        let mut command = rig.bridge_command();
        command.current_dir(directory);
        let refusal =
            rig.connect(command).refused("start", json!({"prompt": "x"}), "invalid_params");
        assert!(refusal.contains("give a cwd"), "{refusal}");
    }
}
