//! `--ensure-config`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bridge_tests::*;

const CLI: &str = "home/.zcode/cli/config.json";
const DESKTOP: &str = "home/.zcode/v2/config.json";
const PROVIDERS: &str = "home/.zcode/v2/provider_config.json";
const KEY: &str = "key-of-the-desktop";

/// A rig in which only the desktop app's old-format file has a provider.
fn unconfigured(backend: Backend) -> Rig {
    let rig = Rig::new(backend);
    fs::remove_dir_all(rig.path("home/.zcode")).unwrap();
    let provider = |name: &str, more: Value| {
        let options = json!({"baseURL": rig.model.url(), "apiKey": KEY});
        let entry = json!({"name": name, "kind": "openai-compatible", "options": options});
        merged(merged(entry, json!({"models": {"scripted": {}}})), more)
    };
    let providers = json!({
        "a": provider("Off", json!({"enabled": false})),
        "b": provider("Barred", json!({"systemDisabledReason": "expired"})),
        "builtin:c": provider("Keyless", json!({"options": {}})),
        "builtin:d": provider("My Provider!", json!({})),
    });
    rig.file(
        DESKTOP,
        format!("\u{feff}{:#}", json!({"provider": providers})).replace('\n', "\r\n"),
    );
    rig
}

/// What it printed, which never holds a key.
#[track_caller]
fn ensure_config(rig: &Rig, succeeds: bool) -> String {
    let output = rig.bridge_command().arg("--ensure-config").output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.success(), succeeds, "{printed}");
    let log = fs::read_to_string(rig.path("bridge.log")).unwrap_or_default();
    assert!(!printed.contains("key-of") && !log.contains("key-of"), "{printed}{log}");
    printed
}

fn parsed(rig: &Rig, name: &str) -> Value {
    serde_json::from_str(&rig.contents(name)).unwrap()
}

#[track_caller]
fn backup(rig: &Rig, printed: &str) -> String {
    let (_, path) = printed.split_once("earlier text is in ").expect(printed);
    rig.contents(path.trim_end().trim_end_matches('.'))
}

#[test]
fn it_makes_an_unconfigured_zcode_work_and_then_changes_nothing() {
    for (backend, file) in [(Backend::ZCodeOld, CLI), (Backend::ZCodeNew, PROVIDERS)] {
        let rig = unconfigured(backend);
        let failure = rig.failure(&rig.open(), json!({}));
        assert!(failure.contains("--ensure-config"), "{failure}");

        assert!(ensure_config(&rig, true).contains("my-provider/scripted"));
        assert_eq!(fs::metadata(rig.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
        // ZCode would rewrite a file that is not in its order, which it cannot in the sandbox.
        let written = rig.contents(file);
        assert_completed(&rig.run(&rig.open(), &[], json!({})), "done");
        assert!(ensure_config(&rig, true).contains("Nothing was changed"));
        assert_eq!(rig.contents(file), written);
    }
}

#[test]
fn the_old_file_keeps_all_that_it_had() {
    let rig = unconfigured(Backend::ZCodeOld);
    let own = json!({"enabled": false, "options": {"apiKey": "key-of-the-user"}});
    let before = json!({"provider": {"my-provider": own}, "model": {"lite": "x/y"}, "plugins": {}});
    rig.file(CLI, before.to_string());

    let printed = ensure_config(&rig, true);
    assert_eq!(backup(&rig, &printed), before.to_string());
    assert_holds(&parsed(&rig, CLI), before);
    assert_eq!(parsed(&rig, CLI)["model"]["main"], "my-provider-2/scripted");
}

#[test]
fn the_new_file_keeps_its_subscription_and_its_default() {
    let mut rig = unconfigured(Backend::ZCodeNew);
    rig.set_env("ZCODE_PERSONAL_PROVIDER_CONFIG_FILE", rig.path("own/providers.json"));
    let api = json!({"type": "openai-chat-completions"});
    let account =
        json!({"providerId": "account:zai", "config": {"api": api, "personalModelIds": ["glm"]}});
    let default = json!({"providerId": "account:zai", "modelId": "glm"});
    let config = json!({"providerConfigRules": {"providerRules": [account]}, "defaultModelSelection": default});
    let before = json!({"schemaVersion": 1, "config": config}).to_string();
    rig.file("own/providers.json", &before);
    let failure = rig.failure(&rig.open(), json!({}));
    assert!(failure.contains("subscription") && failure.contains("API key"), "{failure}");

    assert_eq!(backup(&rig, &ensure_config(&rig, true)), before);
    let rules = json!({"providerRules": [account, {"config": {"access": {"apiKey": KEY}}}]});
    let config = json!({"providerConfigRules": rules, "defaultModelSelection": default});
    assert_holds(&parsed(&rig, "own/providers.json"), json!({"config": config}));
    assert!(rig.failure(&rig.open(), json!({})).contains("one of my-provider/scripted"));
    let model = json!({"model": {"providerId": "my-provider", "modelId": "scripted"}});
    assert_completed(&rig.run(&rig.open(), &[], model), "done");
}

#[test]
fn it_works_before_zcode_is_installed() {
    let mut rig = unconfigured(Backend::ZCodeOld);
    rig.set_env("ZCODE_BINARY", rig.path("missing"));
    assert!(ensure_config(&rig, true).contains("ZCode was not found"));
    assert_eq!(parsed(&rig, CLI)["provider"]["my-provider"]["options"]["apiKey"], KEY);
}

#[test]
fn a_file_that_it_cannot_understand_is_left_alone() {
    let rig = unconfigured(Backend::ZCodeOld);
    for (text, problem) in [
        ("{\n\"apiKey\": key-of-the-user}", "line 2"),
        ("[]", "JSON object"),
        ("{\"model\": \"a/b\"}", "model.main"),
    ] {
        rig.file(CLI, text);
        let printed = ensure_config(&rig, false);
        assert!(printed.contains("cli/config.json") && printed.contains(problem), "{printed}");
        assert_eq!(rig.contents(CLI), text);
    }
    rig.file(CLI, "{}");
    rig.file(DESKTOP, "{}");
    assert!(ensure_config(&rig, false).contains("no usable provider"));
}
