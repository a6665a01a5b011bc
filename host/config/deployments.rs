//! The model deployments file: how to start and stop each local model server.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::{Document, Fields, Mistake};
use super::{expand_home, read_text};

const SECTION: &str = "deployments";
const FILE_KEYS: &[&str] = &["$schema"];
const ENTRY_KEYS: &[&str] = &[
    "start",
    "stop",
    "healthUrl",
    "cwd",
    "startupTimeoutSeconds",
    "idleTimeoutSeconds",
    "commandTimeoutSeconds",
    "stopOnBridgeExit",
    "description",
];
const STARTUP_SECONDS: RangeInclusive<u64> = 1..=3600;
const IDLE_SECONDS: RangeInclusive<u64> = 0..=86_400;
const COMMAND_SECONDS: RangeInclusive<u64> = 1..=1800;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    /// A program and its arguments, never empty; likewise `stop`.
    pub start: Vec<String>,
    pub stop: Vec<String>,
    pub health_url: String,
    pub cwd: Option<PathBuf>,
    pub startup_timeout: Duration,
    pub idle_timeout: Duration,
    pub command_timeout: Duration,
    pub stop_on_bridge_exit: bool,
}

impl Deployment {
    /// The deployment for `key`, which is `provider/model`. A mistake stops only the models that it concerns.
    pub fn find(path: &Path, key: &str) -> Result<Option<Deployment>> {
        let text = read_text(path)?;
        let mentioned = text.replace("\\/", "/").contains(key);
        let document = match Document::parse(path, &text, SECTION) {
            Err(_) if !mentioned => return Ok(None),
            parsed => parsed?,
        };
        if mentioned && let Some(problem) = document.misnamed_section(FILE_KEYS) {
            bail!(problem);
        }
        let entry = document.entries.get(key).map(|entry| Deployment::parse(key, entry));
        entry.transpose().map_err(|mistake| anyhow!(document.describe(key, &mistake)))
    }

    pub fn problems(path: &Path) -> Vec<String> {
        let document = match read_text(path).and_then(|text| Document::parse(path, &text, SECTION))
        {
            Ok(document) => document,
            Err(error) => return vec![format!("{error:#}")],
        };
        let entries = document.entries.iter();
        entries
            .filter_map(|(key, entry)| {
                Some(document.describe(key, &Deployment::parse(key, entry).err()?))
            })
            .chain(document.misnamed_section(FILE_KEYS))
            .collect()
    }

    fn parse(key: &str, entry: &Value) -> Result<Deployment, Mistake> {
        if !key.contains('/') {
            return Err(Mistake::in_entry("name it \"provider/model\""));
        }
        let fields = Fields::of(entry)?;
        if let Some(mistake) = fields.unknown_key(ENTRY_KEYS) {
            return Err(mistake);
        }
        let command = |key: &str| {
            fields.required(
                key,
                "an array of strings: a program, then its arguments",
                |words: Vec<String>| {
                    words.first().is_some_and(|program| !program.is_empty()).then_some(words)
                },
            )
        };
        // Files written for the Python bridge rely on quoted numbers being read, and on clamping.
        let seconds = |key: &str, default: u64, range: RangeInclusive<u64>| {
            let written = fields.checked(key, "a number of seconds", |value: Value| {
                value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
            })?;
            let seconds = written.map_or(default, |seconds| seconds as u64);
            Ok(Duration::from_secs(seconds.clamp(*range.start(), *range.end())))
        };
        let cwd = fields.checked("cwd", "a directory's path", |text: Option<String>| match text
            .as_deref()
        {
            None | Some("") => Some(None),
            Some(text) => {
                std::path::absolute(expand_home(text, &std::env::home_dir()?)).ok().map(Some)
            }
        })?;
        Ok(Deployment {
            start: command("start")?,
            stop: command("stop")?,
            health_url: fields.http_url("healthUrl")?,
            cwd: cwd.flatten(),
            startup_timeout: seconds("startupTimeoutSeconds", 1800, STARTUP_SECONDS)?,
            idle_timeout: seconds("idleTimeoutSeconds", 600, IDLE_SECONDS)?,
            command_timeout: seconds("commandTimeoutSeconds", 180, COMMAND_SECONDS)?,
            stop_on_bridge_exit: fields
                .optional("stopOnBridgeExit", "true or false")?
                .unwrap_or(true),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::file_with;

    const GOOD: &str =
        r#""start": ["up", "-d"], "stop": ["down"], "healthUrl": "http://127.0.0.1:1/""#;

    /// A good entry `p/good`, and `p/m` from line 3 on.
    fn file(fields: &str) -> tempfile::TempPath {
        file_with(format!(
            "\u{feff}{{\"deployments\": {{\r\n\"p/good\": {{{GOOD}}},\r\n\"p/m\": {{{fields}}}}}}}"
        ))
    }

    #[test]
    fn omitted_keys_have_their_defaults() {
        let expected = Deployment {
            start: vec!["up".into(), "-d".into()],
            stop: vec!["down".into()],
            health_url: "http://127.0.0.1:1/".into(),
            cwd: None,
            startup_timeout: Duration::from_secs(1800),
            idle_timeout: Duration::from_secs(600),
            command_timeout: Duration::from_secs(180),
            stop_on_bridge_exit: true,
        };
        assert_eq!(Deployment::find(&file(GOOD), "p/m").unwrap(), Some(expected));
        assert_eq!(Deployment::find(&file(GOOD), "p/other").unwrap(), None);
        assert_eq!(Deployment::problems(&file(GOOD)), [""; 0]);
    }

    #[test]
    fn times_are_clamped_and_the_home_is_expanded() {
        let path = file(&format!(
            r#"{GOOD}, "startupTimeoutSeconds": 1e30, "idleTimeoutSeconds": -1, "commandTimeoutSeconds": "7",
            "cwd": "~/m", "stopOnBridgeExit": false, "_note": 1"#
        ));
        let found = Deployment::find(&path, "p/m").unwrap().unwrap();
        let times = [found.startup_timeout, found.idle_timeout, found.command_timeout];
        assert_eq!(times, [3600, 0, 7].map(Duration::from_secs));
        assert_eq!(found.cwd, Some(std::env::home_dir().unwrap().join("m")));
        assert!(!found.stop_on_bridge_exit);
    }

    #[test]
    fn a_bad_entry_stops_only_its_own_model() {
        for (fields, expected) in [
            (
                format!("{GOOD},\n\"idleSeconds\": 1"),
                "line 4: entry \"p/m\": unknown key \"idleSeconds\"",
            ),
            (
                format!("{GOOD},\n\"idleTimeoutSeconds\": \"s3cret\""),
                "line 4: entry \"p/m\": \"idleTimeout",
            ),
            (
                "\n\"start\": \"up s3cret\"".into(),
                "line 4: entry \"p/m\": \"start\" must be an array",
            ),
            ("\n\"start\": []".into(), "line 4: entry \"p/m\": \"start\" must be an array"),
            ("\n\"start\": [\"up\"]".into(), "line 3: entry \"p/m\": add \"stop\""),
            (
                GOOD.replace("http:", "s3cret:"),
                "line 3: entry \"p/m\": \"healthUrl\" must be an http",
            ),
        ] {
            let path = file(&fields);
            let error = Deployment::find(&path, "p/m").unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("s3cret"), "{error}");
            assert!(Deployment::find(&path, "p/good").unwrap().is_some());
            assert_eq!(Deployment::problems(&path), [error]);
        }
    }

    #[test]
    fn a_broken_file_stops_only_the_models_that_it_mentions() {
        for text in
            [r#"{"deployments": {"p\/m": {"#, r#"{"deployment": {"p/m": {}}}"#, r#"["p/m"]"#]
        {
            let path = file_with(text);
            let error = Deployment::find(&path, "p/m").unwrap_err().to_string();
            assert_eq!(Deployment::find(&path, "p/other").unwrap(), None);
            assert_eq!(Deployment::problems(&path), [error]);
        }
    }
}
