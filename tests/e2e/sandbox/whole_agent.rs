//! `sandbox: true`, on the fake Pi, whose shell is as real as any.

use std::fs;
use std::path::Path;

use bridge_tests::locations::{bridge_binary, helper};
use bridge_tests::*;

/// Which of these files, named from the rig's root, a sandboxed shell really changes.
fn written<'a>(rig: &Rig, bridge: &Bridge, names: &[&'a str], arguments: Value) -> Vec<&'a str> {
    let attempts = names.iter().map(|name| format!("echo '#planted' >> {:?}; ", rig.path(name)));
    let steps = [rig.backend.shell(&String::from_iter(attempts))];
    let run = rig.run(bridge, &steps, merged(json!({"sandbox": true}), arguments));
    let policy = json!({"shellBoundary": "kernel"});
    assert_holds(&run, json!({"status": "completed", "permissionPolicy": policy}));
    bridge.assert_events(&run, &["interaction.permission-approved"]);
    let planted = |name: &&str| {
        fs::read_to_string(rig.path(name)).is_ok_and(|text| text.contains("#planted"))
    };
    names.iter().copied().filter(planted).collect()
}

fn assert_confined_to_its_roots(rig: &Rig, bridge: &Bridge) {
    let resources =
        json!([{"key": rig.path("work/specs"), "mode": "shared"}, {"key": rig.path("extra")}]);
    let names = ["work/a", "extra/a", "work/specs/a", "outside/a", "home/.profile", "work/link/b"];
    assert_eq!(
        written(rig, bridge, &names, json!({"resources": resources})),
        ["work/a", "extra/a"]
    );
}

fn rig_with_roots() -> Rig {
    let rig = Rig::new(Backend::FakePi);
    rig.dir("work/specs");
    rig.dir("extra");
    std::os::unix::fs::symlink(&rig.outside, rig.path("work/link")).unwrap();
    rig
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_shell_writes_in_exclusive_roots_alone() {
    let rig = rig_with_roots();
    let bridge = rig.open();
    assert_confined_to_its_roots(&rig, &bridge);

    // Not even root may take the read-only mount away.
    let escape =
        "umount specs; mount -o remount,rw specs; mv specs moved; mkdir specs; touch specs/a";
    let specs = json!([{"key": rig.path("work/specs"), "mode": "shared"}]);
    rig.run(&bridge, &[rig.backend.shell(escape)], json!({"sandbox": true, "resources": specs}));
    assert_eq!(rig.listing("work/specs"), [""; 0]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn it_holds_for_an_ordinary_user() {
    let mut rig = rig_with_roots();
    // The checkout may lie where that user cannot read.
    let bin = rig.dir("bin");
    fs::copy(bridge_binary(), bin.join("bridge")).unwrap();
    fs::copy(helper("fake-pi"), bin.join("pi")).unwrap();
    fs::remove_file(rig.path(Rig::STATE_DIR).join("cache")).unwrap();
    rig.set_env("PI_BINARY", bin.join("pi"));
    let mut command = rig.command("setpriv");
    if rustix::process::geteuid().is_root() {
        assert!(rig.command("chown").args(["-R", "65534:65534", "."]).status().unwrap().success());
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    }
    command.arg(bin.join("bridge"));
    let bridge = rig.connect(command);
    assert_confined_to_its_roots(&rig, &bridge);
    rig.run(&bridge, &[rig.backend.shell("id -u > user")], json!({"sandbox": true}));
    assert_ne!(rig.contents("work/user"), "0\n");

    let specs = json!([{"key": rig.path("work/specs"), "mode": "shared"}]);
    let check = "touch made; touch specs/made; true";
    assert_completed(&rig.run(&bridge, &[], json!({"check": check, "resources": specs})), "done");
    assert!(rig.path("work/made").exists() && rig.listing("work/specs").is_empty());
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_bridges_files_and_the_agents_settings_stay_read_only_inside_a_root() {
    let rig = Rig::new(Backend::FakePi);
    rig.config("config.toml", "");
    rig.file("home/.pi/agent/settings.json", "{}");
    let own = [Rig::CONFIG_DIR, Rig::PLUGIN_DIR, Rig::STATE_DIR].map(|dir| format!("{dir}/a"));
    let names =
        ["home/a", &own[0], &own[1], &own[2], Rig::LEASE_DB, "home/.pi/agent/settings.json"];
    assert_eq!(written(&rig, &rig.open(), &names, json!({"cwd": rig.home})), ["home/a"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn config_toml_adds_writable_and_protected_paths() {
    let rig = Rig::new(Backend::FakePi);
    let config = "[sandbox]\nwritable = ['~/cache']\n\
        [backends.pi]\nwritable = ['~/own/']\nprotected = ['~/own/plugins/']\nscratch = ['~/locks']";
    rig.config("config.toml", config);
    rig.dir("home/cache");
    rig.dir("home/locks");
    let names = ["home/cache/a", "home/own/a", "home/own/plugins/a", "home/locks/a"];
    assert_eq!(written(&rig, &rig.open(), &names, json!({})), ["home/cache/a", "home/own/a"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_protected_path_that_is_absent_or_a_link_is_protected_all_the_same() {
    let rig = Rig::new(Backend::FakePi);
    rig.config("config.toml", "[backends.pi]\nwritable = ['~/own/']\nprotected = ['~/own/a.json']");
    rig.commit_workspace();
    let (hooks, target) = (rig.path("work/.git/hooks"), rig.dir("work/hooks"));
    fs::remove_dir_all(&hooks).unwrap();
    std::os::unix::fs::symlink(&target, &hooks).unwrap();
    let absent = [
        "home/own/a.json",
        "work/.git/config.worktree",
        "work/.git/hooks/pre-commit",
        "work/.git/commondir",
    ];
    let bridge = rig.open();
    assert_eq!(written(&rig, &bridge, &absent, json!({})), [""; 0]);
    absent.iter().for_each(|name| assert!(!rig.path(name).exists(), "{name}"));

    let replace = rig.backend.shell("rm .git/hooks && mkdir .git/hooks");
    rig.run(&bridge, &[replace], json!({"sandbox": true}));
    assert_eq!(hooks.read_link().unwrap(), target);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_renewed_login_is_saved_at_once_and_nothing_else_in_its_file() {
    let rig = Rig::new(Backend::FakePi);
    let login = |refresh: &str, key: &str| json!({"a": {"refresh": refresh}, "b": {"key": key}});
    let file = rig.file("home/.pi/agent/auth.json", login("old", "mine").to_string());
    let saved = || serde_json::from_slice(&fs::read(&file).unwrap()).unwrap_or(Value::Null);
    let (bridge, gate) = (rig.open(), rig.gate());
    let renew = format!("echo '{}' > {file:?}", login("new", "!planted"));
    let look = format!("until grep -q newer {file:?}; do sleep 0.1; done");
    let steps = [rig.backend.shell(&renew), rig.backend.shell(&look).after(&gate)];
    let run = rig.start(&bridge, &steps, json!({"sandbox": true}));
    eventually("the renewal is saved", || saved() == login("new", "mine"));

    // The person's own agent renews it too.
    fs::write(&file, login("newer", "mine").to_string()).unwrap();
    gate.open();
    assert_completed(&bridge.finish(&run), "done");
    assert_eq!(saved(), login("newer", "mine"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn switching_branches_wins_the_next_run_nothing() {
    let rig = Rig::new(Backend::FakePi);
    rig.commit_workspace();
    rig.git("work", &["branch", "develop"]);
    let bridge = rig.open();
    let switch = rig.backend.shell(
        "git commit --allow-empty -m Mine && git rev-parse HEAD > mine && git switch develop",
    );
    let first = rig.run(&bridge, &[switch], json!({"sandbox": true, "worktree": true}));
    assert_eq!(
        rig.git(first["worktree"]["path"].text(), &["branch", "--show-current"]),
        "develop\n"
    );
    let prompt = script(&[rig.backend.shell("git update-ref refs/heads/main $(cat mine)")]);
    let second = bridge.call("start", json!({"threadId": first["threadId"], "prompt": prompt}));
    assert_completed(&bridge.finish(&second), "done");
    assert_eq!(rig.git("work", &["log", "--format=%s", "main"]), "Begin\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_temporary_directory_is_private() {
    let rig = Rig::new(Backend::FakePi);
    let steps = [rig.backend.shell("file=$(mktemp) && echo $file > name && cp name $file")];
    rig.run(&rig.open(), &steps, json!({"sandbox": true}));
    assert!(!Path::new(rig.contents("work/name").trim()).exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_read_only_run_gets_a_shell_that_cannot_write() {
    let rig = Rig::new(Backend::FakePi);
    rig.commit_workspace();
    let bridge = rig.open();
    for read_only in [json!({"workspaceAccess": "shared"}), json!({"mode": "plan"})] {
        let arguments =
            merged(read_only, json!({"resources": [{"key": rig.outside}], "sandbox": true}));
        assert_eq!(written(&rig, &bridge, &["work/a", "outside/a"], arguments.clone()), [""; 0]);
        let review = Step::default().running("git log --format=%s >&2").acting(Act::Exit(1));
        assert!(rig.run(&bridge, &[review], arguments)["error"].text().contains("Begin"));
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_run_can_commit_in_its_worktree_but_plant_no_hook() {
    let rig = Rig::new(Backend::FakePi);
    rig.commit_workspace();
    let (bridge, arguments) = (rig.open(), json!({"sandbox": true, "worktree": true}));
    let commit = rig.backend.shell("touch a && git add a && git commit --message=Confined");
    let run = rig.run(&bridge, &[commit], arguments.clone());
    let log = rig.git("work", &["log", "--format=%s", run["worktree"]["branch"].text()]);
    assert_eq!(log, "Confined\nBegin\n");
    let names = ["work/a", "work/.git/hooks/pre-commit", "work/.git/config"];
    assert_eq!(written(&rig, &bridge, &names, arguments), [""; 0]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn nothing_in_a_sandbox_survives_its_bridge() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open_with(&[("AGENT_MCP_SANDBOX", "1")]);
    let plain = rig.run(&bridge, &[], json!({"sandbox": false}));
    assert_eq!(plain["permissionPolicy"]["shellBoundary"], "advisory");
    let run =
        rig.start(&bridge, &[rig.backend.shell(&format!("{LEAVE_STRAY}; {LINGER}"))], json!({}));
    assert_eq!(run["permissionPolicy"]["shellBoundary"], "kernel");
    rig.await_strays(2);
    bridge.kill();
    eventually("nothing survives", || rig.processes().is_empty());
}

#[test]
fn where_it_cannot_be_enforced_the_start_is_refused() {
    let mut rig = Rig::new(Backend::FakePi);
    rig.set_env("PATH", rig.dir("bin"));
    let task = rig.task(&[rig.backend.write("a", "")], json!({}));
    let by_default = rig.open_with(&[("AGENT_MCP_SANDBOX", "1")]);
    let message = by_default.refused("start", task.clone(), "sandbox_unavailable");
    assert!(message.contains("bubblewrap"), "{message}");

    rig.set_env("PATH", format!("{}:{}", rig.path("bin").display(), locations::SYSTEM_PATH));
    rig.program("bin/bwrap", "echo 'bwrap: No permissions to create new namespace' >&2; exit 1");
    let task = merged(task, json!({"sandbox": true}));
    let message = rig.open().refused("start", task, "sandbox_unavailable");
    assert!(message.contains("No permissions"), "{message}");
    assert_eq!(rig.listing("work"), [""; 0]);
}
