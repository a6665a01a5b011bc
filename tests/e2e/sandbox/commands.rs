//! What the commands of a run that names no option can write.

use bridge_tests::*;

use super::{rig, rig_with_landlock, sh, under_each_kernel};

under_each_kernel!(
    a_command_writes_in_its_roots_and_where_ordinary_work_does
    a_command_behaves_as_in_a_plain_shell
);

fn writable(rig: &Rig, bridge: &Bridge, names: &[&str], arguments: Value) -> (Value, Vec<String>) {
    let attempt =
        |name: &&str| format!("(: >> {:?}) 2> /dev/null && echo {name}\n", rig.path(name));
    let (run, printed) = sh(rig, bridge, &String::from_iter(names.iter().map(attempt)), arguments);
    (run, printed.lines().map(Into::into).collect())
}

fn a_command_writes_in_its_roots_and_where_ordinary_work_does(rig: Rig) {
    rig.config("config.toml", "[sandbox]\nwritable = ['~/mine']");
    let resources =
        json!([{"key": rig.path("extra")}, {"key": rig.dir("specs"), "mode": "shared"}]);
    let allowed = ["work/a", "extra/a", "home/mine/a", "home/.npm/a", "home/.cargo/registry/a"];
    let own = format!("{}/a", Rig::CONFIG_DIR);
    let denied = ["specs/a", "outside/a", "home/.profile", "home/.cargo/config.toml", &own];
    let (bridge, names) = (rig.open(), [allowed, denied].concat());
    let (run, written) = writable(&rig, &bridge, &names, json!({"resources": resources}));
    assert_eq!(written, allowed);
    let policy = &run["permissionPolicy"];
    assert_eq!(
        (&policy["shellBoundary"], &policy["unprotected"]),
        (&json!("kernel"), &Value::Null)
    );
    assert!(policy["writable"].as_array().unwrap().contains(&json!(rig.path("home/mine"))));
    assert!(rig.model.last_seen().contains("[sandbox] writable"), "the agent was not told");

    let (run, written) = writable(&rig, &bridge, &["outside/a"], json!({"sandbox": false}));
    assert_eq!(written, ["outside/a"]);
    assert_eq!(run["permissionPolicy"]["shellBoundary"], "advisory");
}

fn a_command_behaves_as_in_a_plain_shell(rig: Rig) {
    let steps = [
        "mkdir a b && : > a/f && mv a/f b && : > /dev/null && (sleep 0.3; echo late > b/g; exec sleep 600) > /dev/null 2>&1 &",
        "until [ -s b/g ]; do sleep 0.1; done; echo out=$(cat b/g) >&2; exit 7",
        "pgrep -f 'no such program'",
        "kill -SEGV $$",
    ];
    let run = rig.run(&rig.open(), &steps.map(|step| rig.backend.shell(step)), json!({}));
    assert_completed(&run, "done");
    let seen = rig.model.last_seen();
    for expected in
        ["out=late", "exited with code 7", r#"exited with code 1""#, "exited with code 139"]
    {
        assert!(seen.contains(expected), "no {expected:?} in {seen}");
    }
    assert_eq!(rig.processes_running(|line| line.starts_with("sleep")), [0; 0]);
}

#[test]
#[ignore = "needs Pi and bubblewrap"]
fn a_shared_root_and_the_bridges_files_stay_read_only_inside_a_root() {
    let rig = rig(Backend::Pi);
    let specs = json!([{"key": rig.dir("home/specs"), "mode": "shared"}]);
    let own = [Rig::CONFIG_DIR, Rig::STATE_DIR].map(|folder| format!("{folder}/a"));
    let names = ["home/a", "home/specs/a", &own[0], &own[1], Rig::LEASE_DB];
    let arguments = json!({"cwd": rig.home, "resources": specs});
    assert_eq!(writable(&rig, &rig.open(), &names, arguments).1, ["home/a"]);
}

#[test]
#[ignore = "needs Pi"]
fn the_bridges_folders_and_sessions_are_private_however_they_were_made() {
    use std::os::unix::fs::PermissionsExt;

    let rig = rig(Backend::Pi);
    rig.commit_workspace();
    let state = rig.path(Rig::STATE_DIR);
    std::fs::set_permissions(&state, PermissionsExt::from_mode(0o755)).unwrap();
    assert_completed(&rig.run(&rig.open(), &[], json!({"worktree": true})), "done");
    for folder in [state.join("worktrees"), state, rig.path("home/.pi/agent/bridge-sessions")] {
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o077, 0, "{folder:?}");
    }
}

#[test]
#[ignore = "needs Pi and Landlock"]
fn landlock_names_what_it_cannot_protect() {
    let rig = rig_with_landlock(Backend::Pi);
    let specs = rig.dir("work/specs");
    let run = rig.run(&rig.open(), &[], json!({"resources": [{"key": specs, "mode": "shared"}]}));
    assert_eq!(run["permissionPolicy"]["unprotected"], json!([specs]));
}

#[test]
#[ignore = "needs git, bubblewrap and Node"]
fn an_agent_that_takes_no_wrapper_is_kept_from_the_read_only_kinds() {
    let rig = rig(Backend::ZCodeNew);
    rig.dir("work/specs");
    rig.file("work/specs/kept", "");
    rig.commit_workspace();
    let own = format!("{}/a", Rig::STATE_DIR);
    let resources = json!([{"key": rig.dir("shared"), "mode": "shared"}]);
    let arguments = json!({"worktree": true, "resources": resources});
    let (run, written) =
        writable(&rig, &rig.open(), &["outside/a", "work/a", "shared/a", &own], arguments);
    assert_eq!(written, ["outside/a"]);
    assert_eq!(run["permissionPolicy"]["shellBoundary"], "advisory");
}
