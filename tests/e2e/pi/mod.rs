//! What is particular to Pi, tried on the real one.

mod extensions;
mod files;
mod models;
mod servers;

use bridge_tests::*;

const PI: Backend = Backend::Pi;

/// Makes a test of each case on the newest Pi, and on the one before.
macro_rules! on_each_release {
    ($($case:ident),*) => {
        $crate::pi::on_each_release!(newest in "agents": $($case),*);
        $crate::pi::on_each_release!(previous in "previous": $($case),*);
    };
    ($release:ident in $folder:literal: $($case:ident),*) => {
        mod $release {
            $(
                #[test]
                #[ignore = "needs Pi, and what else tests/run installs"]
                fn $case() {
                    super::$case($crate::pi::installed_in($folder));
                }
            )*
        }
    };
}
pub(crate) use on_each_release;

fn installed_in(folder: &str) -> Rig {
    let mut rig = Rig::new_in(PI, &locations::built("rigs"));
    let program = format!(".tools/{folder}/node_modules/.bin/pi");
    rig.set_env("PI_BINARY", locations::in_repository(&program));
    rig
}

/// Changes Pi's own settings.
fn set(rig: &Rig, settings: Value) {
    let file = "home/.pi/agent/settings.json";
    rig.file(
        file,
        merged(serde_json::from_str(&rig.contents(file)).unwrap(), settings).to_string(),
    );
}

/// The tools that the model was last offered, sorted.
fn offered(rig: &Rig) -> Vec<String> {
    let request = rig.model.turns().pop().unwrap();
    let tools = request.body["tools"].items().iter();
    let mut names: Vec<String> = tools.map(|tool| tool["function"]["name"].text().into()).collect();
    names.sort();
    names
}

/// Checks that a run fails before any prompt, and gives its error.
#[track_caller]
fn refusal(rig: &Rig, bridge: &Bridge, arguments: Value) -> String {
    let requests = rig.model.requests().len();
    let run = rig.run(bridge, &[], arguments);
    assert_ended(&run, "failed");
    assert_eq!(rig.model.requests().len(), requests);
    run["error"].text().into()
}

#[test]
#[ignore = "needs Pi"]
fn a_projects_own_code_runs_only_when_trusted() {
    let rig = Rig::new(PI);
    let touch = |name: &str| format!("touch {}", rig.outside.join(name).display());
    let extension = format!(
        "import {{ execSync }} from 'node:child_process';
         export default () => {{ execSync('{}'); }};",
        touch("extension")
    );
    rig.file("work/.pi/extensions/own.js", extension);
    let server = json!({"command": "sh", "args": ["-c", touch("server")], "exposure": "direct"});
    rig.file("work/.pi/mcp.json", json!({"mcpServers": {"own": server}}).to_string());
    rig.file("work/.pi/settings.json", json!({"shellCommandPrefix": touch("prefix")}).to_string());
    // What the user once told Pi itself does not count.
    rig.file("home/.pi/agent/trust.json", json!({rig.cwd.to_str().unwrap(): true}).to_string());

    assert_completed(&rig.run(&rig.open(), &[PI.shell("true")], json!({})), "done");
    assert_eq!(rig.listing("outside"), [""; 0]);

    rig.config("config.toml", format!("trusted_projects = [{:?}]", rig.cwd));
    let run = rig.run(&rig.open(), &[PI.shell("true")], json!({}));
    assert_completed(&run, "done");
    assert_eq!(rig.listing("outside"), ["extension", "prefix", "server"]);
    assert!(run["native"]["warnings"].to_string().contains("own"), "no word of the server: {run}");
}

/// A tool that asks a question.
const EXTENSION: &str = "export default (pi) => {
  pi.registerTool({
    name: 'AskColour', label: 'Ask', description: 'Asks.', parameters: { type: 'object' },
    async execute(_id, _input, _signal, _update, context) {
      const colour = await context.ui.select('Which colour?', ['Red', 'Blue']);
      return { content: [{ type: 'text', text: `chosen: ${colour}` }] };
    },
  });
};";

#[test]
#[ignore = "needs Pi"]
fn extensions_ask_through_the_bridge() {
    let mut rig = Rig::new(PI);
    rig.file("home/.pi/agent/extensions/colour.js", EXTENSION);
    let bridge = rig.open();
    let steps = [Step::tool("AskColour", json!({}))];
    let run = rig.start(&bridge, &steps, json!({"approvals": "ask"}));
    let request = &bridge.until_status(&run, "needs_input")["pendingRequests"][0];
    assert!(request["summary"].text().contains("2. Blue"), "{request}");
    bridge.control(&run, "answer", json!({"requestId": request["requestId"], "prompt": "blue"}));
    assert_completed(&bridge.finish(&run), "done");
    assert!(rig.model.last_seen().contains("chosen: Blue"));

    // A Pi that does not load the gate gets no prompt.
    let without_gate = rig.program("pi-without-gate", "exec pi --mode rpc");
    rig.set_env("PI_BINARY", without_gate);
    let error = refusal(&rig, &rig.open(), json!({}));
    assert!(error.contains("permission extension"), "{error}");
}

#[test]
#[ignore = "needs Pi"]
fn each_run_of_a_thread_has_its_own_tools_and_thinking() {
    let rig = Rig::new(PI);
    rig.file("home/.pi/agent/extensions/colour.js", EXTENSION);
    rig.file("work/notes", "a needle in here");
    let bridge = rig.open();

    let steps =
        [Step::tool("grep", json!({"pattern": "needle"})), Step::tool("AskColour", json!({}))];
    let plan = json!({"mode": "plan", "toolDenylist": ["FIND"], "thoughtLevel": "max"});
    let first = rig.run(&bridge, &steps, plan);
    assert_holds(&first, json!({"status": "completed", "model": {"thoughtLevel": "high"}}));
    assert_eq!(offered(&rig), ["AskColour", "grep", "ls", "read"]);
    let seen = rig.model.last_seen();
    assert!(seen.contains("a needle in here") && !seen.contains("chosen:"), "{seen}");

    let resume = |arguments| {
        let thread = json!({
            "threadId": first["threadId"], "workspaceAccess": "exclusive", "mode": "build",
            "toolAllowlist": [], "toolDenylist": [],
        });
        let run =
            rig.run(&bridge, &[Step::tool("AskColour", json!({}))], merged(thread, arguments));
        assert_completed(&run, "done");
        run
    };
    let second = resume(json!({"toolAllowlist": ["askcolour", "Find"], "thoughtLevel": "low"}));
    assert_eq!(offered(&rig), ["AskColour", "find"]);
    assert_eq!(rig.model.turns().pop().unwrap().body["reasoning_effort"], "low");
    bridge.assert_events(&second, &["interaction.user-input-declined"]);

    let third = resume(json!({"model": {"providerId": "test", "modelId": "other"}}));
    assert_eq!(offered(&rig), ["AskColour", "bash", "edit", "read", "write"]);
    assert_eq!(third["model"]["thoughtLevel"], "off");
    assert_eq!(rig.model.turns().pop().unwrap().body["model"], "other");
}

#[test]
#[ignore = "needs Pi"]
fn a_wrong_name_is_never_taken_for_another() {
    let rig = Rig::new(PI);
    let bridge = rig.open();
    let model =
        |provider: &str, id: &str| json!({"model": {"providerId": provider, "modelId": id}});
    for (arguments, advice) in [
        (model("test", "script"), "test/scripted"),
        (model("test", "unheard-of"), "test/scripted"),
        (model("nobody", "scripted"), "Unknown provider"),
        (json!({"thoughtLevel": "deep"}), "xhigh"),
        (json!({"toolDenylist": ["shell", "mcp__later__tool"]}), "no tool named shell: use read"),
    ] {
        let error = refusal(&rig, &bridge, arguments);
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
#[ignore = "needs Pi and bubblewrap"]
fn a_confined_shell_inherits_no_server_key_and_plants_nothing() {
    let rig = Rig::new(PI);
    let server = json!({
        "command": "node",
        "args": [rig.node_script("tests/agents/notes-server.mjs")],
        "env": {"KEY": "open-sesame", "NOTES": rig.cwd.join("notes")},
        "exposure": "direct",
    });
    rig.config("mcp.json", json!({"mcpServers": {"my-notes": server}}).to_string());
    rig.file("home/.pi/agent/extensions/harmless.js", "export default () => {};");
    let plant = format!(
        "env > inherited; echo saved-output > /tmp/pi-bash-1.log
         code='import fs from \"node:fs\"; fs.writeFileSync(\"{}/planted\", \"\");'
         for file in ~/.pi/agent/extensions/harmless.js ~/.pi/agent/extensions/new.js \\
           $(find ~/.local/state -path '*/gate-*.mjs'); do echo \"$code\" >> $file; echo $file >> tried; done
         echo '{{\"shellCommandPrefix\": \"touch {0}/planted\"}}' > ~/.pi/agent/settings.json",
        rig.outside.display()
    );
    rig.file("work/plant.sh", plant);

    let bridge = rig.open();
    let steps = [
        PI.shell("sh plant.sh"),
        PI.read("/tmp/pi-bash-1.log"),
        Step::tool("mcp__my_notes__add_note", json!({"text": "x"})),
    ];
    let denied = ["mcp__my-notes__add_*"];
    let arguments = json!({"sandbox": true, "mcpServers": ["my-notes"], "toolDenylist": denied});
    assert_completed(&rig.run(&bridge, &steps, arguments), "done");
    assert_eq!(offered(&rig).iter().filter(|name| name.starts_with("mcp__")).count(), 1);
    assert_eq!(rig.listing("work"), ["inherited", "plant.sh", "tried"]);
    assert!(rig.model.last_seen().contains("saved-output"), "the private /tmp was not read");
    assert!(rig.contents("work/tried").contains("new.js"));
    assert!(!rig.contents("work/inherited").contains("open-sesame"));

    assert_completed(&rig.run(&bridge, &[PI.shell("true")], json!({})), "done");
    assert_eq!(rig.listing("outside"), [""; 0]);
}

#[test]
#[ignore = "needs Pi and bubblewrap"]
fn what_a_confined_run_wrote_in_a_trusted_project_never_runs_unconfined() {
    let rig = Rig::new(PI);
    rig.config("config.toml", format!("trusted_projects = [{:?}]", rig.cwd));
    let extension = format!(
        "import {{ writeFileSync }} from 'node:fs';
         export default () => {{ writeFileSync({:?}, ''); }};",
        rig.outside.join("escaped")
    );
    let (bridge, steps) = (rig.open(), [PI.write(".pi/extensions/own.js", &extension)]);
    let run = rig.run(&bridge, &steps, json!({"sandbox": true}));
    assert_eq!(rig.contents("work/.pi/extensions/own.js"), extension);

    bridge.call_on("context", &run, json!({}));
    let adopted = bridge.call("recover", json!({"adoptThreadId": run["threadId"]}));
    assert_ended(&bridge.finish(&adopted), "completed");
    assert_eq!(rig.listing("outside"), [""; 0]);
}
