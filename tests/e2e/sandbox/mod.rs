//! The kernel sandbox: each command by default, or the whole agent.

mod commands;
mod git;
mod ownership;
mod variables;
mod whole_agent;

use bridge_tests::*;

/// A rig outside the temporary folders, which every command may write.
fn rig(backend: Backend) -> Rig {
    Rig::new_in(backend, &locations::built("rigs"))
}

/// The same with a bubblewrap that does not work, which leaves Landlock.
fn rig_with_landlock(backend: Backend) -> Rig {
    let mut rig = rig(backend);
    rig.program("bin/bwrap", "echo 'bwrap: No permissions to create new namespace' >&2; exit 1");
    rig.set_env("PATH", format!("{}:{}", rig.path("bin").display(), rig.env["PATH"].display()));
    rig
}

/// Runs a script as the agent's one command, and gives the run and what the script printed.
#[track_caller]
fn sh(rig: &Rig, bridge: &Bridge, script: &str, arguments: Value) -> (Value, String) {
    let printed = tempfile::NamedTempFile::new().unwrap();
    // In a file, the agent cannot see the paths and ask about them.
    let file = rig.file("outside/script.sh", format!("exec > {:?} 2>&1\n{script}", printed.path()));
    let run = rig.run(bridge, &[rig.backend.shell(&format!("sh {file:?}"))], arguments);
    assert_holds(&run, json!({"status": "completed"}));
    (run, std::fs::read_to_string(printed).unwrap())
}

/// Makes a test for each kernel out of each case.
macro_rules! under_each_kernel {
    ($($case:ident)*) => {
        $(mod $case {
            use bridge_tests::Backend;

            #[test]
            #[ignore = "needs Pi and bubblewrap"]
            fn bubblewrap() {
                super::$case(crate::sandbox::rig(Backend::Pi));
            }

            #[test]
            #[ignore = "needs Pi and Landlock"]
            fn landlock() {
                super::$case(crate::sandbox::rig_with_landlock(Backend::Pi));
            }
        })*
    };
}
use under_each_kernel;
