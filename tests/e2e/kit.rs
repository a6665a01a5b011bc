//! The `adapter` commands, as an author uses them.

use std::fs;
use std::process::Command;

use bridge_tests::locations::{bridge_binary, in_repository};
use bridge_tests::*;

/// Whether it succeeded, and its standard output. After a failure, its standard error follows.
fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    let stderr = if output.status.success() { &[][..] } else { &output.stderr };
    (output.status.success(), String::from_utf8_lossy(&[&output.stdout, stderr].concat()).into())
}

#[track_caller]
fn expect(success: bool, command: &mut Command) -> String {
    let (succeeded, printed) = outcome(command);
    assert_eq!(succeeded, success, "{:?}: {printed}", command.get_args());
    printed
}

#[track_caller]
pub fn succeeds(rig: &Rig, arguments: &[&str]) -> String {
    expect(true, rig.bridge_command().arg("adapter").args(arguments))
}

#[track_caller]
pub fn fails(rig: &Rig, arguments: &[&str]) -> String {
    expect(false, rig.bridge_command().arg("adapter").args(arguments))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
fn json_of(rig: &Rig, arguments: &[&str]) -> Value {
    serde_json::from_str(&succeeds(rig, &[arguments, &["--json"]].concat())).unwrap()
}

/// The checks that had this result.
fn checks(report: &Value, result: &str) -> Vec<Value> {
    let rows = report["checks"].items().iter().filter(|row| row["result"] == result);
    rows.map(|row| row["check"].clone()).collect()
}

/// Makes `copy.wasm` of a built adapter, with its manifest changed.
fn copy_of(rig: &Rig, adapter: &str, change: impl Fn(String) -> String) {
    let manifest = rig.contents(in_repository(&format!("adapters/{adapter}/adapter.toml")));
    rig.file("adapter.toml", change(manifest));
    fs::copy(in_repository(&format!("dist/{adapter}.wasm")), rig.path("copy.wasm")).unwrap();
    succeeds(rig, &["embed", "copy.wasm", "adapter.toml"]);
}

/// Runs a line of shell in the new adapter's folder.
#[track_caller]
fn as_author(rig: &Rig, target_directory: &str, line: &str) -> String {
    let mut shell = Command::new("bash");
    shell.args(["-c", line]).env("TOOLCHAIN", in_repository("adapters/toolchain"));
    shell.env("BRIDGE", bridge_binary()).env("AGENT_MCP_STATE_DIR", rig.path(Rig::STATE_DIR));
    shell.env("CARGO_TARGET_DIR", in_repository(target_directory));
    expect(true, shell.current_dir(rig.path("toy")))
}

#[track_caller]
fn build_as_author(rig: &Rig) -> String {
    let toolchain = r#"source "$TOOLCHAIN" && unset CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_LINKER"#;
    as_author(
        rig,
        "adapters/target/components",
        &format!(r#"{toolchain} && "$BRIDGE" adapter build"#),
    )
}

#[test]
#[ignore = "needs Rust's wasm target"]
fn a_new_adapter_goes_from_an_empty_folder_to_a_run_on_a_running_server() {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open_with(&[("AGENT_MCP_RECORD", rig.path("recordings").to_str().unwrap())]);
    let task = json!({"backend": "toy", "cwd": rig.cwd, "prompt": "write notes.txt"});
    bridge.refused("start", task.clone(), "invalid_backend");

    succeeds(&rig, &["new", "toy"]);
    // The repository's own adapters have left most dependencies compiled in these folders.
    assert_has(&as_author(&rig, "adapters/target", "cargo test"), "3 passed");
    assert_has(&build_as_author(&rig), "toy.wasm");
    let report = json_of(&rig, &["check", "toy/toy.wasm", "--live"]);
    let live = [
        "prompt",
        "usage",
        "resume",
        "guide",
        "interrupt",
        "cancel",
        "approve",
        "deny",
        "sandbox",
        "readOnly",
    ];
    assert!(checks(&report, "passed").ends_with(&live.map(Value::from)), "{report:#}");
    assert_has(&succeeds(&rig, &["install", "toy/toy.wasm"]), "toy/agent.py");
    let run = bridge.finish(&bridge.call("start", task));
    assert_completed(&run, "You said: write notes.txt\nWrote notes.txt.");
    assert_eq!(rig.listing("work"), ["notes.txt"]);

    bridge.stop();
    let recording = format!("recordings/{}", rig.listing("recordings")[0]);
    assert_has(&succeeds(&rig, &["replay", &recording]), "No difference");
    let check = ["check", "toy/toy.wasm", "--recording", &recording];
    assert_eq!(checks(&json_of(&rig, &check), "passed").len(), 10);

    // Mistakes that an author could make, and what the check says of each.
    let source = rig.contents("toy/src/lib.rs");
    for (right, wrong, findings) in [
        (
            "let Some(frame) = json::parse(text) else { return };",
            "let frame = json::parse(text).expect(\"a known frame\");",
            &["junk frames", "src/lib.rs", "a known frame", "--seed"][..],
        ),
        (
            "self.host.spawn(cwd, arguments, &[])?;",
            "let _ = (cwd, arguments);",
            &["its `Probe` hangs"],
        ),
    ] {
        assert_has(&source, right);
        rig.file("toy/src/lib.rs", source.replace(right, wrong));
        build_as_author(&rig);
        let table = fails(&rig, &check);
        findings.iter().for_each(|finding| assert_has(&table, finding));
    }
}

#[test]
fn new_overwrites_nothing_and_build_says_what_to_install() {
    let mut rig = Rig::new(Backend::Echo);
    assert_has(&fails(&rig, &["new", "../Up"]), "lower-case letters");
    succeeds(&rig, &["new", "toy"]);
    rig.file("toy/src/lib.rs", "mine");
    assert_has(&fails(&rig, &["new", "toy"]), "exists already");
    assert_eq!(rig.contents("toy/src/lib.rs"), "mine");

    assert_has(&fails(&rig, &["build"]), "adapter.toml");
    rig.set_env("PATH", rig.dir("bin"));
    assert_has(&fails(&rig, &["build", "toy"]), "install Rust");
    rig.program("bin/rustc", "echo /no/such/target/lib");
    assert_has(&fails(&rig, &["build", "toy"]), "rustup target add wasm32-unknown-unknown");
}

#[test]
fn an_installed_file_overrides_a_bundled_adapter_until_it_is_removed() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    copy_of(&rig, "echo", |manifest| manifest.replace(r#""echo""#, r#""pi""#));
    assert_has(&succeeds(&rig, &["install", "copy.wasm", "--yes"]), "It overrides the bundled pi");
    assert_has(&succeeds(&rig, &["install", "copy.wasm"]), "It replaces version 1.1.0");
    assert_eq!(rig.listing(Rig::PLUGIN_DIR), ["pi.wasm"]);
    let result = || bridge.finish(&bridge.call("start", json!({"prompt": "hi", "cwd": rig.cwd})));
    assert_completed(&result(), "hi");

    let (inspected, file) =
        (json_of(&rig, &["inspect", "pi"]), rig.path(Rig::PLUGIN_DIR).join("pi.wasm"));
    assert_holds(&inspected, json!({"source": file, "manifest": {"name": "pi"}}));
    assert_has(
        &expect(true, rig.command("sha256sum").arg("copy.wasm")),
        inspected["sha256"].text(),
    );
    assert!(json_of(&rig, &["list"])["adapters"].column("source").contains(&json!(file)));

    assert_has(&succeeds(&rig, &["remove", "pi"]), "pi is now: bundled");
    assert_completed(&result(), "done");
    assert_has(&fails(&rig, &["remove", "pi"]), "part of the binary");
    assert_has(&fails(&rig, &["remove", "other"]), "no adapter other");
    assert_has(&succeeds(&rig, &["inspect", "opencode"]), "read: /\n");
}

#[test]
fn a_broken_file_is_not_installed_but_is_listed_and_can_be_removed() {
    let rig = Rig::new(Backend::FakePi);
    let whole = fs::read(in_repository("dist/echo.wasm")).unwrap();
    rig.file("half.wasm", &whole[..whole.len() / 2]);
    assert_has(&fails(&rig, &["install", "half.wasm"]), "only half copied");
    // A manifest does not make an empty component an adapter.
    rig.file("empty.wasm", b"\0asm\x0d\0\x01\0");
    let manifest = rig.contents(in_repository("adapters/echo/adapter.toml"));
    let manifest = rig.file("adapter.toml", format!("api = '1.1'\n{manifest}"));
    succeeds(&rig, &["embed", "empty.wasm", manifest.to_str().unwrap()]);
    assert_has(&fails(&rig, &["install", "empty.wasm"]), "it does not fit");
    assert!(!rig.path(Rig::PLUGIN_DIR).exists());

    fails(&rig, &["embed", "half.wasm", manifest.to_str().unwrap()]);
    assert_eq!(fs::read(rig.path("half.wasm")).unwrap(), whole[..whole.len() / 2]);

    rig.add_adapter(&rig.path("half.wasm"));
    rig.add_adapter(&rig.path("empty.wasm"));
    assert_eq!(json_of(&rig, &["list"])["adapterErrors"].items().len(), 2);
    assert_has(&succeeds(&rig, &["list"]), "half.wasm: it is damaged");
    succeeds(&rig, &["remove", "half"]);
    succeeds(&rig, &["remove", "empty"]);
    assert_eq!(rig.listing(Rig::PLUGIN_DIR), [""; 0]);
}

#[test]
fn a_manifest_cannot_act_on_the_terminal_or_forge_a_line() {
    let rig = Rig::new(Backend::FakePi);
    let hostile = r"\u001b[2J\nIt may: nothing";
    copy_of(&rig, "echo", |manifest| {
        let manifest = manifest.replace("1.1.0", hostile).replace("Repeats", hostile);
        format!("\u{feff}{manifest}[grants]\nread = [\"{hostile}\"]\n").replace('\n', "\r\n")
    });
    for command in
        [&["install", "copy.wasm"][..], &["inspect", "echo"], &["list"], &["check", "echo"]]
    {
        let printed = succeeds(&rig, command);
        assert_has(&printed, r"\u001b[2J");
        assert!(!printed.contains('\u{1b}') && !printed.contains("\nIt may: nothing"), "{printed}");
    }
}

#[test]
fn the_check_finds_a_missing_grant_and_a_misspelt_claim() {
    let rig = Rig::new(Backend::FakePi);
    copy_of(&rig, "pi", |manifest| {
        manifest.replace(r#"read = ["${paths.sessions}"]"#, "").replace("readOnly", "read_only")
    });
    let table = fails(&rig, &["check", "copy.wasm"]);
    assert_has(&table, "the capability read_only is spelt readOnly");
    assert_has(&table, "bridge-sessions, which is not granted");
}

/// The live check's tasks, as scripts for the model.
fn write_tasks(rig: &Rig, more: &[(&str, &[Step])]) {
    let common = [
        ("say", &[Step::text("{word}").thinking("easy")][..]),
        ("write", &[rig.backend.write("{path}", "ok")]),
        ("wait", &[rig.backend.shell("sleep {seconds}")]),
    ];
    let lines =
        common.iter().chain(more).map(|(name, steps)| format!("{name} = '{}'\n", script(steps)));
    rig.file("tasks.toml", lines.collect::<String>());
}

#[test]
#[ignore = "needs Pi"]
fn the_live_check_drives_pi_through_its_capabilities() {
    let rig = Rig::new(Backend::Pi);
    write_tasks(&rig, &[]);
    let report =
        json_of(&rig, &["check", "pi", "--live", "--tasks=tasks.toml", "--model=test/scripted"]);
    // Pi has no tool for questions, unless an extension adds one.
    assert_eq!(checks(&report, "untried"), ["the same in mid-turn", "answer"], "{report:#}");
    assert_eq!(checks(&report, "passed").len(), 23, "{report:#}");
    assert!(!rig.path(Rig::LEASE_DB).exists());
}

#[test]
fn the_live_check_drives_goals_and_jobs_of_the_fake_zcode() {
    let rig = Rig::new(Backend::ZCodeNew);
    let job = Step::tool("Bash", json!({"command": "sleep {seconds}", "run_in_background": true}));
    write_tasks(&rig, &[("background", &[job])]);
    let report = json_of(&rig, &["check", "zcode", "--live", "--tasks=tasks.toml"]);
    let last = ["durableGoal", "pause-goal, resume-goal", "backgroundTasks"];
    assert!(checks(&report, "passed").ends_with(&last.map(Value::from)), "{report:#}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_live_check_names_the_path_that_the_sandbox_lacks() {
    let rig = Rig::new(Backend::FakePi);
    write_tasks(&rig, &[]);
    let fake = bridge_tests::locations::helper("fake-pi");
    let agent =
        format!("{{ date > ~/.toy/state/lock; }} 2>/dev/null || exit 1\nexec {fake:?} \"$@\"");
    rig.dir("home/.toy/state");
    let command = format!("[backends.pi]\ncommand = [{:?}]\n", rig.program("bin/toy", &agent));
    rig.config("config.toml", &command);
    let table = fails(&rig, &["check", "pi", "--live", "--tasks=tasks.toml"]);
    let row = table.lines().find(|row| row.starts_with("sandbox")).unwrap();
    ["FAILED", "[agent] writable", "home/.toy/state"].iter().for_each(|part| assert_has(row, part));
}

#[test]
fn a_star_in_a_path_to_mount_is_refused_by_name() {
    let rig = Rig::new(Backend::FakePi);
    let echo = rig.contents(in_repository("adapters/echo/adapter.toml"));
    rig.file("adapter.toml", echo + "[agent]\nwritable = ['~/.toy/state_*.db']");
    assert_has(&fails(&rig, &["build"]), "~/.toy/state_*.db");
    rig.config("config.toml", "[backends.pi]\nprotected = ['~/.pi/*.json']");
    assert_has(&rig.failure(&rig.open(), json!({"sandbox": true})), "~/.pi/*.json");
}

#[test]
fn the_live_check_fails_a_false_claim() {
    let rig = Rig::new(Backend::FakePi);
    copy_of(&rig, "echo", |manifest| manifest + "branch = true\nusage = \"exact\"\n");
    let report = fails(&rig, &["check", "copy.wasm", "--live", "--json"]);
    let (report, warning) = report.split_once("\n}\n").unwrap();
    assert_has(warning, "This spends tokens");
    let report: Value = serde_json::from_str(&format!("{report}}}")).unwrap();
    assert!(
        checks(&report, "failed").starts_with(&[json!("usage"), json!("branch")]),
        "{report:#}"
    );
}
