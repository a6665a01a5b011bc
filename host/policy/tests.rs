use std::fs;
use std::os::unix::fs::symlink;

use super::*;
use crate::paths;

fn policy(base: &Path) -> Policy {
    let root = |name, exclusive| Root { path: base.join(name), exclusive };
    Policy {
        roots: vec![root("work", true), root("work/specs", false), root("work/specs/out", true)],
        references: vec![base.join("notes/tool-*")],
        protected: vec![base.join("work/state")],
        ..Policy::default()
    }
}

/// One letter for each kind of request: allowed, to be asked (?), or denied.
fn verdicts(policy: &Policy) -> String {
    let path = |name| vec![Path::new("/b").join(name)];
    let needs = [
        Need::Read(path("work/specs/a")),
        Need::Write(path("work/a")),
        Need::Write(path("work/specs/a")),
        Need::Write(path("work/specs/out/a")),
        Need::Read(path("notes/tool-1.log")),
        Need::Read(path("notes/other")),
        Need::Write(path("workshop/a")),
        Need::Write(path("work/state/a")),
        Need::Shell,
        Need::Tool { read_only: true },
        Need::Tool { read_only: false },
        Need::Question,
    ];
    let letter = |need| match policy.judge(&["tool"], need) {
        Verdict::Allow => 'a',
        Verdict::Ask => '?',
        Verdict::Deny(_) => 'd',
    };
    needs.iter().map(letter).collect()
}

#[test]
fn each_kind_of_run_gets_its_column_of_the_table() {
    let with = |read_only, sandboxed, escalates| {
        verdicts(&Policy { read_only, sandboxed, escalates, ..policy(Path::new("/b")) })
    };
    assert_eq!(with(false, false, false), "aadaadddaaad");
    assert_eq!(with(true, false, false), "adddaddddadd");
    assert_eq!(with(true, true, false), "adddadddaadd");
    assert_eq!(with(false, false, true), "aadaa??d?aa?");
    assert_eq!(with(true, false, true), "addda?dddad?");
    assert_eq!(with(false, true, true), "aadaa?dd?aa?");
}

#[test]
fn another_spelling_meets_each_restriction_and_gains_nothing() {
    let policy = Policy { names: Names::Apple, ..policy(Path::new("/b")) };
    let may_write = |path: &str| policy.judge(&["write"], &Need::Write(vec![path.into()]));
    assert_eq!(may_write("/b/work/A"), Verdict::Allow);
    for path in ["/b/work/SPECS/a", "/b/work/\u{17f}tate/a", "/b/WORK/a", "/b/work/specs/OUT/a"] {
        assert!(matches!(may_write(path), Verdict::Deny(_)), "{path}");
    }
}

#[test]
fn tool_lists_ignore_case_and_denials_win() {
    let list = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    let policy = Policy {
        allowed_tools: list(&["Edit", "mcp__*"]),
        denied_tools: list(&["MCP__db__*"]),
        ..Policy::default()
    };
    assert!(policy.admits(&["patch", "edit"]) && policy.admits(&["mcp__docs__find"]));
    assert!(!policy.admits(&["bash"]) && !policy.admits(&["mcp__db__drop"]));
}

#[test]
fn one_bad_path_denies_the_whole_request() {
    let policy = Policy { escalates: true, ..policy(Path::new("/b")) };
    let write = |paths: &[&str]| {
        policy.judge(&["write"], &Need::Write(paths.iter().map(PathBuf::from).collect()))
    };
    assert_eq!(write(&["/b/work/a", "/elsewhere"]), Verdict::Ask);
    assert!(matches!(write(&["/elsewhere", "/b/work/specs/a"]), Verdict::Deny(_)));
    assert!(matches!(write(&[]), Verdict::Deny(_)));
}

/// The kernel is the oracle: each generated path is really written, and found again.
#[test]
fn a_write_is_allowed_exactly_when_it_would_land_in_an_exclusive_root() {
    const FOLDERS: [&str; 6] =
        ["work", "work/a", "work/specs", "work/specs/out", "work/state", "far"];
    const NAMES: [&str; 12] =
        ["..", ".", "a", "specs", "out", "state", "work", "far", "l0", "l1", "l2", "new"];
    let (mut allowed, mut denied) = (0, 0);
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let scratch = tempfile::tempdir().unwrap();
        let base = paths::real(scratch.path()).unwrap().join("1/2/3/4");
        FOLDERS.iter().for_each(|folder| fs::create_dir_all(base.join(folder)).unwrap());
        let mut walk = |steps: usize| -> PathBuf {
            (0..random.usize(1..=steps)).map(|_| NAMES[random.usize(..NAMES.len())]).collect()
        };
        for (index, folder) in FOLDERS.iter().cycle().take(18).enumerate() {
            let target =
                if index % 5 < 2 { base.join(FOLDERS[index * 7 % 5 + 1]) } else { walk(2) };
            symlink(target, base.join(folder).join(format!("l{}", index / 6))).unwrap();
        }
        let policy = policy(&base);
        for _ in 0..150 {
            let path = base.join("work").join(walk(4));
            let Ok(judged) = paths::real(&path) else {
                assert!(fs::metadata(&path).is_err(), "seed {seed}: {path:?} is no loop");
                continue;
            };
            if !judged.starts_with(scratch.path().canonicalize().unwrap())
                || fs::write(&path, "").is_err()
            {
                continue;
            }
            let landed = path.canonicalize().unwrap();
            fs::remove_file(&landed).unwrap();
            assert_eq!(judged, landed, "seed {seed}: {path:?}");
            let inside = |folder| landed.starts_with(base.join(folder));
            let writable = inside("work/specs/out")
                || inside("work") && !inside("work/specs") && !inside("work/state");
            let verdict = policy.judge(&["write"], &Need::Write(vec![judged]));
            assert_eq!(verdict == Verdict::Allow, writable, "seed {seed}: {path:?}");
            *if writable { &mut allowed } else { &mut denied } += 1;
        }
    }
    assert!(allowed > 100 && denied > 100, "{allowed} allowed, {denied} denied");
}

#[test]
#[cfg(target_os = "linux")]
fn a_link_that_differs_for_each_process_is_refused() {
    assert!(paths::real(Path::new("/proc/self/cwd/a")).is_err());
}

#[test]
fn the_agents_own_rule_only_tightens_a_verdict() {
    let heeded = |escalates, verdict| {
        Policy { escalates, ..Policy::default() }.heed(verdict, Some("git push*"))
    };
    assert!(
        matches!(heeded(false, Verdict::Allow), Verdict::Deny(reason) if reason.contains("git push*"))
    );
    assert_eq!(heeded(true, Verdict::Allow), Verdict::Ask);
    assert_eq!(heeded(true, deny("no")), deny("no"));
    assert_eq!(Policy::default().heed(Verdict::Allow, None), Verdict::Allow);
}
