//! How one bridge bears many runs of the fake Pi: at once, in a row, and queued.

use std::fmt;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bridge_tests::processes::{children, is_alive, open_descriptors, status};
use bridge_tests::*;
use clap::Parser;

/// What still counts as flat: pools of threads come and go, and caches fill.
const SPARE_MIB: f64 = 8.0;
const SPARE_HANDLES: usize = 8;
/// What still counts as linear: how much dearer a run may be in a queue ten times as long.
const SPARE_RATIO: f64 = 2.0;

#[derive(Parser)]
#[command(about = "Measures one bridge under load, and fails if it leaks or scales badly")]
struct Options {
    /// Runs that are in mid-turn together; 0 skips this
    #[arg(long, default_value_t = 1000)]
    at_once: usize,
    /// Runs made one after another; 0 skips this
    #[arg(long, default_value_t = 10_000)]
    in_a_row: usize,
    /// Runs queued for one lease, compared with a tenth as many; 0 skips this
    #[arg(long, default_value_t = 1000)]
    queued: usize,
}

/// What the bridge's own process holds.
struct Footprint {
    mebibytes: f64,
    descriptors: usize,
    threads: usize,
    zombies: usize,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.at_once > 0 {
        at_once(options.at_once);
    }
    let flat = options.in_a_row == 0 || in_a_row(options.in_a_row);
    let linear = options.queued == 0 || queued(options.queued);
    ExitCode::from(u8::from(!(flat && linear)))
}

fn warm_bridge() -> (Rig, Bridge) {
    let mut rig = Rig::new(Backend::FakePi);
    rig.env.remove("AGENT_MCP_LOG");
    let bridge = rig.open();
    assert_completed(&rig.run(&bridge, &[], json!({})), "done");
    (rig, bridge)
}

fn finish_all(bridge: &Bridge, runs: &[Value]) {
    for run in runs {
        let wait = json!({"until": "done", "timeoutMs": 100_000});
        assert_completed(&bridge.call_on("wait", run, wait), "done");
    }
}

fn at_once(count: usize) {
    let (rig, bridge) = warm_bridge();
    let (gate, began) = (rig.gate(), Instant::now());
    let steps = [rig.backend.write("a", "x").after(&gate)];
    let start =
        |number| rig.start(&bridge, &steps, json!({"cwd": rig.dir(format!("work/{number}"))}));
    let runs = Vec::from_iter((0..count).map(start));
    gate.await_arrivals(count);
    let (all_running, peak) = (began.elapsed(), Footprint::of(&bridge));
    gate.open();
    finish_all(&bridge, &runs);
    let all_done = began.elapsed();
    println!(
        "{count} at once: all running after {all_running:.1?} ({peak}), done after {all_done:.1?}"
    );
}

fn in_a_row(count: usize) -> bool {
    let (rig, bridge) = warm_bridge();
    let (steps, began) = ([rig.backend.write("a", "x")], Instant::now());
    let make = |runs: usize| {
        (0..runs).for_each(|_| finish_all(&bridge, &[rig.start(&bridge, &steps, json!({}))]));
        within(Duration::from_secs(5), || children(bridge.pid()).is_empty().then_some(()));
        Footprint::of(&bridge)
    };
    let (early, late) = (make(count / 10), make(count - count / 10));
    let flat = late.mebibytes <= early.mebibytes + SPARE_MIB
        && late.descriptors <= early.descriptors + SPARE_HANDLES
        && late.threads <= early.threads + SPARE_HANDLES
        && late.zombies == 0;
    let (time, verdict) = (began.elapsed(), if flat { "flat" } else { "NOT FLAT" });
    println!("{count} in a row, in {time:.1?}: {verdict}, from {early} after a tenth to {late}");
    flat
}

fn queued(count: usize) -> bool {
    let [(few_time, few_memory), (time, memory)] = [count.div_ceil(10), count].map(|count| {
        let (rig, bridge) = warm_bridge();
        let (_holder, gate) = rig.hold(&bridge, json!({}));
        let (before, began) = (Footprint::of(&bridge), Instant::now());
        let runs = Vec::from_iter((0..count).map(|_| rig.start(&bridge, &[], json!({}))));
        bridge.until_blocked(&runs[count - 1]);
        let (queueing, memory) =
            (began.elapsed(), Footprint::of(&bridge).mebibytes - before.mebibytes);
        gate.open();
        finish_all(&bridge, &runs);
        let time = began.elapsed();
        println!("{count} queued in {queueing:.1?}, taking {memory:.1} MiB; done after {time:.1?}");
        (time.as_secs_f64(), memory)
    });
    let linear = time <= 10.0 * SPARE_RATIO * few_time
        && memory <= 10.0 * SPARE_RATIO * few_memory.max(0.0) + SPARE_MIB;
    let verdict = if linear { "linear" } else { "NOT LINEAR" };
    println!("ten times the queue takes {:.1} times as long: {verdict}", time / few_time);
    linear
}

impl Footprint {
    fn of(bridge: &Bridge) -> Self {
        let number = |name| status(bridge.pid(), name).expect("the bridge lives");
        Self {
            mebibytes: number("RssAnon") as f64 / 1024.0,
            descriptors: open_descriptors(bridge.pid()),
            threads: number("Threads") as usize,
            zombies: children(bridge.pid()).into_iter().filter(|&pid| !is_alive(pid)).count(),
        }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        let Self { mebibytes, descriptors, threads, zombies } = self;
        write!(
            output,
            "{mebibytes:.1} MiB, {descriptors} descriptors, {threads} threads, {zombies} zombies"
        )
    }
}
