//! The model deployments file: how to start and stop each local model server.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::json::{Document, Fields, Mistake};
use super::{expand_home, read_text};

const SECTION: &str = "deployments";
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
const COMMAND: &str = "a program and its arguments, as an array of strings or a line with no shell \
    syntax; for a shell, write [\"sh\", \"-c\", \"...\"]";
const SHELL_SYNTAX: [char; 10] = ['|', '&', ';', '<', '>', '$', '`', '*', '\\', '\n'];
const STARTUP_SECONDS: RangeInclusive<u64> = 1..=3600;
const IDLE_SECONDS: RangeInclusive<u64> = 0..=86_400;
const COMMAND_SECONDS: RangeInclusive<u64> = 1..=1800;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    /// Its key in the file: `provider/model`.
    pub model: String,
    /// A program and its arguments, never empty; likewise `stop`.
    pub start: Vec<String>,
    /// Absent where `start` is the server itself.
    pub stop: Option<Vec<String>>,
    pub health_url: String,
    /// The host and port of that URL, with one name for this machine.
    pub address: String,
    /// The models that other servers serve at that address.
    pub rivals: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub startup_timeout: Duration,
    pub idle_timeout: Duration,
    pub command_timeout: Duration,
    pub stop_on_bridge_exit: bool,
}

impl Deployment {
    /// The deployment for `key`, which is `provider/model`. A mistake in one entry stops no other.
    pub fn find(path: &Path, key: &str) -> Result<Option<Deployment>> {
        let document = Document::parse(path, &read_text(path)?, SECTION)?;
        if let Some(problem) = document.misnamed_section() {
            bail!(problem);
        }
        let Some(entry) = document.entries.get(key) else { return Ok(None) };
        let found = Deployment::parse(key, entry);
        let found = found.map_err(|mistake| anyhow!(document.describe(key, &mistake)))?;
        let others = document.entries.iter().flat_map(|(key, entry)| Deployment::parse(key, entry));
        let rivals =
            others.filter(|it| it.address == found.address && it.server_id() != found.server_id());
        let rivals = rivals.map(|rival| rival.model).collect();
        Ok(Some(Deployment { rivals, ..found }))
    }

    /// Entries that start the same thing share it, as the models of one Ollama do.
    pub fn server_id(&self) -> String {
        let identity = format!("{:?} in {:?}", self.start, self.cwd);
        hex::encode(&Sha256::digest(identity)[..8])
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
            .chain(document.misnamed_section())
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
        let start = fields.required("start", COMMAND, command)?;
        let health_url = fields.http_url("healthUrl")?;
        Ok(Deployment {
            model: key.into(),
            start,
            stop: fields.checked("stop", COMMAND, command)?,
            address: address_of(&health_url).unwrap_or_default(),
            health_url,
            rivals: Vec::new(),
            cwd: cwd.flatten(),
            startup_timeout: seconds("startupTimeoutSeconds", 1800, STARTUP_SECONDS)?,
            idle_timeout: seconds("idleTimeoutSeconds", 600, IDLE_SECONDS)?,
            command_timeout: seconds("commandTimeoutSeconds", 180, COMMAND_SECONDS)?,
            stop_on_bridge_exit: fields
                .optional("stopOnBridgeExit", "true or false")?
                .unwrap_or(false),
        })
    }
}

/// Words from an array, or from a line that needs no shell. `~/` may begin one, or follow its `=`.
fn command(written: Value) -> Option<Vec<String>> {
    let words: Vec<String> = match written {
        Value::String(line) if line.contains(SHELL_SYNTAX) => return None,
        Value::String(line) => shlex::split(&line)?,
        other => serde_json::from_value(other).ok()?,
    };
    let home = std::env::home_dir()?;
    let expand = |word: &String| {
        let flag = word.find("=~/").filter(|_| !word.contains(' ')).map_or(0, |at| at + 1);
        match word.split_at(flag) {
            (flag, path) if path.starts_with("~/") => {
                format!("{flag}{}{}", home.display(), &path[1..])
            }
            _ => word.clone(),
        }
    };
    words.first().filter(|program| !program.is_empty())?;
    Some(words.iter().map(expand).collect())
}

fn address_of(url: &str) -> Option<String> {
    let url = reqwest::Url::parse(url).ok()?;
    let host = url.host_str()?;
    let number = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    let is_here = number.is_ok_and(|number| number.is_loopback() || number.is_unspecified());
    Some(format!("{}:{}", if is_here { "localhost" } else { host }, url.port_or_known_default()?))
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
            stop: Some(vec!["down".into()]),
            model: "p/m".into(),
            address: "localhost:1".into(),
            rivals: Vec::new(),
            health_url: "http://127.0.0.1:1/".into(),
            cwd: None,
            startup_timeout: Duration::from_secs(1800),
            idle_timeout: Duration::from_secs(600),
            command_timeout: Duration::from_secs(180),
            stop_on_bridge_exit: false,
        };
        assert_eq!(Deployment::find(&file(GOOD), "p/m").unwrap(), Some(expected));
        assert_eq!(Deployment::find(&file(GOOD), "p/other").unwrap(), None);
        assert_eq!(Deployment::problems(&file(GOOD)), [""; 0]);
    }

    #[test]
    fn times_are_clamped_and_the_home_is_expanded() {
        let path = file(&format!(
            r#"{GOOD}, "startupTimeoutSeconds": 1e30, "idleTimeoutSeconds": -1, "commandTimeoutSeconds": "7",
            "cwd": "~/m", "stopOnBridgeExit": true, "_note": 1"#
        ));
        let found = Deployment::find(&path, "p/m").unwrap().unwrap();
        let times = [found.startup_timeout, found.idle_timeout, found.command_timeout];
        assert_eq!(times, [3600, 0, 7].map(Duration::from_secs));
        assert_eq!(found.cwd, Some(std::env::home_dir().unwrap().join("m")));
        assert!(found.stop_on_bridge_exit);
    }

    #[test]
    fn a_line_is_split_and_another_start_on_the_same_port_is_a_rival() {
        let path =
            file(r#""start": "~/s -m '~/a b' --l=~/c d~/", "healthUrl": "http://[::1]:1/up""#);
        let found = Deployment::find(&path, "p/m").unwrap().unwrap();
        let home = std::env::home_dir().unwrap();
        let words = ["H/s", "-m", "H/a b", "--l=H/c", "d~/"];
        assert_eq!(found.start, words.map(|word| word.replace('H', home.to_str().unwrap())));
        assert_eq!((found.stop, found.rivals), (None, vec!["p/good".to_owned()]));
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
            ("\n\"start\": \"up s3cret &\"".into(), "line 4: entry \"p/m\": \"start\" must be a"),
            ("\n\"start\": []".into(), "line 4: entry \"p/m\": \"start\" must be a program"),
            ("\n\"start\": [\"up\"]".into(), "line 3: entry \"p/m\": add \"healthUrl\""),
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
    fn a_broken_file_is_an_error() {
        for text in
            [r#"{"deployments": {"p\/m": {"#, r#"{"deployment": {"p/m": {}}}"#, r#"["p/m"]"#]
        {
            let path = file_with(text);
            let error = Deployment::find(&path, "p/m").unwrap_err().to_string();
            assert_eq!(Deployment::problems(&path), [error]);
        }
    }
}
