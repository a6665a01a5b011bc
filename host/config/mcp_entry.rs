//! One server of `mcp.json`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::json::{Fields, Mistake};
use super::{mcp_value, variables};
use crate::settings::expand_home;

pub(super) const ENTRY_KEYS: &[&str] = &[
    "type",
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "headers",
    "oauth",
    "auth",
    "enabled",
    "timeout",
    "description",
    "protocol",
    "exposure",
    "toolExposure",
];
const EXPOSURES: &str = "codemode, deferred, direct or hidden";

/// It has no `Debug`, which would print its secrets.
#[derive(Clone)]
pub struct McpEntry {
    name: String,
    written: Value,
    transport: Transport,
    timeout: Option<f64>,
    hides_tools: bool,
    pub(super) enabled: bool,
}

/// A server with its variables and commands replaced by their values, which may be secrets.
#[derive(Default, Serialize)]
pub struct ResolvedServer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Absolute, and present only if the entry names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// In seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<f64>,
}

#[derive(Clone)]
enum Transport {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String>, cwd: Option<String> },
    Http { url: String, headers: BTreeMap<String, String>, needs_login: bool },
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Exposure {
    #[serde(alias = "codemode-deferred")]
    Codemode,
    Deferred,
    Direct,
    Hidden,
}

impl McpEntry {
    /// The entry with no value filled in, for a backend that reads this format itself.
    pub fn written(&self) -> &Value {
        &self.written
    }

    /// Why a backend that gets only the [`ResolvedServer`] cannot honour this entry.
    pub fn unportable(&self) -> Option<String> {
        let (cause, fix) = match self.transport {
            Transport::Http { needs_login: true, .. } => (
                "needs a stored login (\"oauth\" or \"auth\")",
                "give it an Authorization header instead",
            ),
            _ if self.hides_tools => {
                ("hides tools (\"exposure\" or \"toolExposure\")", "add an entry that hides none")
            }
            _ => return None,
        };
        Some(format!(
            "MCP server {:?} {cause}; {fix}, or choose a backend that reads mcp.json itself",
            self.name
        ))
    }

    /// Reads the entry's variables and runs its commands. `cwd` is the run's directory.
    pub async fn resolve(&self, home: &Path, cwd: &Path) -> Result<ResolvedServer> {
        let expand = |text: &String| expand_home(text, home).to_string_lossy().into_owned();
        let server = ResolvedServer { timeout: self.timeout, ..ResolvedServer::default() };
        Ok(match &self.transport {
            Transport::Stdio { command, args, env, cwd: own_cwd } => ResolvedServer {
                command: Some(expand(command)),
                args: args.iter().map(expand).collect(),
                env: self.resolve_values("variable", env, &['\0'], home).await?,
                cwd: own_cwd
                    .as_ref()
                    .map(|own| cwd.join(expand(own)).to_string_lossy().into_owned()),
                ..server
            },
            Transport::Http { url, headers, .. } => ResolvedServer {
                url: Some(url.clone()),
                headers: self.resolve_values("header", headers, &['\0', '\r', '\n'], home).await?,
                ..server
            },
        })
    }

    pub(super) fn parse(name: &str, written: &Value) -> Result<McpEntry, Mistake> {
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        {
            return Err(Mistake::in_entry("rename it, using only letters, digits, _ and -"));
        }
        let written = &variables::standardize(written)?;
        let fields = Fields::of(written)?;
        fields.optional::<String>("description", "a string")?;
        fields.optional::<String>("protocol", "a string")?;
        let exposure: Option<Exposure> = fields.optional("exposure", EXPOSURES)?;
        let by_tool: Option<BTreeMap<String, Exposure>> =
            fields.optional("toolExposure", &format!("an object whose values are {EXPOSURES}"))?;
        let mut exposures = exposure.into_iter().chain(by_tool.unwrap_or_default().into_values());
        Ok(McpEntry {
            name: name.to_owned(),
            written: written.clone(),
            transport: Transport::parse(written, fields)?,
            timeout: fields.checked(
                "timeout",
                "a positive number of seconds",
                |seconds: f64| (seconds > 0.0).then_some(seconds),
            )?,
            hides_tools: exposures.any(|exposure| exposure == Exposure::Hidden),
            enabled: fields.optional("enabled", "true or false")?.unwrap_or(true),
        })
    }

    async fn resolve_values(
        &self,
        kind: &str,
        written: &BTreeMap<String, String>,
        forbidden: &[char],
        home: &Path,
    ) -> Result<BTreeMap<String, String>> {
        let mut values = BTreeMap::new();
        for (key, text) in written {
            let place = || format!("MCP server {:?} in mcp.json, {kind} {key:?}", self.name);
            let value = mcp_value::resolve(text, home).await.with_context(place)?;
            ensure!(
                !value.contains(forbidden),
                "{}: remove the line break or NUL from its value",
                place()
            );
            values.insert(key.clone(), value);
        }
        Ok(values)
    }
}

impl Transport {
    fn parse(written: &Value, fields: Fields) -> Result<Transport, Mistake> {
        const TYPES: &str =
            "stdio, http or streamable-http (the older SSE transport is not supported)";
        let is_http = fields.checked("type", TYPES, |name: String| match name.as_str() {
            "stdio" => Some(false),
            "http" | "streamable-http" => Some(true),
            _ => None,
        })?;
        if is_http.unwrap_or(written.get("url").is_some()) {
            let login = |key| {
                fields.optional::<Map<String, Value>>(key, "an object").map(|it| it.is_some())
            };
            let (url, headers) = (fields.http_url("url")?, fields.strings_by_name("headers")?);
            // A header of the user's own takes the place of OAuth.
            let authorized = headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
            let needs_login = (login("oauth")? && !authorized) | login("auth")?;
            return Ok(Transport::Http { url, headers, needs_login });
        }
        Ok(Transport::Stdio {
            command: fields.required(
                "command",
                "a program's name or path (or give a \"url\")",
                Some,
            )?,
            args: fields.optional("args", "an array of strings")?.unwrap_or_default(),
            env: fields.strings_by_name("env")?,
            cwd: fields.optional("cwd", "a directory's path")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const URL: &str = "https://example.com/mcp";

    async fn resolve(written: Value) -> Result<Value> {
        let entry = McpEntry::parse("a", &written).unwrap();
        Ok(json!(entry.resolve(Path::new("/home"), Path::new("/run")).await?))
    }

    #[tokio::test]
    async fn a_resolved_server_has_only_what_was_written() {
        let path = |base: &str, name: &str| Path::new(base).join(name);
        let written =
            json!({"command": "~/s", "args": ["~/a", "a$B"], "env": {"K": "$$1"}, "cwd": "sub"});
        let expected = json!({
            "command": path("/home", "s"), "args": [path("/home", "a"), "a$B"],
            "env": {"K": "$1"}, "cwd": path("/run", "sub"),
        });
        assert_eq!(resolve(written).await.unwrap(), expected);
        let written = json!({"url": URL, "timeout": 1.5, "exposure": "direct"});
        assert_eq!(resolve(written).await.unwrap(), json!({"url": URL, "timeout": 1.5}));
    }

    #[tokio::test]
    async fn a_value_cannot_become_a_second_header() {
        let error = resolve(json!({"url": URL, "headers": {"Key": "s3cret\r\nOther: 1"}}))
            .await
            .unwrap_err();
        let error = format!("{error:#}");
        assert!(
            error.contains("header \"Key\": remove the line break") && !error.contains("s3cret"),
            "{error}"
        );
    }

    #[test]
    fn logins_and_hidden_tools_are_not_portable() {
        for (written, portable) in [
            (
                json!({"url": URL, "exposure": "codemode-deferred", "toolExposure": {"a": "direct"}}),
                true,
            ),
            (json!({"url": URL, "oauth": {}, "headers": {"authorization": "x"}}), true),
            (json!({"url": URL, "oauth": {}}), false),
            (json!({"url": URL, "auth": {"provider": "p"}}), false),
            (json!({"command": "s", "exposure": "hidden"}), false),
            (json!({"command": "s", "toolExposure": {"delete_*": "hidden"}}), false),
        ] {
            assert_eq!(
                McpEntry::parse("a", &written).unwrap().unportable().is_none(),
                portable,
                "{written}"
            );
        }
    }

    #[test]
    fn a_mistake_names_its_key() {
        for (written, key) in [
            (json!([]), None),
            (json!({"comand": "s"}), None),
            (json!({"type": "sse", "url": URL}), Some("type")),
            (json!({"url": "file:///s"}), Some("url")),
            (json!({"url": URL, "oauth": true}), Some("oauth")),
            (json!({"command": ["s"]}), Some("command")),
            (json!({"command": "s", "args": [1]}), Some("args")),
            (json!({"command": "s", "timeout": 0}), Some("timeout")),
            (json!({"command": "s", "enabled": null}), Some("enabled")),
            (json!({"command": "s", "toolExposure": {"a": "hiden"}}), Some("toolExposure")),
        ] {
            assert_eq!(
                McpEntry::parse("a", &written).err().unwrap().key.as_deref(),
                key,
                "{written}"
            );
        }
        assert!(McpEntry::parse("a b", &json!({"command": "s"})).is_err());
    }
}
