//! `doctor`, `setup`, `completions` and the help.

use std::path::{Path, PathBuf};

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
    assert_has(&finding(&rig, 0, "sandbox"), &["bubblewrap"]);
    rig.env.remove("PI_BINARY");
    assert_has(&finding(&rig, 1, "default"), &["problem: no backend is available"]);
}

#[test]
fn a_newcomer_is_given_every_choice_with_the_easiest_first() {
    let mut rig = Rig::new(Backend::Echo);
    rig.env.remove("AGENT_MCP_DEFAULT_BACKEND");
    rig.set_env("PATH", rig.dir("empty"));
    for advice in [cli(&rig, &["run", "hello"]).exited(1).stderr, finding(&rig, 1, "default")] {
        assert_has(&advice, &["no agent is installed", "pi: npm install", "codex: npm install"]);
        let places = ["opencode: npm", "claude: npm", "zcode: ", "gemini", "demo"]
            .map(|choice| advice.find(choice).unwrap_or_else(|| panic!("{choice}: {advice}")));
        assert!(places.is_sorted(), "{advice}");
    }
}

#[test]
#[ignore = "needs Pi"]
fn doctor_sees_that_nobody_has_signed_in() {
    let rig = Rig::new(Backend::Pi);
    assert_has(&finding(&rig, 0, "pi models"), &["ok: "]);
    std::fs::remove_dir_all(rig.path("home/.pi")).unwrap();
    assert_has(&finding(&rig, 1, "pi models"), &["problem: ", "no model"]);
}

#[test]
fn an_old_git_and_a_limit_on_user_namespaces_are_named_with_their_fixes() {
    let mut rig = Rig::new(Backend::Echo);
    rig.commit_workspace();
    rig.program("bin/git", "case \"$*\" in *version) echo git version 2.25.1;; *) exit 129;; esac");
    rig.program("bin/bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1");
    rig.set_env("PATH", rig.path("bin"));
    let too_old = "git 2.25.1 is too old; install 2.32 or later";
    assert_has(&finding(&rig, 0, "git"), &["warning: ", too_old]);
    assert_has(&cli(&rig, &["run", "--worktree", "hello"]).exited(1).stderr, &[too_old]);
    let remedy = ["Permission denied", "bwrap-userns-restrict"];
    assert_has(&finding(&rig, 0, "sandbox"), &remedy);
    assert_has(&cli(&rig, &["run", "--sandbox", "hello"]).exited(1).stderr, &remedy);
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
fn setup_names_what_providers_and_servers_read_and_no_clients_session() {
    let mut rig = Rig::new(Backend::Echo);
    let wanted =
        ["AWS_PROFILE", "CLAUDE_CODE_USE_BEDROCK", "GOOGLE_CLOUD_PROJECT", "TRACKER", "NPM_TOKEN"];
    let unwanted = ["CLAUDE_CODE_MESSAGING_TOKEN", "CODEX_THREAD_ID", "GITHUB_TOKEN"];
    wanted.iter().chain(&unwanted).for_each(|name| rig.set_env(name, "x"));
    rig.config(
        "mcp.json",
        r#"{"mcpServers": {"a": {"command": "a", "env": {"K": "${env:TRACKER}"}}}}"#,
    );
    rig.config("config.toml", "pass_variables = ['NPM_*']");
    let setup = cli(&rig, &["setup", "codex"]).exited(0);
    assert_has(&setup.stdout, &wanted);
    assert!(!unwanted.iter().any(|name| setup.stdout.contains(name)), "{}", setup.stdout);
    assert_has(&setup.stderr, &["AGENT_MCP_DETACH=1"]);
}

#[test]
fn setup_gives_a_path_that_outlasts_an_upgrade_and_a_cleaned_cache() {
    let mut rig = Rig::new_in(Backend::Echo, &locations::built("rigs"));
    let install = |folder: &str| {
        let path = rig.dir(folder).join("coder-mcp-bridge");
        std::fs::hard_link(bridge_binary(), &path).unwrap();
        path
    };
    let [versioned, cached] =
        ["cellar/1.0/bin", "home/.npm/_npx/0a1b/node_modules/bin"].map(install);
    let link = rig.dir("bin").join("coder-mcp-bridge");
    std::os::unix::fs::symlink(&versioned, &link).unwrap();
    let registered = |rig: &Rig, program: &Path| {
        let output = rig.command(program).args(["setup", "vscode"]).output().unwrap();
        PathBuf::from(Finished::from(output).json()["servers"]["vibe_bridge"]["command"].text())
    };
    assert_eq!(registered(&rig, &link), link);
    assert_eq!(registered(&rig, &versioned), versioned);
    rig.set_env("PATH", rig.path("bin"));
    assert_eq!(registered(&rig, &versioned), link);

    let copy = registered(&rig, &cached);
    std::fs::remove_dir_all(rig.path("home/.npm")).unwrap();
    assert_eq!(registered(&rig, &copy), copy);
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
