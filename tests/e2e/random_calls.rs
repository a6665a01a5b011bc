//! Seeded random calls: no panic, no hang, one outcome for each run, and no lease left behind.

use std::collections::BTreeMap;

use bridge_tests::*;
use fastrand::Rng;

const CODES: &str = "invalid_params invalid_backend backend_unavailable unsupported_capability \
    run_not_found run_active run_terminal stale_control resource_busy session_not_found \
    session_not_ready session_closed session_worktree_mismatch model_not_ready sandbox_unavailable";

/// Checks all that a bridge says, and remembers the runs.
#[derive(Default)]
struct Witness {
    runs: BTreeMap<String, Value>,
    order: Vec<String>,
    outcomes: BTreeMap<String, Value>,
}

impl Witness {
    fn hear(&mut self, call: &Pending) {
        match call.outcome() {
            Ok(reply) if reply["revision"].is_number() => self.note(reply),
            Ok(_) => {}
            Err(refusal) => {
                let known = CODES.split_whitespace().any(|code| code == refusal.code);
                assert!(known && !refusal.message.is_empty(), "{refusal:?}");
            }
        }
    }

    fn note(&mut self, run: Value) {
        let id = run["runId"].text().to_owned();
        if is_terminal(&run) && run["status"] != "closed" {
            let outcome = self.outcomes.entry(id.clone()).or_insert(run["status"].clone());
            assert_eq!(*outcome, run["status"], "a second outcome: {run}");
        }
        if self.runs.insert(id.clone(), run).is_none() {
            self.order.push(id);
        }
    }

    fn recent(&self, rng: &mut Rng) -> Value {
        let id = rng.choice(&self.order[self.order.len().saturating_sub(5)..]);
        id.map_or(json!({"runId": "run_none"}), |id| self.runs[id].clone())
    }

    fn assert_all_settles(mut self, rig: &Rig, bridge: &Bridge) {
        assert!(self.runs.len() >= 10, "only {} runs began", self.runs.len());
        for run in Vec::from_iter(self.runs.values().cloned()) {
            self.note(bridge.cancel(&run));
        }
        assert_eq!(rig.leased_keys(), [""; 0]);
        eventually("no agent is left", || rig.fake_pi_processes().is_empty());
        assert_completed(&rig.run(bridge, &[], json!({"backend": "pi"})), "done");
        assert_eq!(rig.contents("bridge.stderr"), "");
    }
}

fn pick(rng: &mut Rng, choices: &Value) -> Value {
    rng.choice(choices.items()).unwrap().clone()
}

/// Mostly of the schema's type, and at times of any. Every path is inside the rig.
fn random_value(rng: &mut Rng, schema: &Value) -> Value {
    let numbers = json!([0, 1, -1, 2, 30, 0.5, 1e300, 4_294_967_296u64, u64::MAX, i64::MIN]);
    let texts = json!([
        "",
        " ",
        "work",
        "outside",
        "--help",
        "a\0b",
        "\u{1b}[2J",
        "字🙂\u{202e}",
        "%s'\"; --",
        "*",
        "pi",
        "echo",
        "read",
        "high",
        "x".repeat(5000),
    ]);
    if rng.u8(..12) == 0 {
        let (number, text) = (pick(rng, &numbers), pick(rng, &texts));
        return pick(rng, &json!([null, true, [], {}, [[null]], {"a": {}}, number, text]));
    }
    match schema["type"].text() {
        _ if schema["enum"].is_array() => pick(rng, &schema["enum"]),
        "string" => pick(rng, &texts),
        "boolean" => rng.bool().into(),
        "array" => (0..rng.u8(..4)).map(|_| random_value(rng, &schema["items"])).collect(),
        "object" => random_fields(rng, schema, 80),
        _ => pick(rng, &numbers),
    }
}

fn random_fields(rng: &mut Rng, schema: &Value, percent: u8) -> Value {
    let fields = schema["properties"].as_object().unwrap().iter();
    let field =
        |(name, schema)| (rng.u8(..100) < percent).then(|| (name, random_value(rng, schema)));
    Value::from_iter(
        fields.filter_map(field).map(|(name, value): (&String, _)| (name.clone(), value)),
    )
}

#[test]
fn random_arguments() {
    let rig = Rig::new(Backend::FakePi).with(Backend::Echo);
    let (bridge, mut rng, mut witness) = (rig.open(), Rng::with_seed(1), Witness::default());
    let tools = bridge.request("tools/list", json!({}))["tools"].take();
    for _ in 0..1500 {
        let tool = pick(&mut rng, &tools);
        let name = &tool["name"].text()["agent-".len()..];
        let (sound, percent) = match name {
            "start" => (rig.task(&[], json!({})), 8),
            "config" | "recover" => (json!({}), 30),
            _ => (json!({"runId": witness.recent(&mut rng)["runId"]}), 25),
        };
        let mut arguments = merged(sound, random_fields(&mut rng, &tool["inputSchema"], percent));
        if name == "wait" {
            arguments["timeoutMs"] = pick(&mut rng, &json!([0, 5, -1, "soon"]));
        }
        witness.hear(&bridge.begin_call(name, arguments));
    }
    witness.assert_all_settles(&rig, &bridge);
}

fn random_script(rng: &mut Rng, agent: Backend) -> String {
    let steps = (0..rng.u8(..4)).map(|_| {
        let step = match rng.u8(..10) {
            0 => Step::failure(500),
            1 => Step::default().acting(Act::Exit(1)),
            2..5 => agent.shell("true"),
            5..8 => agent.write("a", "").thinking("Hm."),
            _ => Step::text("an answer"),
        };
        step.delayed(rng.u64(..40))
    });
    script(&Vec::from_iter(steps))
}

fn random_call(rng: &mut Rng, rig: &Rig, run: &Value) -> (&'static str, Value) {
    let prompt = random_script(rng, rig.backend);
    let mut any = |choices: Value| pick(rng, &choices);
    let start = json!({
        "prompt": prompt,
        "cwd": any(json!([rig.cwd, rig.dir("work/part"), rig.outside])),
        "workspaceAccess": any(json!(["shared", "exclusive"])),
        "resources": any(json!([[], [{"key": "k"}], [{"key": "k", "mode": "shared"}]])),
        "approvals": any(json!(["auto", "auto", "ask"])),
        "maxTokens": any(json!([null, null, 150])),
        "timeout": any(json!([1, 100, 100])),
    });
    let guidance = json!({"action": any(json!(["guide", "steer", "interrupt"])), "prompt": prompt});
    let request = &run["pendingRequests"][0]["requestId"];
    let decision = json!({"action": any(json!(["approve", "deny"])), "requestId": request});
    let context = json!({"action": any(json!(["inspect", "compact"]))});
    let on_run = |arguments| merged(json!({"runId": run["runId"]}), arguments);
    match rng.u8(..20) {
        0..3 => ("start", start),
        3 => ("start", json!({"prompt": prompt, "threadId": run["threadId"], "cwd": rig.cwd})),
        4..7 => ("control", on_run(guidance)),
        7..9 => ("control", on_run(decision)),
        9..11 => ("control", on_run(json!({"action": "cancel"}))),
        11 => ("close", on_run(json!({}))),
        12 => ("branch", on_run(json!({}))),
        13 => ("context", on_run(context)),
        14 => ("recover", json!({"adoptThreadId": run["threadId"]})),
        15 => ("observe", on_run(json!({}))),
        _ => ("wait", on_run(json!({"afterRevision": run["revision"], "timeoutMs": 40}))),
    }
}

#[test]
fn random_sequences_of_overlapping_calls() {
    for seed in 1..=3 {
        println!("seed {seed}");
        let rig = Rig::new(Backend::FakePi);
        let (bridge, mut rng, mut witness) = (rig.open(), Rng::with_seed(seed), Witness::default());
        let mut open_calls = Vec::new();
        for _ in 0..300 {
            let run = witness.recent(&mut rng);
            let (tool, arguments) = random_call(&mut rng, &rig, &run);
            let call = bridge.begin_call(tool, arguments);
            // These may wait for a lease that only a later call frees.
            if matches!(tool, "branch" | "context") {
                open_calls.push(call);
            } else {
                witness.hear(&call);
            }
        }
        for run in witness.runs.values() {
            bridge.control(run, "cancel", json!({}));
        }
        open_calls.iter().for_each(|call| witness.hear(call));
        witness.assert_all_settles(&rig, &bridge);
    }
}
