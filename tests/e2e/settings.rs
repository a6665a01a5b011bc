//! Variables, `config.toml` and `mcp.json`.

use bridge_tests::locations::{helper, in_repository};
use bridge_tests::*;

/// A rig for each spelling of a variable, which is set to what `value` gives.
fn under_both_names(name: &str, value: impl Fn(&Rig) -> String) -> [Rig; 2] {
    ["AGENT_MCP_", "ZCODE_MCP_"].map(|prefix| {
        let mut rig = Rig::new(Backend::FakePi).with(Backend::Echo);
        rig.env.remove(&format!("AGENT_MCP_{name}"));
        rig.set_env(&format!("{prefix}{name}"), value(&rig));
        rig
    })
}

#[test]
fn the_default_timeout_is_a_variable() {
    for rig in under_both_names("TIMEOUT", |_| "1".into()) {
        let (bridge, never) = (rig.open(), rig.gate());
        assert_ended(&rig.run(&bridge, &[Step::default().after(&never)], json!({})), "timed_out");
        let slow = [Step::text("in time").delayed(1100)];
        assert_completed(&rig.run(&bridge, &slow, json!({"timeout": 100})), "in time");
    }
}

#[test]
fn concurrency_can_be_limited_for_each_backend() {
    for rig in under_both_names("MAX_CONCURRENCY", |_| "1".into()) {
        let bridge = rig.open();
        let (holder, gate) = rig.hold(&bridge, json!({}));
        let waiter = rig.start(&bridge, &[], json!({"cwd": rig.outside}));
        let echoed = rig.run(&bridge, &[], json!({"cwd": rig.dir("third"), "backend": "echo"}));
        assert_ended(&echoed, "completed");
        assert_eq!(bridge.snapshot(&waiter)["status"], "queued");
        gate.open();
        let (holder, waiter) = (bridge.finish(&holder), bridge.finish(&waiter));
        assert_completed(&waiter, "done");
        assert!(waiter["startedAtMs"].number() >= holder["finishedAtMs"].number());
    }
}

#[test]
fn the_log_names_runs_and_holds_no_key() {
    for rig in under_both_names("LOG", |rig| rig.path("my.log").display().to_string()) {
        rig.config("config.toml", "[backends.pi]\nenv = { OTHER_KEY = 'sk-hidden' }");
        let run = rig.run(&rig.open_with(&[("SOME_API_KEY", "sk-hidden")]), &[], json!({}));
        let log = rig.contents("my.log");
        assert!(log.contains(run["runId"].text()) && !log.contains("sk-hidden"), "{log}");
        assert_eq!(rig.contents("bridge.stderr"), "");
    }
}

#[test]
fn the_lease_database_can_be_moved() {
    for rig in under_both_names("LEASE_DB", |rig| rig.path("new/leases").display().to_string()) {
        assert_completed(&rig.run(&rig.open(), &[], json!({})), "done");
        assert!(rig.path("new/leases").is_file() && !rig.path(Rig::LEASE_DB).exists());
    }
}

#[test]
fn the_newer_name_wins() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open_with(&[("AGENT_MCP_LEASE_DB", "new"), ("ZCODE_MCP_LEASE_DB", "old")]);
    assert_ended(&rig.run(&bridge, &[], json!({})), "completed");
    assert!(rig.path("new").exists() && !rig.path("old").exists());
}

#[test]
fn folders_follow_their_variables_and_never_xdg() {
    let mut rig = Rig::new(Backend::FakePi);
    std::fs::rename(rig.path(Rig::STATE_DIR), rig.path("state")).unwrap();
    std::fs::copy(in_repository("dist/echo.wasm"), rig.dir("plugins").join("echo.wasm")).unwrap();
    for (name, folder) in [
        ("AGENT_MCP_STATE_DIR", "state"),
        ("AGENT_MCP_PLUGIN_DIR", "plugins"),
        ("PI_BRIDGE_SESSION_DIR", "sessions"),
        ("XDG_CONFIG_HOME", "outside"),
        ("XDG_STATE_HOME", "outside"),
        ("XDG_CACHE_HOME", "outside"),
    ] {
        rig.set_env(name, rig.path(folder));
    }
    let bridge = rig.open();
    let run = rig.run(&bridge, &[], json!({}));
    assert!(run["threadId"].text().starts_with(rig.path("sessions").to_str().unwrap()), "{run}");
    assert_ended(&rig.run(&bridge, &[], json!({"backend": "echo"})), "completed");
    assert!(rig.listing("state").len() > 1 && !rig.path(Rig::STATE_DIR).exists());
    assert_eq!(rig.listing("outside"), [""; 0]);
}

#[test]
fn a_variable_with_a_senseless_value_is_named() {
    let rig = Rig::new(Backend::Echo);
    for name in ["AGENT_MCP_TIMEOUT", "ZCODE_MCP_MAX_CONCURRENCY", "AGENT_MCP_MAX_DEPTH"] {
        let output = rig.bridge_command().env(name, "lots").output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(name), "{output:?}");
    }
}

fn from_notepad(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

#[test]
fn config_toml_adds_a_backend_however_it_was_saved() {
    let rig = Rig::new(Backend::Echo);
    let fake = helper("fake-pi");
    let text =
        format!("[backends.mine]\nadapter = 'pi'\ncommand = [{fake:?}]\nenv = {{ WORD = 'é' }}\n");
    rig.config("config.toml", from_notepad(&text));
    let steps = [Backend::FakePi.shell("echo $WORD > word")];
    let run = rig.run(&rig.open(), &steps, json!({"backend": "mine"}));
    assert_holds(&run, json!({"backend": "mine", "status": "completed"}));
    assert_eq!(rig.contents("work/word"), "é\n");
}

#[test]
fn only_a_trusted_project_loads_its_own_configuration() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.before_fake_pi("echo \"$@\" > \"$HOME/flags\"");
    rig.config("config.toml", format!("trusted_projects = [{:?}]", rig.cwd));
    let bridge = rig.open();
    for (cwd, flag) in [(&rig.cwd, " --approve"), (&rig.outside, " --no-approve")] {
        rig.run(&bridge, &[], json!({"cwd": cwd}));
        assert!(rig.contents("home/flags").contains(flag), "{flag} in {cwd:?}");
    }
}

#[test]
fn a_mistake_in_config_toml_is_given_with_its_line_until_it_is_mended() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    for (text, line, named) in [
        ("\ntrusted_project = []\n", 2, "trusted_project"),
        ("[sandbox]\n\nwriteable = []\n", 3, "writeable"),
        ("[backends.a]\nadapter = 'pi'\ncomand = ['a']\n", 3, "comand"),
        ("[backends.a]\ncommand = 'a b'\n", 2, "array"),
        ("# A comment.\n[backends\n", 2, "config.toml"),
    ] {
        let path = rig.config("config.toml", from_notepad(text));
        let message = rig.failure(&bridge, json!({}));
        let place = format!("{}, line {line}", path.display());
        assert!(message.contains(&place) && message.contains(named), "{message}");
    }
    rig.config("config.toml", "");
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
}

#[test]
fn a_bad_entry_in_mcp_json_spoils_only_itself() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.before_fake_pi("env > \"$HOME/given\"");
    let text = r#"{"mcpServers": {
        "good": {"command": "good-server", "env": {"KEY": "${SOME_KEY}"}, "exposure": "deferred"},
        "unused": {"command": "unused-server"},
        "typo": {"comand": "sk-hidden"},
        "off": {"command": "a", "enabled": false}
    }}"#;
    let path = rig.config("mcp.json", from_notepad(text));
    let bridge = rig.open();
    assert_completed(&rig.run(&bridge, &[], json!({"mcpServers": ["good"]})), "done");
    let given = rig.contents("home/given");
    assert!(given.contains("${SOME_KEY}") && !given.contains("unused-server"), "{given}");

    let refusal = |name: &str| {
        bridge.refused("start", rig.task(&[], json!({"mcpServers": [name]})), "invalid_params")
    };
    for (name, line) in [("typo", 4), ("off", 5)] {
        let (message, place) = (refusal(name), format!("{}, line {line}", path.display()));
        assert!(message.contains(&place) && !message.contains("sk-hidden"), "{message}");
    }
    rig.config("mcp.json", from_notepad("{\n\"mcpServers\": {\n\"good\" {}\n}}"));
    assert!(refusal("good").contains("mcp.json, line 3"));
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
}
