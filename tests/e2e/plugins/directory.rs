//! What a running bridge makes of the files in the plugin directory.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use bridge_tests::*;

use super::components::*;
use super::{assert_contains, drop_in, list, run, start};

#[test]
fn a_file_that_is_dropped_in_is_a_backend_on_the_next_call() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    bridge.refused("start", rig.task(&[], json!({"backend": "parrot"})), "invalid_backend");

    let file = drop_in(&rig, "any name.wasm", echo_as("parrot", "1.2.3"));
    drop_in(&rig, "notes.txt", "Only .wasm files are looked at.");
    assert_completed(&run(&rig, &bridge, "parrot", "hello"), "hello");
    let adapter = json!({"name": "parrot", "version": "1.2.3", "source": file});
    let backends = json!({"parrot": {"available": true, "adapter": adapter}});
    assert_holds(&list(&bridge), json!({"availableBackends": backends, "adapterErrors": []}));
}

#[test]
fn a_variable_moves_the_directory() {
    let mut rig = Rig::new(Backend::Echo);
    rig.file("elsewhere/parrot.wasm", echo_as("parrot", "1.0.0"));
    rig.set_env("AGENT_MCP_PLUGIN_DIR", rig.path("elsewhere"));
    let backends = json!({"parrot": {"available": true}, "echo": null});
    assert_holds(&list(&rig.open())["availableBackends"], backends);
}

#[test]
fn replacing_or_removing_a_file_affects_new_runs_only() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    // The two builds differ in the word with which they report a denial.
    let waiting_run = |directory: &str| {
        let arguments = json!({"backend": "parrot", "prompt": "write ../a", "approvals": "ask"});
        let run = rig.start(&bridge, &[], merged(arguments, json!({"cwd": rig.dir(directory)})));
        bridge.until(&run, |run| !run["pendingRequests"][0].is_null())
    };
    drop_in(&rig, "parrot.wasm", echo_as("parrot", "1.0.0"));
    let first = waiting_run("first");
    let file =
        drop_in(&rig, "parrot.wasm", respelled(echo_as("parrot", "2"), "refused. ", "blocked. "));
    let second = waiting_run("second");
    assert_eq!(list(&bridge)["availableBackends"]["parrot"]["adapter"]["version"], "2");

    fs::remove_file(file).unwrap();
    bridge.refused("start", rig.task(&[], json!({"backend": "parrot"})), "invalid_backend");
    assert_holds(&list(&bridge), json!({"availableBackends": {"parrot": null}}));
    for (run, word) in [(first, "refused. "), (second, "blocked. ")] {
        bridge.control(&run, "deny", json!({"requestId": run["pendingRequests"][0]["requestId"]}));
        assert_contains(bridge.until_status(&run, "completed")["result"].text(), word);
    }
}

#[test]
fn a_replacement_of_the_same_size_and_date_is_noticed() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    for version in ["1.0.0", "1.0.1"] {
        // Reproducible archives give every file the same date.
        let unpacked = rig.file("parrot.wasm", echo_as("parrot", version));
        File::open(&unpacked).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        fs::rename(unpacked, rig.dir(Rig::PLUGIN_DIR).join("parrot.wasm")).unwrap();
        assert_eq!(list(&bridge)["availableBackends"]["parrot"]["adapter"]["version"], version);
    }
}

#[test]
fn a_file_overrides_a_bundled_adapter_and_the_listing_says_so() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.set_env("AGENT_MCP_PLUGIN_DIR", rig.path("overrides"));
    let bridge = rig.open();
    let source = || list(&bridge)["availableBackends"]["pi"]["adapter"]["source"].take();
    assert_eq!(source(), "bundled");
    let (earlier, gate) = rig.hold(&bridge, json!({"cwd": rig.outside}));

    let file = rig.file("overrides/pi.wasm", echo_as("pi", "9.0.0"));
    assert_eq!(source(), json!(file));
    assert_completed(&run(&rig, &bridge, "pi", "hello"), "hello");
    gate.open();
    assert_completed(&bridge.finish(&earlier), "held");

    // One that cannot be loaded overrides nothing.
    fs::write(&file, with_manifest(EMPTY_COMPONENT, &manifest("pi", "9.0.1"))).unwrap();
    assert_eq!(source(), "bundled");
    assert_completed(&run(&rig, &bridge, "pi", "hello"), "done");
    fs::remove_file(file).unwrap();
    assert_holds(&list(&bridge), json!({"adapterErrors": []}));
}

#[test]
fn each_bad_file_is_listed_with_its_reason_and_spoils_nothing_else() {
    let rig = Rig::new(Backend::FakePi).with(Backend::Echo);
    let bridge = rig.open();
    let (earlier, gate) = rig.hold(&bridge, json!({"cwd": rig.outside}));
    let described = |name: &str, component: &[u8]| with_manifest(component, &manifest(name, "1"));
    let edited = |name: &str, old: &str, new: &str| {
        with_manifest(&echo(), &manifest(name, "1").replace(old, new))
    };
    let files = [
        ("empty", Vec::new(), "not a WebAssembly file"),
        ("text", b"<html>404</html>".to_vec(), "not a WebAssembly file"),
        ("half", echo()[..echo().len() / 2].to_vec(), "half copied"),
        ("core", described("core", EMPTY_CORE_MODULE), "core module"),
        ("anonymous", EMPTY_COMPONENT.to_vec(), "no manifest"),
        ("typo", edited("typo", "[capabilities]", "[capabilites]"), "capabilites"),
        ("climbing", echo_as("../up", "1"), "lower-case letters"),
        ("minor", edited("minor", "\"1.0\"", "\"1.999\"\nnovelty = 1"), "upgrade the bridge"),
        ("major", edited("major", "\"1.0\"", "\"999.0\""), "upgrade the bridge"),
        ("copy", echo(), "duplicate"),
        ("hollow", described("hollow", EMPTY_COMPONENT), "adapter/backend"),
        (
            "retyped",
            respelled(echo_as("retyped", "1"), "thought-level", "thought-lever"),
            "not fit",
        ),
        ("needy", respelled(echo_as("needy", "1"), "diagnostics", "prognostics"), "prognostics"),
    ];
    let mut expected = Vec::new();
    for (name, bytes, reason) in files {
        expected.push((drop_in(&rig, &format!("{name}.wasm"), bytes), reason));
    }
    let [huge, folder, pipe, dangling] = ["huge", "folder", "pipe", "dangling"]
        .map(|name| rig.path(Rig::PLUGIN_DIR).join(name).with_extension("wasm"));
    File::create(&huge).unwrap().set_len((128 << 20) + 1).unwrap();
    fs::create_dir(&folder).unwrap();
    assert!(rig.command("mkfifo").arg(&pipe).status().unwrap().success());
    symlink("nowhere", &dangling).unwrap();
    expected.extend([(huge, "size limit"), (dangling, "No such file")]);
    expected.extend([(folder, "not a file"), (pipe, "not a file")]);

    let listed = list(&bridge);
    for (file, reason) in &expected {
        assert_contains(reason_for(&listed, file), reason);
    }
    assert_eq!(listed["adapterErrors"].items().len(), expected.len());
    let mut backends: Vec<_> = listed["availableBackends"].as_object().unwrap().keys().collect();
    backends.sort();
    assert_eq!(backends, ["claude", "codex", "echo", "opencode", "pi", "zcode"]);
    let refusal =
        bridge.refused("start", rig.task(&[], json!({"backend": "hollow"})), "invalid_backend");
    assert_contains(&refusal, "adapterErrors");
    assert_completed(&run(&rig, &bridge, "echo", "hello"), "hello");
    gate.open();
    assert_completed(&bridge.finish(&earlier), "held");
}

#[test]
fn a_half_copied_file_works_once_it_is_whole() {
    let rig = Rig::new(Backend::FakePi);
    let (bridge, whole) = (rig.open(), echo());
    for length in [0, 4, 8, 100, whole.len() / 2, whole.len() - 1] {
        let file = drop_in(&rig, "echo.wasm", &whole[..length]);
        let listed = list(&bridge);
        assert_ne!(reason_for(&listed, &file), "");
        assert_holds(&listed, json!({"availableBackends": {"echo": null}}));
    }
    drop_in(&rig, "echo.wasm", whole);
    assert_completed(&run(&rig, &bridge, "echo", "hello"), "hello");
    assert_holds(&list(&bridge), json!({"adapterErrors": []}));
}

#[test]
fn of_two_files_with_one_name_inside_the_one_called_so_is_used() {
    let rig = Rig::new(Backend::FakePi);
    let copy = drop_in(&rig, "a copy.wasm", echo_as("parrot", "1.0.0"));
    let proper = drop_in(&rig, "parrot.wasm", echo_as("parrot", "2.0.0"));
    let listed = list(&rig.open());
    assert_eq!(listed["availableBackends"]["parrot"]["adapter"]["version"], "2.0.0");
    assert_contains(reason_for(&listed, &copy), proper.to_str().unwrap());
}

#[test]
fn a_run_that_is_first_to_meet_a_mismatched_file_fails_with_the_reason() {
    let rig = Rig::new(Backend::FakePi);
    let bytes = respelled(echo_as("retyped", "1"), "thought-level", "thought-lever");
    let (file, bridge) = (drop_in(&rig, "retyped.wasm", bytes), rig.open());
    let run = bridge.until_status(&start(&rig, &bridge, "retyped", "hello"), "failed");
    for words in ["adapter_fault", file.to_str().unwrap(), "does not fit"] {
        assert_contains(run["error"].text(), words);
    }
    assert_contains(reason_for(&list(&bridge), &file), "does not fit");
}

#[test]
fn a_mismatched_file_never_displaces_a_bundled_adapter() {
    let rig = Rig::new(Backend::FakePi);
    let bytes = respelled(echo_as("pi", "1"), "thought-level", "thought-lever");
    let (file, bridge) = (drop_in(&rig, "pi.wasm", bytes), rig.open());
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    assert_contains(reason_for(&list(&bridge), &file), "does not fit");
}

#[track_caller]
fn reason_for<'a>(listed: &'a Value, file: &Path) -> &'a str {
    let errors = &listed["adapterErrors"];
    let Some(error) = errors.items().iter().find(|error| error["file"] == json!(file)) else {
        panic!("{} is not in {errors}", file.display());
    };
    error["reason"].text()
}
