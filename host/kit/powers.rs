//! What a manifest lets an adapter and its agent do, and how two manifests compare.

use std::path::Path;

use crate::plugins::manifest::{ConfinedBy, Manifest, McpEntries};

const READ: &str = "read";
const WRITE: &str = "read and write";
const PROTECTED: &str = "keep read-only, in the kernel sandbox";

#[derive(PartialEq)]
pub struct Power {
    verb: &'static str,
    /// Empty where the verb says it all.
    object: String,
}

/// Everything in a manifest that gives the adapter, or its agent, some power.
pub fn of(manifest: &Manifest) -> Vec<Power> {
    let mut programs: Vec<_> = manifest.program.iter().map(|entry| entry.path.clone()).collect();
    if manifest.configured_only {
        programs = vec!["the command that config.toml gives".into()];
    }
    let (grants, agent) = (&manifest.grants, &manifest.agent);
    let renewed =
        |(file, fields): (&String, &Vec<String>)| format!("{file} ({})", fields.join(" "));
    let logins: Vec<_> = agent.logins.iter().map(renewed).collect();
    let lists = [
        ("start, as you and with any arguments", &programs),
        ("read the variables", &grants.variables),
        (READ, &grants.read),
        (WRITE, &grants.write),
        ("let its agent read, outside a run's roots", &agent.reference),
        ("let its agent write, in the kernel sandbox", &agent.writable),
        ("let its agent's commands write", &manifest.commands.writable),
        ("let its agent renew the login in", &logins),
        (PROTECTED, &agent.protected),
    ];
    let listed = lists.into_iter().flat_map(|(verb, objects)| {
        objects.iter().map(move |object| Power { verb, object: spelled_out(object, manifest) })
    });
    let switches = [
        ("send HTTP to one loopback port, which the host picks", grants.http),
        ("see the mcp.json entries that a run names, keys too", manifest.mcp != McpEntries::None),
        (
            "leave the confining of commands to its agent",
            manifest.commands.confined_by == Some(ConfinedBy::Agent),
        ),
        ("keep files in a folder of its own", true),
    ];
    let switched = switches.into_iter().filter(|(_, is_on)| *is_on);
    let mut powers: Vec<_> =
        listed.chain(switched.map(|(verb, _)| Power { verb, object: String::new() })).collect();
    powers.dedup();
    powers
}

/// What `new` may do and `old` may not, in words.
pub fn gained(old: &Manifest, new: &Manifest) -> Vec<String> {
    let (old, new) = (of(old), of(new));
    let is_limit = |power: &&Power| power.verb == PROTECTED;
    let is_beyond =
        |power: &Power, others: &[Power]| !others.iter().any(|other| other.covers(power));
    let added = new.iter().filter(|power| !is_limit(power) && is_beyond(power, &old));
    let lifted = old.iter().filter(is_limit).filter(|limit| is_beyond(limit, &new));
    let lifted = lifted.map(|limit| format!("no longer {PROTECTED}: {}", limit.object));
    lines(added).into_iter().chain(lifted).collect()
}

/// One for each verb.
pub fn lines<'a>(powers: impl IntoIterator<Item = &'a Power>) -> Vec<String> {
    let powers: Vec<_> = powers.into_iter().collect();
    let line = |alike: &[&Power]| {
        let objects: Vec<_> = alike.iter().map(|power| power.object.as_str()).collect();
        match objects[..] {
            [""] => alike[0].verb.into(),
            _ => format!("{}: {}", alike[0].verb, objects.join(", ")),
        }
    };
    powers.chunk_by(|one, other| one.verb == other.verb).map(line).collect()
}

impl Power {
    fn covers(&self, other: &Self) -> bool {
        let is_about_files =
            matches!((self.verb, other.verb), (READ | WRITE, READ) | (WRITE, WRITE));
        // Either of these could lead out of the folder again.
        let stays_inside =
            |rest: &Path| !["..", "$"].iter().any(|way| rest.to_string_lossy().contains(way));
        let is_inside =
            || Path::new(&other.object).strip_prefix(&self.object).is_ok_and(stays_inside);
        self == other || is_about_files && !self.object.is_empty() && is_inside()
    }
}

/// With `[paths]` put in, as a change there changes the grant.
fn spelled_out(template: &str, manifest: &Manifest) -> String {
    let mut text = template.to_owned();
    let mut unseen: Vec<_> = manifest.paths.iter().collect();
    // Each entry is spelled out once, so that entries which name each other cannot swell the text.
    while let Some(at) =
        unseen.iter().position(|(name, _)| text.contains(&format!("${{paths.{name}}}")))
    {
        let (name, path) = unseen.remove(at);
        text = text.replacen(&format!("${{paths.{name}}}"), path, 1);
    }
    if text.contains("${paths.") {
        let rest = manifest.paths.iter().map(|(name, path)| format!("{name} = {path}"));
        text += &format!(" (where {})", rest.collect::<Vec<_>>().join(", "));
    }
    text
}

/// Sorts as semantic versions do, and takes `1.2` for `1.2.0`.
pub fn version_order(version: &str) -> impl Ord {
    fn parts(text: &str) -> Vec<Result<u64, String>> {
        text.split('.').map(|part| part.parse().map_err(|_| part.to_owned())).collect()
    }
    let version = version.trim_start_matches('v').split('+').next().unwrap_or_default();
    let (release, preview) = version.split_once('-').unwrap_or((version, ""));
    let mut release = parts(release);
    while release.pop_if(|last| *last == Ok(0)).is_some() {}
    (release, preview.is_empty(), parts(preview))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_by_number_and_a_preview_comes_first() {
        let rising =
            ["0.9", "1.0.0-alpha", "1.0.0-rc.9", "1.0.0-rc.10", "1", "v1.0.1", "1.9", "1.10"];
        assert!(rising.map(version_order).is_sorted_by(|one, other| one < other));
        assert!(version_order("1.2") == version_order("1.2.0+build"));
    }

    #[test]
    fn only_what_reaches_further_is_gained() {
        let gains = |old: &str, new: &str| {
            let parse =
                |text| Manifest::parse(&format!("name='a'\nversion='1'\napi='1.0'\n{text}"));
            gained(&parse(old).unwrap(), &parse(new).unwrap())
        };
        let old = "paths.p='~/a'\ngrants.write=['${paths.p}']\nagent.protected=['~/a/x']";
        for (new, expected) in [
            (old.into(), vec![]),
            (old.replace("write=['${paths.p}']", "read=['~/a/b']"), vec![]),
            (old.replace("p='~/a'", "p='~'"), vec!["read and write: ~"]),
            (old.replace("p}'", "p}/..'"), vec!["read and write: ~/a/.."]),
            (old.replace("p}'", "p}b'"), vec!["read and write: ~/ab"]),
            (old.replace("p}'", "p}/${UP}'"), vec!["read and write: ~/a/${UP}"]),
            (
                old.replace("'~/a/x'", ""),
                vec!["no longer keep read-only, in the kernel sandbox: ~/a/x"],
            ),
            (format!("{old}\ngrants.variables=['A','B']"), vec!["read the variables: A, B"]),
        ] {
            assert_eq!(gains(old, &new), expected, "{new}");
        }
        let hidden = |path| format!("paths.p='{path}'\ngrants.read=['${{paths.p:-x}}']");
        assert_eq!(gains(&hidden("~/a"), &hidden("/")), ["read: ${paths.p:-x} (where p = /)"]);
    }
}
