//! Real Codex on the scripted model.

use std::path::Path;

use serde_json::json;

use crate::locations::path_with_agents;
use crate::{Rig, Step};

pub fn install(rig: &mut Rig) {
    rig.set_env("PATH", path_with_agents());
    let settings = format!(
        "model = 'scripted'\nmodel_provider = 'test'\ncheck_for_update_on_startup = false\n\
         [analytics]\nenabled = false\n[features]\nplugins = false\napps = false\n\
         [model_providers.test]\nname = 'test'\nbase_url = {:?}\nwire_api = 'responses'\n\
         request_max_retries = 0\nstream_max_retries = 1\n",
        rig.model.url()
    );
    rig.file("home/.codex/config.toml", settings);
}

/// A login shell would reset `PATH`, and past the yield time a command is left running.
pub fn shell(command: &str) -> Step {
    Step::tool("exec_command", json!({"cmd": command, "login": false, "yield_time_ms": 30_000}))
}

/// Codex runs no command for this, but applies the patch itself. Every line gets a line feed.
pub fn write(path: &Path, content: &str) -> Step {
    let lines: String = content.lines().map(|line| format!("+{line}\n")).collect();
    let patch = format!("*** Begin Patch\n*** Add File: {}\n{lines}*** End Patch", path.display());
    shell(&format!("apply_patch <<'END'\n{patch}\nEND"))
}
