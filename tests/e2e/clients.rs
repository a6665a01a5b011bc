//! Real MCP clients, registered with what `setup` prints, delegate to real Pi. All models are scripted.

use std::process::{Command, Stdio};

use bridge_tests::model::{LAST_RUN, Request};
use bridge_tests::*;

use crate::cli::{Finished, cli};

/// The delegate's answer.
const ANSWER: &str = "periwinkle 长春花";
/// Codex's name for the server's tools.
const NAMESPACE: &str = "mcp__vibe_bridge";

fn registration(rig: &Rig, client: &str) -> String {
    cli(rig, &["setup", client]).success()
}

fn output_of(mut command: Command) -> String {
    Finished::from(command.stdin(Stdio::null()).output().unwrap()).success()
}

/// The arguments of `agent-start`, for a task that leaves a file and then answers.
fn task(rig: &Rig) -> Value {
    let steps = [rig.backend.shell("printf %s \"$TEST_API_KEY\" > key.txt"), Step::text(ANSWER)];
    let mut task = rig.task(&steps, json!({"label": "delegated"}));
    // Escaped, so that only the delegate can show the answer to the client's model.
    task["prompt"] = task["prompt"].text().replace("长", "\\u957f").into();
    task
}

fn wait() -> Value {
    json!({"runId": LAST_RUN, "until": "done", "timeoutMs": PATIENCE.as_millis()})
}

fn rig_with_key() -> Rig {
    let mut rig = Rig::new(Backend::Pi);
    rig.set_env("TEST_API_KEY", "a key for the agent");
    rig.config("config.toml", "pass_variables = ['TEST_API_KEY']");
    rig
}

/// The client's model was shown the delegate's answer in its last request, and not before.
#[track_caller]
fn assert_delegated(rig: &Rig, requests: &[Request]) {
    let saw_it = |request: &Request| request.body.to_string().contains(ANSWER);
    let (first, last) = (&requests[0], requests.last().unwrap());
    assert!(!saw_it(first) && saw_it(last), "{}", last.body);
    assert_eq!(rig.contents("work/key.txt"), "a key for the agent");
    assert_eq!(cli(rig, &["show", "delegated", "--result"]).success(), ANSWER);
}

/// Gives the requests that Codex made.
fn codex(rig: &Rig, model: &str, steps: &[Step]) -> Vec<Request> {
    let settings = format!(
        "model = {model:?}\nmodel_provider = 'test'\ncheck_for_update_on_startup = false\n\
         [analytics]\nenabled = false\n[features]\nplugins = false\napps = false\n\
         [model_providers.test]\nname = 'test'\nbase_url = {:?}\nwire_api = 'responses'\n",
        rig.model.url()
    );
    rig.file("home/.codex/config.toml", settings + &registration(rig, "codex"));
    let mut codex = rig.command("codex");
    // What the notes of `setup` say to add for `codex exec`.
    let approval = "mcp_servers.vibe_bridge.default_tools_approval_mode='approve'";
    codex.args(["exec", "--skip-git-repo-check", "-c", approval, &script(steps)]);
    assert_eq!(output_of(codex).trim(), "done");
    rig.model.turns().into_iter().filter(|request| request.path.ends_with("/responses")).collect()
}

#[test]
#[ignore = "needs Codex and Pi"]
fn codex_delegates_with_plain_tools() {
    let rig = rig_with_key();
    let steps = [
        Step::tool(&format!("{NAMESPACE}.agent_start"), task(&rig)),
        Step::tool(&format!("{NAMESPACE}.agent_wait"), wait()),
    ];
    let requests = codex(&rig, "unknown-model", &steps);
    assert_delegated(&rig, &requests);
    let mut offered = requests[0].body["tools"].items().iter();
    let tools = &offered.find(|tool| tool["name"] == NAMESPACE).unwrap()["tools"];
    let start = tools.items().iter().find(|tool| tool["name"] == "agent_start").unwrap();
    assert_eq!(tools.items().len(), 9);
    assert_eq!(start["parameters"]["properties"]["prompt"]["type"], "string");
}

#[test]
#[ignore = "needs Codex and Pi"]
fn codex_delegates_in_code_mode_and_sees_typed_parameters() {
    let rig = rig_with_key();
    let code = format!(
        "// @exec: {{\"yield_time_ms\": {limit}}}
        text(ALL_TOOLS.find((tool) => tool.name === '{NAMESPACE}__agent_start').description);
        const {{ runId }} = (await tools.{NAMESPACE}__agent_start({})).structuredContent;
        const run = await tools.{NAMESPACE}__agent_wait({{ runId, until: 'done', timeoutMs: {limit} }});
        text(run.structuredContent.result);",
        task(&rig),
        limit = PATIENCE.as_millis(),
    );
    let requests = codex(&rig, "gpt-6-sol", &[Step::tool("exec", code.into())]);
    assert_delegated(&rig, &requests);
    let seen = requests.last().unwrap().body.to_string();
    assert!(seen.contains("prompt?: string") && seen.contains("worktree?: boolean"), "{seen}");
}

#[test]
#[ignore = "needs Pi"]
fn pi_delegates_to_a_pi_that_may_not_delegate_further() {
    let rig = rig_with_key();
    let mut add = rig.command("sh");
    add.args(["-c", &registration(&rig, "pi")]);
    output_of(add);
    let mut list = rig.command("pi");
    list.args(["mcp", "list"]);
    let listing = output_of(list);
    assert!(listing.contains("vibe_bridge") && listing.contains("9 tools"), "{listing}");

    let (start, await_run) =
        (format!("{NAMESPACE}__agent_start"), format!("{NAMESPACE}__agent_wait"));
    let further = Step::tool(&start, json!({"prompt": "go deeper", "cwd": rig.outside}));
    let steps = [
        Step::tool(&start, rig.task(&[further], json!({}))),
        Step::tool(&await_run, wait()),
        Step::tool(&start, task(&rig)),
        Step::tool(&await_run, wait()),
    ];
    let mut pi = rig.command("pi");
    pi.args(["--print", &script(&steps)]);
    assert_eq!(output_of(pi).trim(), "done");

    let requests = rig.model.turns();
    assert_delegated(&rig, &requests);
    let is_offered = |request: &Request| request.body["tools"].to_string().contains(&start);
    assert_eq!(requests.iter().filter(|request| is_offered(request)).count(), steps.len() + 1);
    assert_eq!(cli(&rig, &["ps", "--json"]).json().column("status"), ["completed"; 2]);
}

#[test]
#[ignore = "needs the TypeScript SDK and Pi"]
fn the_sdk_client_accepts_every_tools_result() {
    let rig = rig_with_key();
    let mut node = rig.command("node");
    node.arg(rig.node_script("tests/agents/sdk-client.mjs"));
    // It has no registration of its own, and takes Cursor's `command` and `env`.
    node.args([registration(&rig, "cursor"), task(&rig).to_string()]);
    let report: Value = serde_json::from_str(&output_of(node)).unwrap();

    assert_eq!(report["checked"].items().len(), 9);
    assert!(
        report["checked"].items().iter().all(|tool| report["replies"][tool.text()].is_object())
    );
    assert_completed(&report["replies"]["agent-wait"], ANSWER);
    assert_eq!(rig.contents("work/key.txt"), "a key for the agent");
    assert!(
        report["refusal"]["content"][0]["text"].text().starts_with("[agent-error:run_not_found]")
    );
}
