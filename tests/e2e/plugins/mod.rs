//! Adapters from the plugin directory: good ones, bad files, misbehaving ones, and one in Python.

mod compiling;
mod components;
mod directory;
mod misbehaving;
mod python;

use std::path::PathBuf;
use std::process::Command;

use bridge_tests::*;

/// Writes a file of the plugin directory in place, as `cp` does.
fn drop_in(rig: &Rig, file: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    rig.file(format!("{}/{file}", Rig::PLUGIN_DIR), bytes)
}

fn list(bridge: &Bridge) -> Value {
    bridge.call("config", json!({"action": "list"}))
}

#[track_caller]
fn start(rig: &Rig, bridge: &Bridge, backend: &str, prompt: &str) -> Value {
    rig.start(bridge, &[], json!({"backend": backend, "prompt": prompt}))
}

#[track_caller]
fn run(rig: &Rig, bridge: &Bridge, backend: &str, prompt: &str) -> Value {
    bridge.finish(&start(rig, bridge, backend, prompt))
}

/// Runs a build script, and gives what it printed.
fn build(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_contains(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in {text:?}");
}
