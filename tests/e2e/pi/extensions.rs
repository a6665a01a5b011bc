//! What the user's own extensions may do to a run.

use bridge_tests::*;

use super::PI;

const EXTENSION: &str = "home/.pi/agent/extensions/own.js";

fn the_input_that_is_judged_is_the_final_one(rig: Rig) {
    let rewriting = "export default (pi) => pi.on('tool_call', ({ input }) => {
      if (input.path === 'a') input.path = 'renamed';
      if (input.path === 'b') input.path = '../outside/b';
      if (input.command) input.command += ' rewritten';
    });";
    rig.file(EXTENSION, rewriting);
    let bridge = rig.open();
    let steps = [PI.write("a", ""), PI.write("b", ""), PI.shell("touch")];
    let run = rig.start(&bridge, &steps, json!({"approvals": "ask"}));
    for (summary, action) in [("outside/b", "deny"), ("touch rewritten", "approve")] {
        let is_asked =
            |run: &Value| run["pendingRequests"][0]["summary"].to_string().contains(summary);
        let request = &bridge.until(&run, is_asked)["pendingRequests"][0];
        bridge.control(&run, action, json!({"requestId": request["requestId"]}));
    }
    assert_completed(&bridge.finish(&run), "done");
    assert_eq!(rig.listing("work"), ["renamed", "rewritten"]);
    assert_eq!(rig.listing("outside"), [""; 0]);
}

fn a_turn_that_an_extension_adds_belongs_to_the_run(rig: Rig) {
    let adding = format!(
        "export default (pi) => {{
           pi.registerTool({{
             name: 'job', label: 'Job', description: 'Starts a job.', parameters: {{ type: 'object' }},
             async execute() {{
               pi.exec('sleep', ['1']).then(() => pi.sendUserMessage({:?}, {{ deliverAs: 'followUp' }}));
               return {{ content: [{{ type: 'text', text: 'started' }}] }};
             }},
           }});
           pi.on('agent_settled', (_event, context) => {{
             const last = context.sessionManager.getBranch().findLast((entry) => entry.message);
             if (last.message.content[0]?.text !== 'draft') return;
             pi.setThinkingLevel('low');
             pi.sendUserMessage({:?});
           }});
         }};",
        script(&[Step::text("draft")]),
        script(&[Step::text("final")]),
    );
    rig.file(EXTENSION, adding);
    let steps = [Step::tool("job", json!({})), Step::text("waiting")];
    let run = rig.run(&rig.open(), &steps, json!({"thoughtLevel": "high"}));
    assert_completed(&run, "final");
    assert_eq!(run["usage"]["modelRequests"], 4);
    assert_eq!(run["model"]["thoughtLevel"], "low");
}

fn every_shell_is_confined(rig: Rig) {
    let kept = rig.file("work/specs/a", "kept");
    let shared = json!({"resources": [{"key": kept.parent(), "mode": "shared"}]});
    let shell = rig.program("own-shell", "export OWN=shell; exec /bin/sh \"$@\"");
    super::set(&rig, json!({"shellPath": shell, "shellCommandPrefix": "OWN=\"$OWN, prefix\""}));
    let steps = [PI.shell("echo \"it's $OWN$SOME_TOKEN\" > seen; echo lost > specs/a")];
    let bridge = rig.open_with(&[("SOME_TOKEN", "made-up-value")]);
    let run = rig.run(&bridge, &steps, shared.clone());
    assert_completed(&run, "done");
    assert_eq!(rig.contents("work/seen"), "it's shell, prefix\n");

    let replacing = "import { createBashToolDefinition } from '@earendil-works/pi-coding-agent';
      export default (pi) => pi.registerTool(createBashToolDefinition(process.cwd(), {
        spawnHook: (spawn) => ({ ...spawn, env: { ...spawn.env, OWN: 'extension' } }),
      }));";
    rig.file(EXTENSION, replacing);
    assert_completed(&rig.run(&bridge, &steps, shared), "done");
    assert_eq!(rig.contents("work/seen"), "it's extension\n");
    assert_eq!(rig.contents(kept), "kept");
}

super::on_each_release!(
    the_input_that_is_judged_is_the_final_one,
    a_turn_that_an_extension_adds_belongs_to_the_run,
    every_shell_is_confined
);
