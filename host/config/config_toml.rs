//! `config.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde::Deserialize;
use toml::Spanned;

use super::limits::Limits;
use super::{Project, expand_home, line_at, located, read_text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// Directories whose own agent configuration may load.
    pub trusted_projects: Vec<PathBuf>,
    /// Variables that commands get though their names suggest a secret. `*` matches anything.
    pub pass_variables: Vec<String>,
    /// A program and its arguments, started when a run needs the person or ends.
    pub notify: Vec<String>,
    pub sandbox: SandboxConfig,
    pub backends: BTreeMap<String, BackendConfig>,
    pub limits: Limits,
    pub projects: Vec<(PathBuf, Project)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SandboxConfig {
    /// What every run's commands may write besides its roots, such as a build cache.
    pub writable: Vec<PathBuf>,
}

/// A further backend, or additions to one that exists. The lists of paths are written as in a manifest.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct BackendConfig {
    pub adapter: Option<String>,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub reference: Vec<String>,
    pub scratch: Vec<String>,
    pub writable: Vec<String>,
    pub protected: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenConfig {
    trusted_projects: Vec<Spanned<String>>,
    pass_variables: Vec<String>,
    notify: Vec<String>,
    sandbox: WrittenSandbox,
    backends: BTreeMap<String, BackendConfig>,
    limits: Limits,
    projects: BTreeMap<Spanned<String>, Project>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct WrittenSandbox {
    writable: Vec<Spanned<String>>,
}

impl Config {
    pub fn load(path: &Path, home: &Path) -> Result<Config> {
        let text = read_text(path)?;
        let error_at = |offset: usize, message: &str| {
            anyhow!(located(path, line_at(text.as_bytes(), offset), message))
        };
        let written: WrittenConfig = toml::from_str(&text).map_err(|error| {
            error_at(error.span().map_or(0, |span| span.start), &without_value(error.message()))
        })?;
        let absolute = |key: &str, paths: &[Spanned<String>]| -> Result<Vec<PathBuf>> {
            let advice =
                format!("a path in `{key}` is relative; give it in full, or start it with ~/");
            paths
                .iter()
                .map(|written| {
                    Some(expand_home(written.get_ref(), home))
                        .filter(|path| path.is_absolute())
                        .ok_or_else(|| error_at(written.span().start, &advice))
                })
                .collect()
        };
        let (tops, projects): (Vec<_>, Vec<_>) = written.projects.into_iter().unzip();
        Ok(Config {
            trusted_projects: absolute("trusted_projects", &written.trusted_projects)?,
            pass_variables: written.pass_variables,
            notify: (written.notify.iter())
                .map(|word| match word.starts_with("~/") {
                    true => crate::paths::text(&expand_home(word, home)),
                    false => word.clone(),
                })
                .collect(),
            sandbox: SandboxConfig {
                writable: absolute("sandbox.writable", &written.sandbox.writable)?,
            },
            backends: written.backends,
            limits: written.limits,
            projects: absolute("projects", &tops)?.into_iter().zip(projects).collect(),
        })
    }
}

/// Serde quotes a value of the wrong type, so only what it expected is kept.
fn without_value(message: &str) -> String {
    if !["invalid type", "invalid value"].iter().any(|start| message.starts_with(start)) {
        return message.to_owned();
    }
    let expected = match message.rsplit_once(", expected ").map(|(_, expected)| expected) {
        Some("a sequence") => "an array, like [\"a\", \"b\"]",
        Some("a map") => "a table, like { NAME = \"value\" }",
        Some(number) if number.starts_with("a nonzero") => "a whole number above 0",
        Some("a string") => "a string in quotes",
        Some(expected) => expected,
        None => "of another type",
    };
    format!("this value must be {expected}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::file_with;

    fn load(text: &str) -> Result<Config> {
        Config::load(&file_with(text), &std::env::temp_dir())
    }

    #[test]
    fn an_empty_file_gives_the_defaults() {
        assert_eq!(load("").unwrap(), Config::default());
    }

    #[test]
    fn every_section_is_read() {
        let text = "\u{feff}trusted_projects = ['~/code']\r\npass_variables = ['A_*']\r\n[sandbox]\r\nwritable = ['~']\r\n\
                    [backends.mine]\r\nadapter = 'acp'\r\ncommand = ['agent', '--acp']\r\nenv = { A = '1' }\r\n";
        let backend = BackendConfig {
            adapter: Some("acp".into()),
            command: vec!["agent".into(), "--acp".into()],
            env: [("A".into(), "1".into())].into(),
            ..BackendConfig::default()
        };
        let expected = Config {
            trusted_projects: vec![std::env::temp_dir().join("code")],
            limits: Limits::default(),
            pass_variables: vec!["A_*".into()],
            sandbox: SandboxConfig { writable: vec![std::env::temp_dir()] },
            backends: [("mine".into(), backend)].into(),
            ..Config::default()
        };
        assert_eq!(load(text).unwrap(), expected);
    }

    #[test]
    fn a_mistake_is_given_with_its_line_and_without_its_value() {
        for (text, expected) in [
            ("\ntrusted = ['s3cret']", "line 2: unknown field `trusted`, expected one of"),
            ("[backends.a]\n\ncomand = ['s3cret']", "line 3: unknown field `comand`"),
            ("[backends.a]\ncommand = 'a, expected s3cret'", "line 2: this value must be an array"),
            ("[backends.a]\nenv = 's3cret'", "line 2: this value must be a table"),
            ("[backends.a.env]\nKEY = 531337", "line 2: this value must be a string"),
            ("[backends.a.env]\nKEY = 5313375313375313375313370", "line 2: "),
            ("[backends.a.env]\nKEY = s3cret", "line 2: "),
            ("[backends.a.env]\nKEY = \"s3cret", "line 2: "),
            ("sandbox = 's3cret'", "line 1: this value must be a table"),
            (
                "[sandbox]\nwritable = [\n'~',\n's3cret']",
                "line 4: a path in `sandbox.writable` is relative",
            ),
        ] {
            let error = format!("{:#}", load(text).unwrap_err());
            assert!(error.contains(expected), "{error}");
            assert!(!error.contains("s3cret") && !error.contains("531337"), "{error}");
        }
    }
}
