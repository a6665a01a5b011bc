//! Kills bridges at random while they land on one branch, and a person commits and edits there.
//!
//! Each task adds a file of its own, and a line to a shared one. The repository, and not the bridges'
//! own word, then shows whether each is there exactly once.

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use bridge_tests::*;
use clap::Parser;
use fastrand::Rng;

const TASKS_PER_BRIDGE: usize = 2;
const UNCOMMITTED: &str = "the person's edit\n";

#[derive(Parser)]
#[command(about = "Kills competing landings, and checks that no work is lost or lands twice")]
struct Options {
    /// How many bridges to kill
    #[arg(long, default_value_t = 500)]
    kills: usize,
    /// How many run side by side
    #[arg(long, default_value_t = 3)]
    bridges: usize,
    /// The project's `parallel_checks`
    #[arg(long, default_value_t = 1)]
    parallel_checks: usize,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

struct Trial {
    rig: Rig,
    kills_left: AtomicUsize,
    named: AtomicUsize,
    /// How long an undisturbed landing has lately taken, in microseconds.
    usual: AtomicUsize,
    faults: Mutex<Vec<String>>,
}

struct Task {
    /// It starts with `bad` if the check is to refuse it.
    name: String,
    run: Value,
}

fn main() -> ExitCode {
    let (options, began) = (Options::parse(), Instant::now());
    let mut rig = Rig::new(Backend::FakePi);
    rig.env.remove("AGENT_MCP_LOG");
    rig.file("work/.gitattributes", "lines merge=union\n");
    rig.file("work/lines", "");
    rig.file("work/edited", "");
    rig.commit_workspace();
    rig.file("work/edited", UNCOMMITTED);
    let width = options.parallel_checks;
    rig.config("config.toml", format!("[projects.{:?}]\nparallel_checks = {width}", rig.cwd));
    let [named, usual] = [0, 300_000].map(AtomicUsize::new);
    let trial =
        Trial { rig, kills_left: options.kills.into(), named, usual, faults: Mutex::default() };

    let (mut seeds, is_over) = (Rng::with_seed(options.seed), AtomicBool::new(false));
    let (tasks, commits) = thread::scope(|scope| {
        let (trial, is_over, rng) = (&trial, &is_over, seeds.fork());
        let person = scope.spawn(move || trial.play_the_person(is_over, rng));
        let seats = Vec::from_iter((0..options.bridges).map(|_| {
            let rng = seeds.fork();
            scope.spawn(move || trial.keep_seat(rng))
        }));
        let tasks = Vec::from_iter(seats.into_iter().map(|seat| seat.join()));
        is_over.store(true, Relaxed);
        let tasks = tasks.into_iter().flat_map(|tasks| tasks.expect("a seat ends well"));
        (Vec::from_iter(tasks), person.join().expect("the person ends well"))
    });
    trial.inspect(&tasks, &commits);

    let faults = trial.faults.lock().expect("no panic holds the lock");
    faults.iter().for_each(|fault| eprintln!("{fault}"));
    let landed = tasks.iter().filter(|task| !task.is_bad()).count();
    println!(
        "{} kills in {} s: {landed} tasks landed, {} refused by their check, {} commits by a person; {} faults",
        options.kills,
        began.elapsed().as_secs(),
        tasks.len() - landed,
        commits.len(),
        faults.len()
    );
    ExitCode::from(u8::from(!faults.is_empty() || landed == 0))
}

impl Trial {
    /// One bridge after another, each of which lands what the last one left. The very last is not killed.
    fn keep_seat(&self, mut rng: Rng) -> Vec<Task> {
        let (mut open, mut done) = (Vec::<Task>::new(), Vec::new());
        loop {
            let bridge = self.rig.open();
            for mut task in std::mem::take(&mut open) {
                task.run = bridge.finish(&bridge.snapshot(&task.run));
                if self.is_over(&task) { done.push(task) } else { open.push(task) }
            }
            let is_killed =
                self.kills_left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
            if !is_killed && open.is_empty() {
                return done;
            }
            while is_killed && open.len() < TASKS_PER_BRIDGE {
                open.push(self.new_task(&bridge, &mut rng));
            }
            let began = Instant::now();
            for task in &mut open {
                let arguments = json!({
                    "threadId": task.run["threadId"], "land": true, "commitMessage": task.name,
                    "check": "! ls | grep bad", "maxFixes": 0,
                });
                task.run = bridge.call("start", arguments);
            }
            let usual = self.usual.load(Relaxed);
            let wait = json!({
                "runIds": Vec::from_iter(open.iter().map(|task| &task.run["runId"])), "until": "all-done",
                "timeoutMs": if is_killed { rng.usize(..=usual) / 1000 } else { 100_000 },
            });
            let runs = bridge.call("wait", wait);
            bridge.kill();
            // The blows are to fall on every step, however fast the machine is.
            let was_late = runs["runs"].items().iter().all(is_terminal);
            let next =
                if was_late { began.elapsed().as_micros() as usize } else { usual + usual / 8 };
            self.usual.store(next, Relaxed);
        }
    }

    fn new_task(&self, bridge: &Bridge, rng: &mut Rng) -> Task {
        let kind = if rng.u8(..6) == 0 { "bad" } else { "task" };
        let name = format!("{kind}-{}", self.named.fetch_add(1, Relaxed));
        let commit = if rng.bool() { "git add . && git commit -m Own" } else { "true" };
        let script = format!("echo {name} > {name}; echo {name} >> lines; {commit}");
        let run =
            self.rig.run(bridge, &[self.rig.backend.shell(&script)], json!({"worktree": true}));
        assert_ended(&run, "completed");
        Task { name, run }
    }

    /// Compares the journal's word on an ended run with the repository.
    fn is_over(&self, task: &Task) -> bool {
        let Task { name, run } = task;
        let added = self
            .git(&["log", "--format=%H", "--diff-filter=A", "main", "--", name])
            .unwrap_or_default();
        let said = run["landed"]["commit"].as_str().unwrap_or_default();
        self.expect(added.trim() == said, || format!("{name} was added by {added:?}, but: {run}"));
        if said.is_empty() {
            let file = Path::new(run["worktree"]["path"].text()).join(name);
            let is_kept = fs::read_to_string(file).is_ok_and(|text| text.trim() == name);
            self.expect(is_kept, || format!("{name} is lost: {run}"));
        }
        let is_refused = run["phase"] == "check-failed";
        let is_expected =
            !said.is_empty() || run["phase"] == "interrupted" || is_refused && task.is_bad();
        self.expect(is_expected, || format!("{name} ended badly: {run}"));
        !said.is_empty() || is_refused || !is_expected
    }

    /// Returns the commits that git said it had made. It refuses while a landing has its locks.
    fn play_the_person(&self, is_over: &AtomicBool, mut rng: Rng) -> Vec<String> {
        let mut commits = Vec::new();
        for number in (0..).take_while(|_| !is_over.load(Relaxed)) {
            let name = format!("person-{number}");
            self.rig.file(format!("work/{name}"), &name);
            if self
                .git(&["add", &name])
                .and_then(|_| self.git(&["commit", "--message", &name]))
                .is_some()
            {
                commits.push(name);
            }
            thread::sleep(Duration::from_micros(rng.usize(..=2 * self.usual.load(Relaxed)) as u64));
        }
        commits
    }

    fn inspect(&self, tasks: &[Task], commits: &[String]) {
        within(Duration::from_secs(10), || self.rig.processes().is_empty().then_some(()));
        self.expect(self.rig.processes().is_empty(), || "a process survives".into());
        let git = |arguments: &[&str]| self.rig.git("work", arguments);
        git(&["fsck", "--strict", "--no-dangling"]);
        let (subjects, lines) =
            (git(&["log", "--format=%s", "main"]), git(&["show", "main:lines"]));
        let files = git(&["ls-tree", "--name-only", "main"]);
        let count = |text: &str, name: &str| text.lines().filter(|line| *line == name).count();
        for task in tasks {
            let found = [&subjects, &lines, &files].map(|text| count(text, &task.name));
            let expected = [usize::from(!task.is_bad()); 3];
            self.expect(found == expected, || format!("{} is there {found:?} times", task.name));
        }
        for name in commits {
            self.expect(count(&subjects, name) + count(&files, name) == 2, || {
                format!("{name} is lost")
            });
        }
        let status = git(&["status", "--short"]);
        let others =
            Vec::from_iter(status.lines().filter(|line| !line[3..].starts_with("person-")));
        let is_whole = others == [" M edited"] && self.rig.contents("work/edited") == UNCOMMITTED;
        self.expect(is_whole, || format!("the checkout has {others:?}"));
        for lock in ["index.lock", "HEAD.lock", "packed-refs.lock", "refs/heads/main.lock"] {
            self.expect(!self.rig.cwd.join(".git").join(lock).exists(), || {
                format!("{lock} is left")
            });
        }
    }

    fn git(&self, arguments: &[&str]) -> Option<String> {
        let output = self.rig.command("git").current_dir(&self.rig.cwd).args(arguments).output();
        let output = output.expect("git is installed");
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
    }

    fn expect(&self, holds: bool, fault: impl FnOnce() -> String) {
        self.faults.lock().expect("no panic holds the lock").extend((!holds).then(fault));
    }
}

impl Task {
    fn is_bad(&self) -> bool {
        self.name.starts_with("bad")
    }
}
