//! Adapters from the plugin directory: good ones, bad files, misbehaving ones, and one in Python.

mod cache;
mod compiling;
mod components;
mod directory;
mod installing;
mod misbehaving;
mod python;

use std::path::PathBuf;
use std::process::Command;

use bridge_tests::*;

/// Writes a file of the plugin directory in place, as `cp` does.
fn drop_in(rig: &Rig, file: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    rig.file(format!("{}/{file}", Rig::PLUGIN_DIR), bytes)
}

/// Other rigs share a cache, which would have everything from the last time.
fn with_own_cache(backend: Backend) -> Rig {
    let rig = Rig::new(backend);
    std::fs::remove_file(rig.path(Rig::STATE_DIR).join("cache")).unwrap();
    rig
}

fn cache_entries(rig: &Rig) -> Vec<PathBuf> {
    let entries = rig.path(Rig::STATE_DIR).join("cache/adapters").read_dir();
    entries.into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

fn compilers(rig: &Rig) -> Vec<u32> {
    rig.processes_running(|line| line.contains("__precompile"))
}

/// Sets a soft limit of a running bridge, as in `nofile=9`.
fn limit(rig: &Rig, bridge: &Bridge, setting: &str) {
    build(
        rig.command("prlimit").args([format!("--pid={}", bridge.pid()), format!("--{setting}:")]),
    );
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
