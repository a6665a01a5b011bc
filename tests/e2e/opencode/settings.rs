//! The user's settings, as they change and when they are wrong.

use bridge_tests::*;

use super::{SETTINGS, change_settings, servers};

pub fn the_next_run_sees_changed_settings(rig: Rig) {
    let (bridge, agent) = (rig.open(), rig.backend);
    let (earlier, gate) = rig.hold(&bridge, json!({"cwd": rig.outside}));
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    assert_eq!(servers(&rig).len(), 1);

    change_settings(&rig, |settings| {
        settings["provider"]["test"]["models"]["added"] = json!({});
        settings["default_agent"] = "plan".into();
        settings["model"] = "gone/model".into();
    });
    let run = rig.run(&bridge, &[agent.write("built", "")], json!({"model": agent.model("added")}));
    assert_completed(&run, "done");
    assert_eq!(rig.listing("work"), ["built"]);
    let listed = bridge.call("config", json!({"action": "models"}));
    let mut models = listed["models"].column("modelId");
    models.sort_by_key(Value::to_string);
    assert_eq!(models, ["added", "other", "scripted"]);

    let requests = rig.model.requests().len();
    let run = rig.run(&bridge, &[], json!({}));
    assert!(run["error"].text().contains("no model gone/model"), "{run}");

    // Version 2 passes over what it cannot read, and would take a hosted model.
    let (file, text, named) = match agent {
        Backend::OpenCode => {
            ("home/.config/opencode/agents/mine.md", "---\ncolor: mauve\n---\nHelp.", "\"color\"")
        }
        _ => (SETTINGS, r#"{"model": "#, "opencode.json"),
    };
    rig.file(file, text);
    let run = rig.run(&bridge, &[], json!({"model": agent.model("added")}));
    let refusal = bridge.try_call("config", json!({"action": "models"})).unwrap_err();
    let doctor = rig.bridge_command().args(["doctor", "--json"]).output().unwrap();
    let findings: Value = serde_json::from_slice(&doctor.stdout).unwrap();
    let finding = findings.items().iter().find(|finding| finding["name"] == "opencode models");
    for message in [run["error"].text(), &refusal.message, finding.unwrap()["detail"].text()] {
        assert!(message.contains(named) && message.contains(file), "{message}");
    }
    assert_eq!(rig.model.requests().len(), requests);

    gate.open();
    assert_completed(&bridge.finish(&earlier), "held");
}
