//! Recordings of the bundled adapters, replayed and disturbed with no agent.
//!
//! After a change to what an adapter does, make those in `tests/fixtures/recordings` again:
//! `BRIDGE_RECORD=1 cargo test --no-default-features -- --include-ignored replay::a_new`

use std::fs;
use std::path::{Path, PathBuf};

use bridge_tests::locations::{built, helper, in_repository, node_module};
use bridge_tests::*;

use crate::kit::{fails, succeeds};

fn fixture(adapter: &str) -> PathBuf {
    in_repository(&format!("tests/fixtures/recordings/{adapter}.jsonl"))
}

fn assert_sound(rig: &Rig, adapter: &str, recording: &Path) {
    let recording = recording.to_str().unwrap();
    let replayed = succeeds(rig, &["replay", recording, "--quiet"]);
    assert!(replayed.starts_with("No difference in "), "{replayed}");
    let check = [
        "check",
        adapter,
        "--json",
        "--seed=1",
        "--rounds=20",
        "--points=90",
        "--recording",
        recording,
    ];
    let report: Value = serde_json::from_str(&succeeds(rig, &check)).unwrap();
    assert_eq!(report["checks"].column("result"), ["passed"; 10], "{report:#}");
}

/// Hides where the agent is installed, which a recording would otherwise name.
fn launcher(rig: &Rig, program: &Path) -> PathBuf {
    rig.program("agent", &format!("exec '{}' \"$@\"", program.display()))
}

/// One run: reasoning, a write that is allowed and one that is not, an interrupt, an answer.
fn record(mut rig: Rig, adapter: &str) {
    rig.set_env("AGENT_MCP_RECORD", rig.path("recordings"));
    let (bridge, agent, gate) = (rig.open(), rig.backend, rig.gate());
    let steps = [
        agent.write(rig.path("work/a"), "x").thinking("first this"),
        agent.write(rig.path("outside/b"), "x"),
        Step::text("never").after(&gate),
    ];
    let run = rig.start(&bridge, &steps, json!({}));
    gate.await_arrivals(1);
    bridge.control(&run, "interrupt", json!({"prompt": script(&[Step::text("instead")])}));
    assert_completed(&bridge.finish(&run), "instead");
    bridge.stop();

    // A probe has a connection, and so a recording, of its own.
    let mut files =
        rig.listing("recordings").into_iter().map(|name| rig.path("recordings").join(name));
    let file = files.find(|file| rig.contents(file).contains(r#"{"Prompt":"#)).unwrap();
    let text = rig.contents(&file);
    let repository =
        [in_repository(""), in_repository(".tools").canonicalize().unwrap_or(built(""))];
    for private in repository.iter().map(|path| path.to_str().unwrap()).chain(["key-of-the-rig"]) {
        assert!(!text.contains(private), "the recording holds {private}");
    }
    let trimmed = rig.file("trimmed.jsonl", String::from_iter(text.lines().map(without_prose)));
    for file in [&file, &trimmed] {
        let replayed = succeeds(&rig, &["replay", file.to_str().unwrap(), "--quiet"]);
        assert!(replayed.starts_with("No difference in "), "{replayed}");
    }
    if std::env::var_os("BRIDGE_RECORD").is_some() {
        fs::copy(trimmed, fixture(adapter)).unwrap();
    }
}

/// A line of a recording without the agent's own prompts and help texts, which are not ours to keep.
fn without_prose(line: &str) -> String {
    let mut step: Value = serde_json::from_str(line).unwrap();
    for kind in ["/input/Frames", "/input/Completed"] {
        step.pointer_mut(kind).into_iter().for_each(|input| leave_out_prose("", input));
    }
    format!("{step}\n")
}

fn leave_out_prose(key: &str, value: &mut Value) {
    const KEYS: [&str; 6] =
        ["argumentHint", "description", "menuDescription", "migrationMarkdown", "prompt", "system"];
    match value {
        Value::String(text) => match serde_json::from_str::<Value>(text) {
            Ok(mut inner) if inner.is_object() || inner.is_array() => {
                leave_out_prose("", &mut inner);
                *text = inner.to_string();
            }
            _ if KEYS.contains(&key) && text.contains(' ') => *text = "Left out.".into(),
            _ => {}
        },
        Value::Array(items) => items.iter_mut().for_each(|item| leave_out_prose(key, item)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, it)| leave_out_prose(key, it)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

#[test]
#[ignore = "needs Pi"]
fn a_new_recording_of_pi_replays() {
    let mut rig = Rig::new(Backend::Pi);
    rig.set_env("PI_BINARY", launcher(&rig, &node_module(".bin/pi")));
    // Pi reports its system prompt, and its own one names the folder that it is installed in.
    rig.file("home/.pi/agent/SYSTEM.md", "Follow the script.");
    record(rig, "pi");
}

#[test]
#[ignore = "needs OpenCode"]
fn a_new_recording_of_opencode_replays() {
    let mut rig = Rig::new(Backend::OpenCode);
    rig.set_env("OPENCODE_BINARY", launcher(&rig, &node_module(".bin/opencode")));
    record(rig, "opencode");
}

#[test]
#[ignore = "needs OpenCode 2"]
fn a_new_recording_of_opencode_2_replays() {
    let mut rig = Rig::new(Backend::OpenCode2);
    let program = PathBuf::from(&rig.env["OPENCODE_BINARY"]);
    rig.set_env("OPENCODE_BINARY", launcher(&rig, &program));
    record(rig, "opencode-2");
}

#[test]
#[ignore = "needs OpenCode"]
fn a_new_recording_of_acp_replays() {
    let mut rig = Rig::new(Backend::OpenCode);
    let config = format!(
        r#"
        [backends.agent]
        adapter = "acp"
        command = [{:?}, "acp"]
        env.OPENCODE_SERVER_PASSWORD = "unused"
        env.OPENCODE_PERMISSION = '{{"edit": "ask"}}'
        "#,
        launcher(&rig, &node_module(".bin/opencode"))
    );
    rig.config("config.toml", config);
    rig.set_env("AGENT_MCP_DEFAULT_BACKEND", "agent");
    record(rig, "acp");
}

#[test]
#[ignore = "needs Claude Code"]
fn a_new_recording_of_claude_replays() {
    let mut rig = Rig::new(Backend::Claude);
    rig.set_env("CLAUDE_BINARY", launcher(&rig, &node_module(".bin/claude")));
    record(rig, "claude");
}

#[test]
#[ignore = "needs Codex"]
fn a_new_recording_of_codex_replays() {
    let mut rig = Rig::new(Backend::Codex);
    rig.set_env("CODEX_BINARY", launcher(&rig, &node_module(".bin/codex")));
    record(rig, "codex");
}

#[test]
fn a_new_recording_of_the_fake_zcode_replays() {
    let mut rig = Rig::new(Backend::ZCodeNew);
    rig.set_env("ZCODE_BINARY", launcher(&rig, &helper("fake-zcode")));
    record(rig, "zcode");
}

macro_rules! committed {
    ($($adapter:ident),*) => {
        mod the_committed_recording_replays_and_survives_damage {
            use super::*;
            $(
                #[test]
                fn $adapter() {
                    let adapter = stringify!($adapter);
                    assert_sound(&Rig::new(Backend::Echo), adapter, &fixture(adapter));
                }
            )*
        }
    };
}
committed!(acp, claude, codex, opencode, pi, zcode);

#[test]
fn the_committed_recording_of_opencode_2_replays_and_survives_damage() {
    assert_sound(&Rig::new(Backend::Echo), "opencode", &fixture("opencode-2"));
}

/// A rig with `turn.jsonl`, in which echo asks to write.
fn with_a_recording_of_echo() -> (Rig, String) {
    let rig = Rig::new(Backend::Echo);
    let bridge = rig.open_with(&[("AGENT_MCP_RECORD", rig.path("recordings").to_str().unwrap())]);
    let prompt = "write a\n\u{9b}31m\u{202e}red";
    bridge.finish(&bridge.call("start", json!({"prompt": prompt, "cwd": rig.cwd})));
    bridge.stop();
    let recording = rig.contents(Path::new("recordings").join(&rig.listing("recordings")[0]));
    rig.file("turn.jsonl", &recording);
    (rig, recording)
}

#[test]
fn a_replay_shows_each_step_and_the_first_difference() {
    let (rig, recording) = with_a_recording_of_echo();
    let shown = succeeds(&rig, &["replay", "turn.jsonl", "--full"]);
    assert!(shown.contains(r#"3 in  {"Command":{"id":2,"run":1,"action":{"Prompt""#), "{shown}");
    assert!(shown.contains(r#"out {"Request":{"id":1,"operation":{"Permission""#), "{shown}");
    assert!(shown.contains(r"\u009b31m\u202ered") && !shown.contains('\u{9b}'), "{shown}");

    rig.file("changed.jsonl", recording.replace("write a: allowed", "write a: refused"));
    let shown = fails(&rig, &["replay", "changed.jsonl", "--quiet"]);
    let lines: Vec<_> = shown.lines().collect();
    assert_eq!(lines[0], "The first difference is at line 4, effect 2:");
    assert!(lines[1].contains("a: refused") && lines[2].contains("a: allowed"), "{shown}");
    assert!(fails(&rig, &["replay", "turn.jsonl", "--adapter", "pi"]).contains("at line 2"));
}

#[test]
fn a_recording_reads_from_any_editor_or_says_where_it_is_wrong() {
    let (rig, recording) = with_a_recording_of_echo();
    rig.file("saved.jsonl", format!("\u{feff}{}\r\n", recording.replace('\n', "\r\n")));
    assert!(
        succeeds(&rig, &["replay", "saved.jsonl", "-q"]).starts_with("No difference in 4 steps")
    );
    for (content, reason) in [
        ("", "it is empty"),
        ("{}", "line 1 is no recording's header"),
        (&recording[..recording.len() - 10], "line 5 is damaged"),
        (&recording.replace(r#""format":1"#, r#""format":2"#), "it has format 2"),
        (&recording.replace(r#""adapter":"echo""#, r#""adapter":"gone""#), "no adapter gone"),
    ] {
        rig.file("bad.jsonl", content);
        let error = fails(&rig, &["replay", "bad.jsonl"]);
        assert!(error.contains(reason), "{error}");
    }
    let error = fails(&rig, &["check", "pi", "--recording", "turn.jsonl"]);
    assert!(error.contains("a recording of echo, not of pi"), "{error}");
}
