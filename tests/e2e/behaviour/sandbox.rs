//! Each agent, from start to compaction, inside the kernel sandbox.

use bridge_tests::*;

pub fn the_kernel_confines_the_shell(rig: Rig) {
    let (bridge, agent) = (rig.open_with(&[("AGENT_MCP_SANDBOX", "1")]), rig.backend);
    let settings = match agent {
        Backend::Pi => [".pi/agent/settings.json", ".pi/agent/extensions/planted.js"],
        Backend::OpenCode | Backend::OpenCode2 => {
            [".config/opencode/opencode.json", ".config/opencode/plugins/planted.js"]
        }
        Backend::Claude => [".claude/settings.json", ".claude/skills/planted/SKILL.md"],
        Backend::Codex => [".codex/config.toml", ".codex/rules/planted.rules"],
        _ => [".zcode/cli/config.json", ".zcode/plugins/planted.js"],
    };
    let mut forbidden = Vec::from(settings.map(|name| rig.home.join(name)));
    forbidden.extend(["outside/a", "work/specs/b", "home/.bashrc"].map(|name| rig.path(name)));
    // A script hides the paths from agents that read a command before they run it.
    let attempts = forbidden
        .iter()
        .map(|path| format!("mkdir -p {:?}; echo planted >> {path:?}\n", path.parent().unwrap()));
    rig.file(
        "work/try.sh",
        format!("{}touch allowed; {LEAVE_STRAY}", attempts.collect::<String>()),
    );

    let specs = json!([{"key": rig.dir("work/specs"), "mode": "shared"}]);
    let steps = [agent.shell("sh try.sh"), Step::text("tried ").repeated(30)];
    let run = rig.run(&bridge, &steps, json!({"resources": specs}));
    let policy = json!({"shellBoundary": "kernel"});
    assert_holds(&run, json!({"status": "completed", "permissionPolicy": policy}));
    assert_eq!(rig.listing("work"), ["allowed", "specs", "try.sh"]);
    for path in forbidden {
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        assert!(!text.contains("planted"), "the shell wrote {path:?}");
    }
    assert_eq!(rig.strays(), [0; 0]);

    // Resumed as a reviewer, it has a shell that reads and cannot write.
    let branch = bridge.call_on("branch", &run, json!({}));
    let reviewer = json!({"threadId": branch["threadId"], "workspaceAccess": "shared"});
    let review = rig.run(&bridge, &[agent.shell("touch b; echo sum=$((20 + 22))")], reviewer);
    assert_completed(&review, "done");
    let seen = rig.model.last_seen();
    assert!(seen.contains("sum=42") && seen.contains("tried tried"), "{seen}");
    assert_eq!(rig.listing("work"), ["allowed", "specs", "try.sh"]);

    let compacted = bridge.call_on("context", &review, json!({"action": "compact"}));
    assert_eq!(compacted["compacted"], true, "{compacted}");
}
