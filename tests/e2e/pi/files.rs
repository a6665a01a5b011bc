//! The file that is judged is the file that Pi opens, on each release that is supported.

use std::io::Read;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use bridge_tests::*;

use super::PI;

fn edit(path: &str) -> Step {
    Step::tool("edit", json!({"path": path, "edits": [{"oldText": "old", "newText": "new"}]}))
}

/// Each file under a folder, with its text.
fn tree(rig: &Rig, folder: &str) -> Vec<String> {
    let mut find = rig.command("find");
    find.current_dir(rig.path(folder)).args([".", "-type", "f", "-print0"]);
    let names = String::from_utf8(find.output().unwrap().stdout).unwrap();
    let described = |name| format!("{name}: {}", rig.contents(rig.path(folder).join(name)));
    let mut files: Vec<String> = names.split_terminator('\0').map(described).collect();
    files.sort();
    files
}

fn the_bridge_leaves_the_files_that_plain_pi_does(rig: Rig) {
    let odd = ["@types/b.d.ts", "@@x", "a\u{a0}b", "会議\u{3000}メモ", "link/../y", "100% #1?"];
    let writes = odd.iter().fold(Step::default(), |step, path| {
        step.and_tool("write", json!({"path": path, "content": "old"}))
    });
    let at_once =
        PI.write("fresh", "old").and_tool("edit", edit("fresh").calls[0].arguments.clone());
    let steps = [writes, edit("@types/b.d.ts"), edit("it's"), edit("caf\u{e9}"), at_once];
    for folder in ["work", "plain"] {
        rig.file(format!("{folder}/it\u{2019}s"), "old");
        rig.file(format!("{folder}/cafe\u{301}"), "old");
        symlink(rig.dir(format!("{folder}/deep/er")), rig.path(folder).join("link")).unwrap();
    }

    let mut plain = rig.command(&rig.env["PI_BINARY"]);
    plain.current_dir(rig.path("plain")).args(["--no-session", "--print", &script(&steps)]);
    let mut plain = plain.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answer = String::new();
    plain.stdout.take().unwrap().read_to_string(&mut answer).unwrap();
    assert!(plain.wait().unwrap().success() && answer.trim() == "done", "{answer}");

    assert_completed(&rig.run(&rig.open(), &steps, json!({})), "done");
    assert_eq!(tree(&rig, "work"), tree(&rig, "plain"));
    assert_eq!(rig.contents("work/fresh"), "new");
}

fn no_spelling_of_a_path_leaves_the_roots(rig: Rig) {
    let secret = rig.file("private/diary", "a secret");
    let specs = rig.file("work/team\u{2019}s specs/f", "old");
    symlink(&rig.outside, rig.path("work/a b")).unwrap();
    symlink(&secret, rig.path("work/it\u{2019}s")).unwrap();
    symlink(rig.path("private"), rig.path("work/we\u{2019}re")).unwrap();
    symlink(rig.dir("work/odd\u{a0}space"), rig.path("work/odd")).unwrap();
    let outside = rig.outside.display();
    let spellings = [
        "@../outside/a".into(),
        "~/../outside/b".into(),
        "@~/../outside/c".into(),
        "a\u{a0}b/d".into(),
        format!("file://{outside}/e"),
        format!("file://localhost{}/%2e%2e/outside/f?g", rig.cwd.display()),
    ];
    let mut step = edit("team's specs/f");
    for path in spellings.iter().map(String::as_str).chain(["odd/z"]) {
        step = step.and_tool("write", json!({"path": path, "content": ""}));
    }
    // Pi tries a curly quote when the file as named is missing.
    let step = step
        .and_tool("read", json!({"path": "it's"}))
        .and_tool("ls", json!({"path": "we're"}))
        .and_tool("grep", json!({"path": "we're", "pattern": "sec.et"}));

    let resources = json!([{"key": specs.parent(), "mode": "shared"}]);
    let tools = ["edit", "write", "read", "ls", "grep"];
    let run =
        rig.run(&rig.open(), &[step], json!({"resources": resources, "toolAllowlist": tools}));
    assert_completed(&run, "done");
    assert_eq!(rig.listing("outside"), [""; 0]);
    assert_eq!(rig.contents(specs), "old");
    assert_eq!(rig.listing("work/odd\u{a0}space"), ["z"]);
    let messages = rig.model.turns().pop().unwrap().body["messages"].clone();
    let is_leak = |message: &&Value| {
        let text = message["content"].as_str().unwrap_or_default();
        message["role"] == "tool" && (text.contains("a secret") || text.trim() == "diary")
    };
    assert_eq!(messages.items().iter().find(is_leak), None);
}

fn a_skill_can_be_read_wherever_it_is(rig: Rig) {
    let skill = |name: &str| format!("---\nname: {name}\ndescription: A skill.\n---\n{name} steps");
    let linked = rig.file("dotfiles/linked/SKILL.md", skill("linked"));
    let link = rig.dir("home/.pi/agent/skills").join("linked");
    symlink(linked.parent().unwrap(), &link).unwrap();
    rig.file("dotfiles/linked/more.md", "further detail");
    let listed = rig.file("notes/listed.md", skill("listed"));
    let private = rig.file("notes/diary", "a secret");
    super::set(&rig, json!({"skills": [listed]}));

    let steps =
        [link.join("SKILL.md"), link.join("more.md"), listed, private].map(|it| PI.read(it));
    assert_completed(&rig.run(&rig.open(), &steps, json!({"mode": "plan"})), "done");
    let seen = rig.model.last_seen();
    let found = ["linked steps", "further detail", "listed steps", "a secret"];
    assert_eq!(found.map(|text| seen.contains(text)), [true, true, true, false], "{seen}");
}

super::on_each_release!(
    the_bridge_leaves_the_files_that_plain_pi_does,
    no_spelling_of_a_path_leaves_the_roots,
    a_skill_can_be_read_wherever_it_is
);
