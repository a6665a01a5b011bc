//! On a real pseudo-terminal, made by util-linux's `script`.

use std::fs::File;

use bridge_tests::locations::bridge_binary;

use super::*;

/// Would set the title, clear the screen twice over, and reverse what follows.
const TRICKS: &str = "\u{1b}]0;title\u{7}\u{1b}[9J\u{9b}9J\u{202e}";
const SPELLED_OUT: &str = r"\u001b]0;title";

struct Terminal<'a> {
    rig: &'a Rig,
    child: Child,
}

impl<'a> Terminal<'a> {
    fn open(rig: &'a Rig, (columns, rows): (u16, u16), arguments: &[&str]) -> Self {
        let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
        let binary = bridge_binary();
        let words = [binary.to_str().unwrap()].into_iter().chain(arguments.iter().copied());
        let line = words.map(quoted).collect::<Vec<_>>().join(" ");
        let mut script = rig.command("script");
        script.args(["--quiet", "--return", "/dev/null", "--command"]);
        script.arg(format!("stty cols {columns} rows {rows}; exec {line}"));
        script.current_dir(&rig.cwd).env("TERM", "xterm").stdin(Stdio::piped());
        Self {
            rig,
            child: script.stdout(File::create(rig.path("screen")).unwrap()).spawn().unwrap(),
        }
    }

    fn press(&mut self, keys: &str) {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    fn await_text(&self, text: &str) {
        eventually(&format!("the terminal shows {text:?}"), || self.shown().contains(text));
    }

    /// All that was sent to the terminal.
    fn shown(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.rig.path("screen")).unwrap()).into()
    }

    #[track_caller]
    fn exited(mut self, code: i32) -> String {
        let status = eventually_some("the command exits", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}", self.shown());
        self.shown()
    }
}

#[test]
fn no_command_passes_an_agents_escape_sequence_on() {
    let rig = Rig::new(Backend::FakePi);
    rig.commit_workspace();
    let steps = [rig.backend.write(format!("a{TRICKS}"), TRICKS), Step::text(TRICKS)];
    let check = |shown: String| {
        assert_has(&shown, &[SPELLED_OUT]);
        let tricks = ["\u{1b}]", "\u{7}", "\u{1b}[9J", "\u{9b}", "\u{202e}"];
        assert!(!tricks.iter().any(|trick| shown.contains(trick)), "{shown:?}");
    };
    for arguments in [
        &["run", "--label", TRICKS, &script(&steps)][..],
        &["ps"],
        &["ps", "--json"],
        &["show", TRICKS],
        &["show", TRICKS, "--result"],
        &["show", TRICKS, "--diff"],
        &["logs", TRICKS],
        &["logs", TRICKS, "--json"],
        &["cancel", TRICKS],
    ] {
        check(Terminal::open(&rig, (200, 24), arguments).exited(0));
    }
    check(Terminal::open(&rig, (200, 24), &["run", "--cwd", TRICKS, "hello"]).exited(1));
    let mut top = Terminal::open(&rig, (200, 24), &["top"]);
    top.await_text("quit");
    top.press("q");
    check(top.exited(0));
}

#[test]
fn no_color_is_obeyed() {
    let mut rig = Rig::new(Backend::Echo);
    cli(&rig, &["run", "hello"]).exited(0);
    let has_colour =
        |rig: &Rig| Terminal::open(rig, (80, 24), &["ps"]).exited(0).contains('\u{1b}');
    assert!(has_colour(&rig));
    rig.set_env("NO_COLOR", "1");
    assert!(!has_colour(&rig));
}

#[test]
fn typing_ahead_approves_nothing_and_ctrl_c_cancels_at_the_prompt() {
    let rig = Rig::new(Backend::FakePi);
    let gate = rig.gate();
    let steps = [rig.backend.shell("touch a").after(&gate), rig.backend.shell("touch b")];
    let mut run = Terminal::open(&rig, (80, 24), &["run", "--approvals", "ask", &script(&steps)]);
    gate.await_arrivals(1);
    run.press("no, too early\n");
    run.await_text("too early");
    // By the second redrawing of the status line, the input has been read.
    let frames = run.shown().matches("working").count();
    eventually("it has been redrawn", || run.shown().matches("working").count() > frames + 1);
    gate.open();
    run.await_text("Allow it?");
    run.press("y\n");
    run.await_text("touch b");
    run.press("\u{3}");
    assert_has(&run.exited(130), &["cancelled"]);
    assert_eq!(rig.listing("work"), ["a"]);
}

#[test]
fn a_follow_up_asks_the_person_as_its_thread_did() {
    let rig = Rig::new(Backend::FakePi);
    cli(&rig, &["run", "--approvals", "ask", "--label", "first", &script(&[])]).success();
    let task = script(&[rig.backend.shell("touch a")]);
    let mut run = Terminal::open(&rig, (80, 24), &["run", "--thread", "first", &task]);
    run.await_text("Allow it?");
    run.press("y\n");
    run.exited(0);
    assert_eq!(rig.listing("work"), ["a"]);
}

#[test]
fn top_cancels_the_selected_run_and_restores_the_terminal() {
    let rig = Rig::new(Backend::FakePi);
    let bridge = rig.open();
    let (older, _gate) = rig.hold(&bridge, json!({"label": "修复登录"}));
    let (newer, _gate) = rig.hold(&bridge, json!({"cwd": rig.outside}));
    for size in [(1, 1), (12, 4), (300, 100)] {
        let mut top = Terminal::open(&rig, size, &["top"]);
        top.await_text("\u{1b}[?25l");
        top.press("cn\u{1b}[6~q");
        assert_has(&top.exited(0), &["\u{1b}[?1049l"]);
    }
    let mut top = Terminal::open(&rig, (80, 24), &["top"]);
    top.await_text("quit");
    top.press("jcy");
    assert_ended(&bridge.finish(&older), "cancelled");
    top.press("q");
    top.exited(0);
    assert_eq!(bridge.snapshot(&newer)["status"], "running");
}

#[test]
fn in_top_a_person_denies_approves_reads_the_diff_lands_and_discards() {
    let rig = Rig::new(Backend::FakePi);
    rig.commit_workspace();
    let bridge = rig.open();
    let unwanted = rig.run(&bridge, &[rig.backend.write("b", "x")], json!({"worktree": true}));
    let steps = ["touch forbidden", "echo $((6 * 7))th > a"].map(|it| rig.backend.shell(it));
    let run = rig.start(&bridge, &steps, json!({"worktree": true, "approvals": "ask"}));
    bridge.until_status(&run, "needs_input");
    // Only what changes is drawn again, so each step has a new `top`.
    let act = |seen: &str, keys: &str, is_done: &dyn Fn(&Terminal) -> bool| {
        let mut top = Terminal::open(&rig, (120, 40), &["top"]);
        top.await_text(seen);
        top.press(keys);
        eventually(&format!("{keys:?} has worked"), || is_done(&top));
        top.press("q");
        top.exited(0);
    };
    let asked = || bridge.snapshot(&run)["pendingRequests"].to_string();
    act("forbidden", "nno, quitx\u{7f}\r", &|_| asked().contains("7))th"));
    assert_has(&cli(&rig, &["transcript", short_id(&run)]).success(), &["no, quit\n"]);
    act("7))th", "ay", &|_| is_terminal(&bridge.snapshot(&run)));
    act("quit", "d", &|top| top.shown().contains("42th"));
    act("quit", "ly", &|_| rig.git("work", &["ls-tree", "--name-only", "main"]) == "a\n");
    act("quit", "\u{1b}[Fxy", &|_| bridge.snapshot(&unwanted)["worktree"]["removed"] == true);
}
