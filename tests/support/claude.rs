//! Real Claude Code on the scripted model.

use crate::Rig;
use crate::locations::path_with_agents;

/// What one step costs, in dollars, at the list prices of Claude Code's default model.
pub const STEP_COST: f64 = 0.000_448;

pub fn install(rig: &mut Rig) {
    rig.set_env("PATH", path_with_agents());
    rig.set_env("ANTHROPIC_BASE_URL", format!("http://{}", rig.model.address()));
    rig.set_env("ANTHROPIC_API_KEY", "a key that nothing checks");
    rig.set_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    rig.set_env("CLAUDE_CODE_MAX_RETRIES", "1");
    rig.set_env("CLAUDE_CODE_TMPDIR", rig.dir("claude-tmp"));
}
