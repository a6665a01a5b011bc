//! Clients that declare tasks or elicitation.

use bridge_tests::*;

const TASKS: &str = "io.modelcontextprotocol/tasks";

/// A request of the stateless protocol, whose every message says what the client can do.
fn declaring(capabilities: &Value, params: Value) -> Value {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "bridge-tests", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    });
    merged(params, json!({"_meta": meta}))
}

fn wait_for(run: &Value) -> Value {
    json!({"name": "agent-wait", "arguments": {"runId": run["runId"], "until": "done"}})
}

fn asking(rig: &Rig, bridge: &Bridge) -> Value {
    let steps = ["touch no", "touch yes"].map(|command| rig.backend.shell(command));
    rig.start(bridge, &steps, json!({"approvals": "person"}))
}

fn reply_to(question: &Value) -> Value {
    let approve = question["message"].text().contains("touch yes");
    json!({"action": "accept", "content": {"approve": approve}})
}

#[test]
fn an_open_ended_wait_is_a_task_and_cancelling_it_leaves_the_run() {
    let rig = Rig::new(Backend::FakePi);
    let (owner, client) = (rig.open(), Bridge::spawn(rig.bridge_command()));
    let capabilities = json!({"extensions": {TASKS: {}}});
    let ask = |method, params| client.request(method, declaring(&capabilities, params));
    let (run, gate) = rig.hold(&owner, json!({}));
    let [first, second] =
        [(); 2].map(|()| json!({"taskId": ask("tools/call", wait_for(&run))["taskId"]}));
    ask("tasks/cancel", first.clone());
    eventually("it is cancelled", || ask("tasks/get", first.clone())["status"] == "cancelled");
    assert_eq!(ask("tasks/get", second.clone())["status"], "working");

    let bounded =
        json!({"name": "agent-wait", "arguments": {"runId": run["runId"], "timeoutMs": 0}});
    assert_eq!(ask("tools/call", bounded)["structuredContent"]["status"], "running");
    gate.open();
    let ended = eventually_some("the task ends", || {
        Some(ask("tasks/get", second.clone())).filter(|task| task["status"] != "working")
    });
    assert_completed(&ended["result"]["structuredContent"], "held");
}

#[test]
fn the_person_is_asked_by_a_request_in_the_older_protocol() {
    let rig = Rig::new(Backend::FakePi);
    let client = Bridge::spawn(rig.bridge_command());
    let greeting = json!({
        "protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}},
        "clientInfo": {"name": "bridge-tests", "version": "1"},
    });
    client.request("initialize", greeting);
    client.notify("notifications/initialized", json!({}));
    let run = asking(&rig, &client);
    let arguments = json!({"runId": run["runId"], "until": "done", "timeoutMs": 600_000});
    let waiting = client.begin_call("wait", arguments);
    for number in 0..2 {
        let request = eventually_some("the person is asked", || {
            let messages = client.unsolicited().into_iter();
            messages.filter(|message| message["method"] == "elicitation/create").nth(number)
        });
        let reply =
            json!({"jsonrpc": "2.0", "id": request["id"], "result": reply_to(&request["params"])});
        client.send_bytes(format!("{reply}\n").as_bytes());
    }
    assert_completed(&waiting.success(), "done");
    assert_eq!(rig.listing("work"), ["yes"]);
}

#[test]
fn the_person_is_asked_by_a_repeated_call_in_the_newer_protocol() {
    let rig = Rig::new(Backend::FakePi);
    let (owner, client) = (rig.open(), Bridge::spawn(rig.bridge_command()));
    let run = owner.until_status(&asking(&rig, &owner), "needs_input");
    let call = |capabilities, more| {
        client.request("tools/call", declaring(&capabilities, merged(wait_for(&run), more)))
    };
    assert_eq!(call(json!({}), json!({}))["structuredContent"]["status"], "needs_input");

    let mut reply = call(json!({"elicitation": {}}), json!({}));
    for _ in 0..2 {
        let (key, request) = reply["inputRequests"].as_object().unwrap().iter().next().unwrap();
        let answers = json!({key: reply_to(&request["params"])});
        let more = json!({"inputResponses": answers, "requestState": reply["requestState"]});
        reply = call(json!({"elicitation": {}}), more);
    }
    assert_completed(&owner.finish(&run), "done");
    assert_eq!(rig.listing("work"), ["yes"]);
}

#[test]
fn a_form_that_comes_back_empty_approves_nothing() {
    let rig = Rig::new(Backend::FakePi);
    let (owner, client) = (rig.open(), Bridge::spawn(rig.bridge_command()));
    let run = owner.until_status(&asking(&rig, &owner), "needs_input");
    let key = run["pendingRequests"][0]["requestId"].text();
    let call = merged(wait_for(&run), json!({"inputResponses": {key: {"action": "accept"}}}));
    let reply = client.request("tools/call", declaring(&json!({"elicitation": {}}), call));
    assert_eq!(reply["structuredContent"]["pendingRequests"], run["pendingRequests"]);
}
