//! Sets a rig up with the fake ZCode app-server.

use serde_json::json;

use crate::locations::{helper, path_with_agents};
use crate::{Backend, Rig};

pub fn install(rig: &mut Rig, generation: Backend) {
    rig.set_env("ZCODE_BINARY", helper("fake-zcode"));
    // For the MCP servers, which need Node.
    rig.set_env("PATH", path_with_agents());
    let (url, key) = (rig.model.url(), "key-of-the-rig");
    if generation == Backend::ZCodeOld {
        rig.set_env("FAKE_ZCODE_GENERATION", "old");
        let provider = json!({
            "name": "Test",
            "kind": "openai-compatible",
            "options": {"baseURL": url, "apiKey": key},
            "models": {"scripted": {}, "other": {}, "plain": {}},
        });
        let config = json!({"provider": {"test": provider}, "model": {"main": "test/scripted"}});
        rig.file("home/.zcode/cli/config.json", config.to_string());
        return;
    }
    let rule = json!({"providerId": "test", "providerName": "Test", "config": {
        "group": "standard-personal",
        "access": {"type": "api-key", "apiKey": key},
        "api": {"type": "openai-chat-completions", "baseUrl": url},
        "personalModelIds": ["scripted", "other", "plain"],
    }});
    let config = json!({"schemaVersion": 1, "config": {
        "providerConfigRules": {"providerRules": [rule]},
        "modelConfigRules": {"providerModelRules": [], "manualProviderModelRules": []},
        "defaultModelSelection": {"providerId": "test", "modelId": "scripted"},
    }});
    rig.file("home/.zcode/v2/provider_config.json", config.to_string());
}
