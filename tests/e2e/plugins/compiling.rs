//! A large component is compiled by a process of its own, which a test can freeze.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bridge_tests::processes::{Signal, signal};
use bridge_tests::*;

use super::components::{echo_as, enlarged};
use super::{assert_contains, drop_in, list, run};

#[test]
fn a_large_component_holds_up_no_other_call_and_is_compiled_once() {
    let rig = Rig::new(Backend::Echo);
    // Other rigs share a cache, which would have it from the last time.
    let cache = rig.path(Rig::STATE_DIR).join("cache");
    fs::remove_file(&cache).unwrap();
    drop_in(&rig, "large.wasm", enlarged(&echo_as("large", "1.0.0")));
    let bridge = rig.open();
    let compilers = || rig.processes_running(|line| line.contains("__precompile"));
    let start = |name: &str| {
        rig.start(&bridge, &[], json!({"backend": "large", "prompt": name, "cwd": rig.dir(name)}))
    };

    let impatient = bridge.begin_call("start", rig.task(&[], json!({"backend": "large"})));
    let compiler = eventually_some("the compiler starts", || compilers().pop());
    signal(compiler, Signal::STOP);
    let runs = ["first", "second"].map(|name| (start(name), name));
    assert_ended(&bridge.cancel(&impatient.success()), "cancelled");
    assert_completed(&run(&rig, &bridge, "echo", "meanwhile"), "meanwhile");
    let listed = list(&bridge);
    assert_contains(listed["availableBackends"]["large"]["reason"].text(), "being compiled");
    assert_eq!(bridge.snapshot(&runs[0].0)["status"], "starting");
    assert_eq!(compilers(), [compiler]);

    signal(compiler, Signal::CONT);
    for (run, name) in runs {
        assert_completed(&bridge.finish(&run), name);
    }
    assert_holds(&list(&bridge)["availableBackends"]["large"], json!({"reason": null}));
    let compiled = machine_code(&cache);
    assert!(compiled.len() >= 2, "{compiled:?}");
    assert_completed(&run(&rig, &rig.open(), "large", "again"), "again");
    assert_eq!(machine_code(&cache), compiled, "another bridge compiled it again");
}

/// When each entry of the cache was written. Files with an extension are its bookkeeping.
fn machine_code(folder: &Path) -> BTreeMap<PathBuf, SystemTime> {
    let mut entries = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            entries.append(&mut machine_code(&path));
        } else if path.extension().is_none() {
            entries.insert(path.clone(), path.metadata().unwrap().modified().unwrap());
        }
    }
    entries
}
