//! What an agent and its commands get of the bridge's environment.

use bridge_tests::*;

use super::{rig, sh};

#[test]
#[ignore = "needs Pi and bubblewrap"]
fn a_command_gets_no_key_unless_it_is_passed() {
    let rig = rig(Backend::Pi);
    rig.config("config.toml", "pass_variables = ['NPM_*']");
    let names = ["CLAUDE_CODE_MESSAGING_TOKEN", "GIT_DIR", "NPM_TOKEN", "OTHER_API_KEY", "PLAIN"];
    let bridge = rig.open_with(&names.map(|name| (name, "made-up")));
    let seen = |arguments| {
        let step = rig.backend.shell("env | grep =made-up | cut -d= -f1 | sort | xargs > seen");
        rig.run(&bridge, &[step], arguments);
        rig.contents("work/seen")
    };
    assert_eq!(seen(json!({})), "NPM_TOKEN PLAIN\n");
    assert!(rig.model.last_seen().contains("OTHER_API_KEY"), "the agent was not told");
    assert_eq!(seen(json!({"sandbox": true})), "NPM_TOKEN PLAIN\n");
    assert_eq!(seen(json!({"sandbox": false})), "NPM_TOKEN OTHER_API_KEY PLAIN\n");
}

#[test]
#[ignore = "needs Pi"]
fn nothing_waits_for_a_person() {
    let mut rig = rig(Backend::Pi);
    rig.file("work/a", "one");
    rig.commit_workspace();
    let waits = rig.program("bin/waits", "exec sleep 600");
    for name in ["EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GIT_ASKPASS"] {
        rig.set_env(name, &waits);
    }
    let script = "exec 2> /dev/null; echo two > a; git commit -a || echo no message; $EDITOR a || echo no editor
        echo url=https://example.invalid | git credential fill || echo no password";
    assert_eq!(sh(&rig, &rig.open(), script, json!({})).1, "no message\nno editor\nno password\n");
}
