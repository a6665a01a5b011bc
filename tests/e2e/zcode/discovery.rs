//! Finding and starting each kind of installation.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use bridge_tests::*;

const BUNDLE: &str = "glm/zcode.cjs";
const CATALOGUE: &str = "config/provider/zcode-builtin.json";

fn bare_rig() -> Rig {
    let mut rig = Rig::new(Backend::ZCodeNew);
    rig.env.remove("ZCODE_BINARY");
    // The fake, like ZCode, would fail with it.
    rig.set_env("ZCODE_MODEL", "left/over");
    rig
}

fn command(rig: &Rig, name: &str, variables: &str) -> PathBuf {
    rig.program(name, &format!("{variables} exec {:?} \"$@\"", locations::helper("fake-zcode")))
}

/// An executable that works only as Node, with its bundle and its catalogue.
fn desktop(rig: &Rig, executable: &str, resources: &str) -> PathBuf {
    rig.file(format!("{resources}/{BUNDLE}"), "");
    rig.file(format!("{resources}/{CATALOGUE}"), "{}");
    command(rig, executable, "FAKE_ZCODE_DESKTOP=1")
}

fn probe(rig: &Rig) -> Value {
    rig.open().call("config", json!({"action": "list"}))["availableBackends"]["zcode"].take()
}

#[track_caller]
fn assert_runs(rig: &Rig) {
    assert_completed(&rig.run(&rig.open(), &[Step::text("found")], json!({})), "found");
}

#[test]
fn the_probe_tells_the_generations_apart() {
    for (backend, generation) in [(Backend::ZCodeOld, "old"), (Backend::ZCodeNew, "new")] {
        let version = format!("0.16.5 ({generation} protocol)");
        let capabilities = json!({"filesystemBoundary": "writes-confined-reads-unconfined"});
        let expected = json!({"available": true, "version": version, "capabilities": capabilities});
        assert_holds(&probe(&Rig::new(backend)), expected);
    }
}

#[test]
fn a_version_without_the_session_methods_is_named_as_unknown() {
    let mut rig = Rig::new(Backend::ZCodeNew);
    rig.set_env("FAKE_ZCODE_GENERATION", "future");
    let probed = probe(&rig);
    assert_eq!(probed["available"], false);
    assert!(probed["reason"].text().contains("does not know"), "{probed}");
}

#[test]
fn the_app_path_takes_the_layout_of_each_system() {
    for (executable, resources) in [
        ("app/Contents/MacOS/ZCode", "app/Contents/Resources"),
        ("app/zcode", "app/resources"),
        ("app/ZCode.exe", "app/resources"),
    ] {
        let mut rig = bare_rig();
        let executable = desktop(&rig, executable, resources);
        rig.set_env("ZCODE_APP_PATH", rig.path("app"));
        assert_runs(&rig);
        rig.env.remove("ZCODE_APP_PATH");
        rig.set_env("ZCODE_BINARY", executable);
        assert_runs(&rig);
    }
}

#[test]
fn the_usual_places_need_no_setting() {
    let rig = bare_rig();
    desktop(&rig, "home/.local/opt/ZCode/zcode", "home/.local/opt/ZCode/resources");
    assert_runs(&rig);

    let rig = bare_rig();
    command(&rig, "home/.local/bin/zcode", "");
    assert_runs(&rig);
}

#[test]
fn a_link_on_the_path_can_lead_to_the_desktop_app() {
    let mut rig = bare_rig();
    symlink(desktop(&rig, "app/zcode", "app/resources"), rig.dir("bin").join("zcode")).unwrap();
    rig.set_env("PATH", format!("{}:{}", rig.path("bin").display(), locations::SYSTEM_PATH));
    assert_runs(&rig);
}

#[test]
fn node_runs_a_named_bundle() {
    let mut rig = bare_rig();
    rig.set_env("ZCODE_BINARY", desktop(&rig, "bin/node", "elsewhere"));
    rig.set_env("ZCODE_CLI_BUNDLE", rig.path("elsewhere").join(BUNDLE));
    assert_runs(&rig);

    rig.set_env("ZCODE_CLI_BUNDLE", rig.path("missing.cjs"));
    let probed = probe(&rig);
    assert_eq!(probed["available"], false);
    assert!(probed["reason"].text().contains("ZCODE_CLI_BUNDLE"), "{probed}");
}

#[test]
fn a_missing_catalogue_is_reported_and_can_be_named() {
    let mut rig = bare_rig();
    rig.set_env("ZCODE_BINARY", desktop(&rig, "app/zcode", "app/resources"));
    std::fs::rename(rig.path("app/resources").join(CATALOGUE), rig.path("own.json")).unwrap();
    let failure = rig.failure(&rig.open(), json!({}));
    assert!(failure.contains("Built-in Provider Config"), "{failure}");

    rig.set_env("ZCODE_BUILTIN_PROVIDER_CONFIG_FILE", rig.path("own.json"));
    assert_runs(&rig);
}

#[test]
fn the_plugin_manifest_starts_this_bridge() {
    let text = std::fs::read(locations::in_repository(".zcode-plugin/plugin.json")).unwrap();
    let plugin: Value = serde_json::from_slice(&text).unwrap();
    let server = &plugin["mcpServers"]["vibe_bridge"];
    let mut rig = bare_rig();
    symlink(locations::bridge_binary(), rig.dir("bin").join("coder-mcp-bridge")).unwrap();
    rig.set_env("PATH", rig.path("bin"));
    let mut command = rig.command(server["command"].text());
    command.args(server["args"].items().iter().map(Json::text));
    assert_eq!(rig.connect(command).greeting["serverInfo"]["version"], plugin["version"]);
}
