//! The backends that a rig can set up, and how their tools are called.

use std::path::Path;

use serde_json::{Value, json};

use crate::locations::{helper, in_repository, path_with_agents};
use crate::{Rig, Step, claude, codex, script, zcode};

pub const OPENCODE_2: &str = ".tools/opencode2/node_modules/.bin/opencode";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    /// The real agent, on the scripted model.
    Pi,
    /// The real agent at version 1, on the scripted model.
    OpenCode,
    /// The same at version 2.
    OpenCode2,
    /// The real Claude Code, on the scripted model.
    Claude,
    /// The real agent, on the scripted model.
    Codex,
    /// A fake app-server of the older protocol generation.
    ZCodeOld,
    /// A fake app-server of the current protocol generation.
    ZCodeNew,
    /// A light stand-in for Pi that reads the script itself, for faults and load.
    FakePi,
    /// The `echo` adapter, dropped into the plugin directory. It takes no script.
    Echo,
}

impl Backend {
    /// What the bridge calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pi | Self::FakePi => "pi",
            Self::OpenCode | Self::OpenCode2 => "opencode",
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::ZCodeOld | Self::ZCodeNew => "zcode",
            Self::Echo => "echo",
        }
    }

    pub fn is_zcode(self) -> bool {
        matches!(self, Self::ZCodeOld | Self::ZCodeNew)
    }

    pub fn is_opencode(self) -> bool {
        matches!(self, Self::OpenCode | Self::OpenCode2)
    }

    /// The `model` argument for one of the scripted model's two names: `scripted` or `other`.
    pub fn model(self, name: &str) -> Value {
        let provider = if self == Self::Claude { "anthropic" } else { "test" };
        json!({"providerId": provider, "modelId": name})
    }

    /// What a step costs on the default model, in dollars, if the backend knows prices.
    pub fn step_cost(self) -> Option<f64> {
        match self {
            Self::Claude => Some(claude::STEP_COST),
            Self::Codex | Self::ZCodeOld | Self::ZCodeNew | Self::Echo => None,
            _ => Some(0.0001),
        }
    }

    pub(crate) fn install(self, rig: &mut Rig) {
        match self {
            Self::Pi => install_pi(rig),
            Self::OpenCode => install_opencode(rig),
            Self::OpenCode2 => {
                install_opencode(rig);
                rig.set_env("OPENCODE_BINARY", in_repository(OPENCODE_2));
            }
            Self::Claude => claude::install(rig),
            Self::Codex => codex::install(rig),
            Self::ZCodeOld | Self::ZCodeNew => zcode::install(rig, self),
            Self::FakePi => rig.set_env("PI_BINARY", helper("fake-pi")),
            Self::Echo => rig.add_adapter(&in_repository("dist/echo.wasm")),
        }
    }

    pub fn write(self, path: impl AsRef<Path>, content: &str) -> Step {
        if self == Self::Codex {
            return codex::write(path.as_ref(), content);
        }
        let (name, key) = self.spelling("write", "Write");
        Step::tool(name, json!({key: path.as_ref(), "content": content}))
    }

    pub fn read(self, path: impl AsRef<Path>) -> Step {
        if self == Self::Codex {
            return codex::shell(&format!("cat {:?}", path.as_ref()));
        }
        let (name, key) = self.spelling("read", "Read");
        Step::tool(name, json!({key: path.as_ref()}))
    }

    pub fn shell(self, command: &str) -> Step {
        let (name, _) = self.spelling("bash", "Bash");
        match self {
            Self::OpenCode => Step::tool(name, json!({"command": command, "description": "run"})),
            Self::OpenCode2 => Step::tool("shell", json!({"command": command})),
            Self::Codex => codex::shell(command),
            _ => Step::tool(name, json!({"command": command})),
        }
    }

    /// What the bridge reports as the shell's name, in lower case.
    pub fn shell_tool(self) -> &'static str {
        if self == Self::OpenCode2 { "shell" } else { "bash" }
    }

    /// Has a subagent of that kind take these steps.
    pub fn delegate(self, kind: &str, steps: &[Step]) -> Step {
        let (name, key) = match self {
            Self::OpenCode2 => ("subagent", "agent"),
            Self::Claude => ("Agent", "subagent_type"),
            _ => ("task", "subagent_type"),
        };
        Step::tool(name, json!({"description": "errand", key: kind, "prompt": script(steps)}))
    }

    /// A tool's name, and the name of its path argument.
    fn spelling(self, lower: &'static str, capital: &'static str) -> (&'static str, &'static str) {
        match self {
            Self::OpenCode => (lower, "filePath"),
            Self::Claude | Self::ZCodeOld | Self::ZCodeNew => (capital, "file_path"),
            Self::Pi | Self::FakePi | Self::OpenCode2 | Self::Codex | Self::Echo => (lower, "path"),
        }
    }
}

// Both agents get the same prices, in dollars for a million tokens: a step costs $0.0001.

fn install_pi(rig: &mut Rig) {
    rig.set_env("PATH", path_with_agents());
    rig.set_env("PI_OFFLINE", "1");
    let cost = json!({"input": 1, "output": 2, "cacheRead": 0.5, "cacheWrite": 0});
    let provider = json!({
        "api": "openai-completions",
        "baseUrl": rig.model.url(),
        "apiKey": "unused",
        "models": [{"id": "scripted", "reasoning": true, "cost": cost}, {"id": "other", "cost": cost}],
    });
    rig.file("home/.pi/agent/models.json", json!({"providers": {"test": provider}}).to_string());
    let settings = json!({
        "defaultProvider": "test",
        "defaultModel": "scripted",
        "compaction": {"keepRecentTokens": 5},
        "retry": {"baseDelayMs": 20},
    });
    rig.file("home/.pi/agent/settings.json", settings.to_string());
}

fn install_opencode(rig: &mut Rig) {
    rig.set_env("PATH", path_with_agents());
    rig.set_env("OPENCODE_DISABLE_MODELS_FETCH", "1");
    let model = json!({
        "cost": {"input": 1, "output": 2, "cache_read": 0.5},
        "limit": {"context": 128_000, "output": 4096},
        "variants": {"high": {"reasoningEffort": "high"}},
    });
    let config = json!({
        "autoupdate": false,
        "enabled_providers": ["test"],
        "model": "test/scripted",
        "provider": {"test": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": rig.model.url()},
            "models": {"scripted": model, "other": model},
        }},
    });
    rig.file("home/.config/opencode/opencode.json", config.to_string());
    // OpenCode fetches its plugin package unless that seems to be installed.
    let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
    rig.file("home/.config/opencode/package-lock.json", lock.to_string());
    rig.dir("home/.config/opencode/node_modules");
}
