//! `doctor`, `setup`, `completions` and the help.

use bridge_tests::locations::bridge_binary;

use super::*;

/// The verdict and detail of one finding, from a `doctor` that exits with this code.
fn finding(rig: &Rig, code: i32, name: &str) -> String {
    let findings: Value =
        serde_json::from_str(&cli(rig, &["doctor", "--json"]).exited(code).stdout).unwrap();
    let found = findings.items().iter().find(|finding| finding["name"] == name);
    let found = found.unwrap_or_else(|| panic!("no {name} in {findings:#}"));
    format!("{}: {}", found["verdict"].text(), found["detail"].text())
}

#[test]
fn doctor_says_where_it_looked_and_what_an_agent_lacks() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.set_env("PATH", rig.dir("empty"));
    assert_has(&finding(&rig, 0, "pi"), &["ok: ", "fake-pi"]);
    assert_has(&finding(&rig, 0, "opencode"), &["absent: ", "opencode on PATH", "OPENCODE_BINARY"]);
    assert_eq!(finding(&rig, 0, "node"), "warning: not on PATH; install it for pi");
    assert_has(&finding(&rig, 0, "sandbox"), &["absent: ", "bubblewrap"]);
    rig.env.remove("PI_BINARY");
    assert_has(&finding(&rig, 1, "default"), &["problem: no backend is available"]);
}

#[test]
fn doctor_reports_every_broken_file_at_once() {
    let rig = Rig::new(Backend::FakePi);
    for name in ["config.toml", "mcp.json", "model-deployments.json", "adapters/bad.wasm"] {
        rig.config(name, "{ [ not this");
    }
    rig.file(Rig::LEASE_DB, "not a database, though long enough to be read as one");
    rig.file(format!("{}/journal.sqlite", Rig::STATE_DIR), "nor is this one a database");
    let report = cli(&rig, &["doctor"]).exited(1).stdout;
    let problems =
        report.lines().filter_map(|line| line.strip_prefix("  problem")?.split_whitespace().next());
    let expected =
        ["bad.wasm", "config.toml", "mcp.json", "model-deployments.json", "journal", "leases"];
    assert_eq!(problems.collect::<Vec<_>>(), expected, "{report}");
}

#[test]
fn setup_gives_the_absolute_path_and_names_keys_without_their_values() {
    let mut rig = Rig::new(Backend::Echo);
    rig.set_env("SOME_API_KEY", "s3cret");
    for client in ["codex", "claude-code", "pi", "opencode", "gemini", "cursor", "vscode", "zcode"]
    {
        let setup = cli(&rig, &["setup", client]).exited(0);
        assert_has(&setup.stdout, &["vibe_bridge", bridge_binary().to_str().unwrap()]);
        assert_eq!(
            setup.stdout.contains("SOME_API_KEY"),
            ["codex", "gemini", "cursor"].contains(&client)
        );
        assert!(!(setup.stdout + &setup.stderr).contains("s3cret"));
    }
    assert_has(&cli(&rig, &["setup", "emacs"]).exited(2).stderr, &["codex, claude-code"]);
}

#[test]
fn every_command_has_examples_and_is_completed() {
    let rig = Rig::new(Backend::Echo);
    let script = rig.file("completions.bash", cli(&rig, &["completions", "bash"]).success());
    let complete = r#"source "$0"; COMP_WORDS=(coder-mcp-bridge ""); COMP_CWORD=1
        $(complete -p coder-mcp-bridge | grep -o ' _coder[^ ]*') coder-mcp-bridge "" ""; echo " ${COMPREPLY[*]} ""#;
    let offered =
        Finished::from(rig.command("bash").args(["-c", complete]).arg(script).output().unwrap())
            .success();
    for command in
        ["run", "ps", "show", "logs", "leases", "cancel", "top", "doctor", "setup", "completions"]
    {
        assert_has(&offered, &[&format!(" {command} ")]);
        let example = format!("Examples:\n  coder-mcp-bridge {command}");
        assert_has(&cli(&rig, &[command, "--help"]).success(), &[&example]);
    }
}
