//! Speed and cost with real agents on the scripted model, beside any other bridge.

mod confinement;
mod delivery;
mod frame;
mod repository;

use std::ffi::OsString;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use bridge_tests::locations::bridge_binary;
use bridge_tests::processes::{cpu_time, status};
use bridge_tests::*;
use clap::Parser;
use clap::builder::PossibleValuesParser;

/// Lower is better in all of them.
struct Figure {
    name: &'static str,
    title: &'static str,
    backend: Backend,
    sample: fn(&Subject, &Bridge) -> f64,
    /// A sample that can take a peer half a minute is taken only once.
    slow: bool,
}

const fn on_pi(
    name: &'static str,
    title: &'static str,
    sample: fn(&Subject, &Bridge) -> f64,
) -> Figure {
    Figure { name, title, backend: Backend::Pi, sample, slow: false }
}

const FIGURES: [Figure; 11] = [
    on_pi("start", "Spawn to tool list, ms", start),
    on_pi("memory", "Anonymous memory after a run, MiB", memory),
    on_pi("list", "Repeated `agent-config list`, ms", list),
    Figure {
        backend: Backend::OpenCode,
        ..on_pi("settle", "Model's last byte to terminal reply, OpenCode, ms", settle)
    },
    on_pi("turn", "Whole one-request run, Pi, ms", turn),
    on_pi("handoff", "Lease hand-off between processes, ms", handoff),
    Figure { slow: true, ..on_pi("reclaim", "Recovery from a holder's SIGKILL, ms", reclaim) },
    Figure { slow: true, ..on_pi("queued", "CPU in 3 s with 200 runs queued, ms", queued) },
    on_pi("stream", "CPU for 20,000 deltas, ms", stream),
    on_pi("replies", "Replies to follow 10 tool calls, KiB", replies),
    on_pi("cold", "Whole one-request run with a cold cache, Pi, ms", cold),
];

/// It prints what it measures in this many samples.
type Report = fn(u16);

/// These are not set beside the peer.
const REPORTS: [(&str, Report); 8] = [
    ("confinement", confinement::report),
    ("frame", frame::report),
    ("repository", repository::report),
    ("calls", |_| delivery::report_calls()),
    ("detached", |_| delivery::report_detached()),
    ("landing", delivery::report_landing),
    ("queue", |_| delivery::report_queue()),
    ("journal", delivery::report_journal),
];

#[derive(Parser)]
#[command(about = "Measures the bridge, and a peer beside it; prints a Markdown table of medians")]
struct Options {
    /// Which figures to take [default: all]
    #[arg(value_parser = PossibleValuesParser::new(FIGURES.iter().map(|figure| figure.name).chain(REPORTS.map(|(name, _)| name))))]
    figures: Vec<String>,
    /// Samples for each figure
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    samples: u16,
    /// The command of another bridge, as in `-- python3 server.py`
    #[arg(last = true)]
    peer: Vec<OsString>,
}

/// A bridge's command, and a rig of its own.
struct Subject<'a> {
    words: &'a [OsString],
    rig: Rig,
}

fn main() {
    let options = Options::parse();
    // The peer starts in a rig, so words that name files here are made absolute.
    let absolute = |word: OsString| match Path::new(&word).is_file() {
        true => std::path::absolute(word).expect("the directory exists").into(),
        false => word,
    };
    let mut commands = vec![vec![bridge_binary().into()]];
    if !options.peer.is_empty() {
        commands.push(options.peer.into_iter().map(absolute).collect());
    }
    let chosen =
        |name| options.figures.is_empty() || options.figures.iter().any(|word| word == name);

    println!("| Figure | This bridge | Peer | Ratio |\n|---|--:|--:|--:|");
    for figure in FIGURES.iter().filter(|figure| chosen(figure.name)) {
        match figure.medians(&commands, options.samples)[..] {
            [ours, theirs] => {
                println!("| {} | {ours:.1} | {theirs:.1} | {:.3} |", figure.title, ours / theirs)
            }
            ref alone => println!("| {} | {:.1} | | |", figure.title, alone[0]),
        }
    }
    for (_, report) in REPORTS.into_iter().filter(|(name, _)| chosen(name)) {
        report(options.samples);
    }
}

fn median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

impl Figure {
    /// The bridges take turns, so that a machine whose speed drifts treats them alike.
    fn medians(&self, commands: &[Vec<OsString>], count: u16) -> Vec<f64> {
        let warmed =
            Vec::from_iter(commands.iter().map(|words| Subject::warm(words, self.backend)));
        let round = |_| {
            Vec::from_iter(warmed.iter().map(|(bridge, subject)| (self.sample)(subject, bridge)))
        };
        let rounds = Vec::from_iter((0..if self.slow { 1 } else { count }).map(round));
        (0..commands.len()).map(|place| median(rounds.iter().map(|round| round[place]))).collect()
    }
}

impl<'a> Subject<'a> {
    /// One process fills the caches on disk, and the one that is given has done a run too.
    fn warm(words: &'a [OsString], backend: Backend) -> (Bridge, Self) {
        let mut subject = Self { words, rig: Rig::new(backend) };
        subject.rig.env.remove("AGENT_MCP_LOG");
        subject.short_run(&subject.open());
        let bridge = subject.open();
        subject.short_run(&bridge);
        (bridge, subject)
    }

    fn command(&self) -> std::process::Command {
        let mut command = self.rig.command(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    fn open(&self) -> Bridge {
        self.rig.connect(self.command())
    }

    fn short_run(&self, bridge: &Bridge) {
        assert_completed(&self.rig.run(bridge, &[], json!({})), "done");
    }
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// What the work gives is dropped only after the clock has stopped.
fn timed<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    let _outcome = work();
    milliseconds(began.elapsed())
}

fn cpu_spent(bridge: &Bridge, work: impl FnOnce()) -> f64 {
    let before = cpu_time(bridge.pid());
    work();
    milliseconds(cpu_time(bridge.pid()) - before)
}

fn start(subject: &Subject, _: &Bridge) -> f64 {
    timed(|| {
        let bridge = subject.open();
        bridge.request("tools/list", json!({}));
        bridge
    })
}

fn memory(_: &Subject, bridge: &Bridge) -> f64 {
    status(bridge.pid(), "RssAnon").expect("the bridge lives") as f64 / 1024.0
}

fn list(_: &Subject, bridge: &Bridge) -> f64 {
    let list = || bridge.call("config", json!({"action": "list"}));
    list();
    timed(list)
}

fn settle(subject: &Subject, bridge: &Bridge) -> f64 {
    subject.short_run(bridge);
    let replied = Instant::now();
    let answered = subject.rig.model.turns().pop().and_then(|request| request.answered);
    milliseconds(replied - answered.expect("the model answered"))
}

fn turn(subject: &Subject, bridge: &Bridge) -> f64 {
    timed(|| subject.short_run(bridge))
}

/// By the bridges' own clocks, which count whole milliseconds.
fn handoff(subject: &Subject, first: &Bridge) -> f64 {
    let (rig, second) = (&subject.rig, subject.open());
    let (holder, gate) = rig.hold(first, json!({}));
    let waiter = second.until_blocked(&rig.start(&second, &[], json!({})));
    // A peer that polls must be caught at any point of its cycle.
    sleep(Duration::from_millis(fastrand::u64(..500)));
    gate.open();
    let freed = first.finish(&holder)["finishedAtMs"].number();
    second.finish(&waiter)["startedAtMs"].number().saturating_sub(freed).max(1) as f64
}

fn reclaim(subject: &Subject, bridge: &Bridge) -> f64 {
    let (rig, doomed) = (&subject.rig, subject.open());
    let _holder = rig.hold(&doomed, json!({}));
    let waiter = bridge.until_blocked(&rig.start(bridge, &[], json!({})));
    timed(|| {
        doomed.kill();
        bridge.until(&waiter, |run| run["status"] != "queued")
    })
}

fn queued(subject: &Subject, bridge: &Bridge) -> f64 {
    let _holder = subject.rig.hold(bridge, json!({}));
    let waiters = Vec::from_iter((0..200).map(|_| subject.rig.start(bridge, &[], json!({}))));
    sleep(Duration::from_secs(1));
    assert_eq!(bridge.snapshot(&waiters[199])["status"], "queued");
    let spent = cpu_spent(bridge, || sleep(Duration::from_secs(3)));
    bridge.kill();
    spent
}

fn stream(subject: &Subject, bridge: &Bridge) -> f64 {
    let steps = [Step::text("word ").repeated(20_000)];
    cpu_spent(bridge, || assert_ended(&subject.rig.run(bridge, &steps, json!({})), "completed"))
}

/// Each bridge is followed in the cheapest way that its schema offers.
fn replies(subject: &Subject, bridge: &Bridge) -> f64 {
    let tools = bridge.request("tools/list", json!({}))["tools"].take();
    let has_until = |tool: &Value| tool["inputSchema"]["properties"]["until"].is_object();
    let quiet =
        if tools.items().iter().any(has_until) { json!({"until": "done"}) } else { json!({}) };
    let step = |number| Backend::Pi.shell(&format!("sleep 0.1; echo {number}")).thinking("Hm.");
    let steps = Vec::from_iter((0..10).map(|number| step(number).delayed(100)));

    let (mut run, mut bytes) = (subject.rig.start(bridge, &steps, json!({})), 0);
    while !is_terminal(&run) {
        let wait =
            merged(json!({"runId": run["runId"], "afterRevision": run["revision"]}), quiet.clone());
        let mut reply = bridge.begin_call("wait", wait).result();
        bytes += reply["content"][0]["text"].text().len();
        run = reply["structuredContent"].take();
    }
    assert_ended(&run, "completed");
    bytes as f64 / 1024.0
}

/// The agent's own caches are warm, and the bridge's state directory is new.
fn cold(subject: &Subject, _: &Bridge) -> f64 {
    let state = tempfile::tempdir().expect("a scratch directory can be made");
    let mut command = subject.command();
    command.env("AGENT_MCP_STATE_DIR", state.path());
    turn(subject, &subject.rig.connect(command))
}
