//! Kills bridges at random while they compete for leases, and checks what their agents wrote.
//!
//! Every run leaves a stray process that signs a file for each of its keys, over and over, until
//! something ends it. Those files, and not the bridges' own word, show whether holders overlapped.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use bridge_tests::processes::{Signal, children, signal};
use bridge_tests::witness::{count_overlaps, spans};
use bridge_tests::*;
use clap::Parser;
use fastrand::Rng;

/// Each key, with the witness files that it covers. A key with a slash is a folder of the rig.
const KEYS: [(&str, &[&str]); 5] = [
    ("simulator", &["simulator"]),
    ("database", &["database"]),
    ("tree/", &["left", "right"]),
    ("tree/left", &["left"]),
    ("tree/right", &["right"]),
];
const RUNS_PER_BRIDGE: usize = 2;
type Aim = fn(&Value) -> bool;
/// The moments of a run's life at which a kill is aimed. With none it falls at random.
const AIMS: [Option<Aim>; 7] = [
    None,
    None,
    Some(|run| run["status"] == "queued"),
    Some(|run| run["status"] == "starting"),
    Some(|run| run["phase"] == "tool"),
    Some(|run| run["result"].is_string() && !is_terminal(run)),
    Some(is_terminal),
];
const MAX_CALLS_TO_AIM: usize = 60;

#[derive(Parser)]
#[command(about = "Kills competing bridges, and checks that no writers met and no result was lost")]
struct Options {
    /// How many bridges to kill
    #[arg(long, default_value_t = 1000)]
    kills: usize,
    /// How many run side by side
    #[arg(long, default_value_t = 8)]
    bridges: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

struct Trial {
    rig: Rig,
    kills_left: AtomicUsize,
    started: AtomicUsize,
    acknowledged: AtomicUsize,
    lost: AtomicUsize,
}

fn main() -> ExitCode {
    let (options, began) = (Options::parse(), Instant::now());
    let mut rig = Rig::new(Backend::FakePi);
    rig.env.remove("AGENT_MCP_LOG");
    rig.dir("witness");
    let [started, acknowledged, lost] = Default::default();
    let trial = Trial { rig, kills_left: options.kills.into(), started, acknowledged, lost };
    assert_completed(&trial.rig.run(&trial.rig.open(), &[], json!({})), "done");

    let mut seeds = Rng::with_seed(options.seed);
    thread::scope(|scope| {
        for seat in 0..options.bridges {
            let (trial, rng) = (&trial, seeds.fork());
            scope.spawn(move || trial.keep_seat(seat, rng));
        }
    });

    // A run that wants every key gets them only when nothing of the dead is left.
    let Trial { rig, started, acknowledged, lost, .. } = trial;
    let everything = json!({"resources": KEYS.map(|(key, _)| resource(&rig, key, "exclusive"))});
    assert_completed(&rig.run(&rig.open(), &[], everything), "done");
    within(Duration::from_secs(10), || rig.processes().is_empty().then_some(()));
    let survivors = rig.processes().len();
    let files =
        rig.listing("witness").into_iter().map(|name| rig.contents(format!("witness/{name}")));
    let (holdings, overlaps) = files.fold((0, 0), |(holdings, overlaps), text| {
        let spans = spans(&text);
        (holdings + spans.len(), overlaps + count_overlaps(&spans))
    });

    let [started, acknowledged, lost] = [started, acknowledged, lost].map(AtomicUsize::into_inner);
    println!(
        "{} kills in {} s: {started} runs, {acknowledged} results acknowledged, {holdings} \
         holdings witnessed; {overlaps} overlaps, {lost} results lost, {survivors} survivors",
        options.kills,
        began.elapsed().as_secs(),
    );
    let proved_something = acknowledged > 0 && holdings > 0;
    ExitCode::from(u8::from(overlaps + lost + survivors > 0 || !proved_something))
}

impl Trial {
    /// One bridge after another, each of which must know all that the last one said.
    fn keep_seat(&self, seat: u64, mut rng: Rng) {
        let mut told = Vec::new();
        loop {
            let bridge = self.rig.open();
            for before in &told {
                self.check_remembered(&bridge, before);
            }
            if self.kills_left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
                return;
            }
            let mut runs = Vec::new();
            for _ in 0..rng.usize(4..40) {
                self.advance(&bridge, seat, &mut runs, &mut rng).expect("the bridge lives");
            }
            // The blow falls while calls go on, so that it can land inside any of them.
            let (killer_rng, aim) = (rng.fork(), rng.choice(AIMS).flatten());
            let is_in_sight = |runs: &[Value]| {
                aim.is_none_or(|aim| runs.iter().rev().take(RUNS_PER_BRIDGE).any(aim))
            };
            for _ in 0..MAX_CALLS_TO_AIM {
                if is_in_sight(&runs) {
                    break;
                }
                self.advance(&bridge, seat, &mut runs, &mut rng).expect("the bridge lives");
            }
            thread::scope(|scope| {
                scope.spawn(|| strike(&bridge, aim.is_some(), killer_rng));
                while self.advance(&bridge, seat, &mut runs, &mut rng).is_some() {}
            });
            told = runs;
        }
    }

    /// Starts a run or follows one, and notes the reply. Gives nothing if the bridge has died.
    fn advance(
        &self,
        bridge: &Bridge,
        seat: u64,
        runs: &mut Vec<Value>,
        rng: &mut Rng,
    ) -> Option<()> {
        let call = |tool, arguments| {
            let mut reply = bridge.begin_call(tool, arguments).reply()?;
            assert!(reply["result"]["structuredContent"].is_object(), "{reply}");
            Some(reply["result"]["structuredContent"].take())
        };
        let mut unfinished = Vec::from_iter(runs.iter_mut().filter(|run| !is_terminal(run)));
        if unfinished.len() < RUNS_PER_BRIDGE {
            runs.push(call("start", self.random_task(seat, rng))?);
            return Some(());
        }
        let run = unfinished.swap_remove(rng.usize(..RUNS_PER_BRIDGE));
        let wait =
            json!({"runId": run["runId"], "afterRevision": run["revision"], "timeoutMs": 100});
        *run = call("wait", wait)?;
        Some(())
    }

    fn random_task(&self, seat: u64, rng: &mut Rng) -> Value {
        let (rig, name) = (&self.rig, self.started.fetch_add(1, Relaxed));
        let (mut resources, mut files) = (Vec::new(), BTreeMap::new());
        let count = rng.usize(1..=2);
        for (key, covered) in rng.choose_multiple(KEYS, count) {
            let mode = if rng.bool() { "exclusive" } else { "shared" };
            resources.push(resource(rig, key, mode));
            for file in covered {
                let strongest = files.entry(file).or_insert(mode);
                *strongest = mode.min(strongest);
            }
        }
        let signatures = files.iter().map(|(file, mode)| {
            format!("echo {mode} {name} >> {:?}; ", rig.path("witness").join(file))
        });
        let sign = String::from_iter(signatures);
        let stray = format!("setsid sh -c 'while :; do {sign} sleep 0.01; done' >/dev/null 2>&1 &");
        let steps = [
            rig.backend.shell(&format!("{sign} ({stray})")),
            Step::text(format!("result {name}")).delayed(rng.u64(..60)),
        ];
        let cwd = rig.dir(format!("seats/{seat}/{}", name % 4));
        rig.task(&steps, json!({"cwd": cwd, "resources": resources}))
    }

    fn check_remembered(&self, bridge: &Bridge, before: &Value) {
        let now = bridge.try_call("wait", json!({"runId": before["runId"], "timeoutMs": 0}));
        let now = now.map(|run| bridge.finish(&run));
        let same =
            |now: &Value| ["status", "result"].iter().all(|field| now[field] == before[field]);
        self.acknowledged.fetch_add(usize::from(before["status"] == "completed"), Relaxed);
        let has_answered = before["result"].as_str().is_some_and(|seen| seen.starts_with("result"));
        let is_kept = |now: &Value| match is_terminal(before) {
            true => same(now),
            false => !has_answered || now["result"] == before["result"],
        };
        if !now.as_ref().is_ok_and(is_kept) {
            eprintln!("lost: {before} is now {now:?}");
            self.lost.fetch_add(1, Relaxed);
        }
    }
}

fn resource(rig: &Rig, key: &str, mode: &str) -> Value {
    let key = if key.contains('/') { json!(rig.dir(key)) } else { json!(key) };
    json!({"key": key, "mode": mode})
}

/// Kills the bridge, and at times its keepers or its agents just before.
fn strike(bridge: &Bridge, is_aimed: bool, mut rng: Rng) {
    if is_aimed {
        return bridge.kill();
    }
    thread::sleep(Duration::from_micros(rng.u64(..50_000)));
    let victims = match rng.u8(..4) {
        0 => children(bridge.pid()),
        1 => children(bridge.pid()).into_iter().flat_map(children).collect(),
        _ => Vec::new(),
    };
    victims.into_iter().for_each(|pid| signal(pid, Signal::KILL));
    thread::sleep(Duration::from_micros(rng.u64(..5000)));
    bridge.kill();
}
