//! Requests to the server, on behalf of one directory.

use adapter_sdk::json::Ignored;
use adapter_sdk::{Failure, Host, HttpRequest, Result, Value, json, text};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub const USER: &str = "opencode";
/// How much of OpenCode's own words goes into an error or a summary.
const MAX_LINE_CHARS: usize = 500;
const MAX_NAMED_ISSUES: usize = 5;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

#[derive(Clone, Copy, PartialEq)]
pub enum Major {
    One,
    Two,
}

/// The server keeps an *instance* for each directory, with its own settings, requests and tools.
#[derive(Clone)]
pub struct Api {
    pub host: Host,
    pub major: Major,
    pub directory: String,
    confidential: bool,
    max_string_bytes: Option<usize>,
}

/// An error, in a response or an event. Its other fields can hold headers, bodies and whole files.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Error {
    #[serde(alias = "type", alias = "_tag")]
    pub name: String,
    message: Option<String>,
    status: Option<u16>,
    data: ErrorData,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ErrorData {
    message: Option<String>,
    status_code: Option<u16>,
    path: Option<String>,
    issues: Vec<Issue>,
}

/// What is wrong with one key of a settings file.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Issue {
    message: String,
    path: Vec<Value>,
}

impl Api {
    pub fn new(host: &Host, major: Major, directory: &str) -> Self {
        let (host, directory) = (host.clone(), directory.into());
        Self { host, major, directory, confidential: false, max_string_bytes: None }
    }

    /// The same, for exchanges that hold keys. A recording keeps no text of theirs but ids, so
    /// no other text in them may decide which request comes next.
    pub fn confidential(&self) -> Self {
        Self { confidential: true, ..self.clone() }
    }

    /// The same, with the host cutting each longer string of a response. See [`is_cut`].
    pub fn cutting(&self, max_string_bytes: usize) -> Self {
        Self { max_string_bytes: Some(max_string_bytes), ..self.clone() }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(self.page(path).await?.0)
    }

    /// A body, and the cursor in its headers.
    pub async fn page<T: DeserializeOwned>(&self, path: &str) -> Result<(T, Option<String>)> {
        self.exchange(self.request("GET", path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        Ok(self.exchange(self.request_with("POST", path, body)).await?.0)
    }

    /// A request whose answer says nothing beyond its status.
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Result<()> {
        self.exchange::<Ignored>(self.request_with(method, path, body)).await.map(drop)
    }

    pub fn request(&self, method: &str, path: &str) -> HttpRequest {
        let environment = self.host.environment();
        let login = BASE64_STANDARD.encode(format!("{USER}:{}", environment.secret));
        let headers = vec![
            ("authorization".into(), format!("Basic {login}")),
            ("x-opencode-directory".into(), escape(&self.directory)),
        ];
        let extra = self.max_string_bytes.map(|bytes| json!({"maxStringBytes": bytes}).to_string());
        HttpRequest {
            headers,
            confidential: self.confidential,
            extra: extra.unwrap_or_default(),
            ..HttpRequest::new(environment.port, method, path)
        }
    }

    fn request_with(&self, method: &str, path: &str, body: &Value) -> HttpRequest {
        let mut request = self.request(method, path);
        request.headers.push(("content-type".into(), "application/json".into()));
        request.body = Some(body.to_string());
        request
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        request: HttpRequest,
    ) -> Result<(T, Option<String>)> {
        let route = format!("{} {}", request.method, request.path);
        let response = self.host.http(request).await?;
        if !(200..300).contains(&response.status) {
            let error: Error = json::parse(&response.body).unwrap_or_default();
            let reason = error.describe();
            if error.name.starts_with("Config") {
                let fix = "correct OpenCode's settings";
                return Err(Failure::unavailable(format!("{reason}; {fix}")));
            }
            let message = format!("OpenCode answered {route} with {}: {reason}", response.status);
            return Err(match response.status {
                404 => Failure::not_found(message),
                _ => Failure::backend(message),
            });
        }
        let text = if response.body.is_empty() { "null" } else { &response.body };
        let what = format!("OpenCode's answer to {route}");
        let body = json::read(&what, text).map_err(|failure| match self.confidential {
            // The parser's message can quote a value.
            true => Failure::malformed(format!("{what} makes no sense")),
            false => failure,
        })?;
        let cursor = response.headers.iter().find(|(name, _)| name == "x-next-cursor");
        Ok((body, cursor.map(|(_, value)| value.clone())))
    }
}

impl Error {
    pub fn saying(message: String) -> Self {
        Self { message: Some(message), ..Self::default() }
    }

    pub fn http_status(&self) -> Option<u16> {
        self.status.or(self.data.status_code)
    }

    /// One line.
    pub fn describe(&self) -> String {
        let words = [self.data.message.as_deref(), self.message.as_deref(), Some(&self.name)];
        let reason = words.into_iter().flatten().find(|text| !text.trim().is_empty());
        let mut line = first_line(reason.unwrap_or("no reason given"));
        if let Some(path) = &self.data.path {
            line += &format!(" in {}", first_line(path));
        }
        for (index, issue) in self.data.issues.iter().take(MAX_NAMED_ISSUES).enumerate() {
            line += &format!("{} {}", if index == 0 { ':' } else { ';' }, issue.describe());
        }
        line
    }
}

impl Issue {
    fn describe(&self) -> String {
        let name = |step: &Value| step.as_str().map_or_else(|| step.to_string(), Into::into);
        let key = self.path.iter().map(name).collect::<Vec<_>>().join(".");
        // What follows is the value, which could be a key.
        let expected = self.message.split(", got ").next().unwrap_or_default();
        first_line(&format!("the key {key:?}: {expected}"))
    }
}

/// Whether the host has cut this string of a response.
pub fn is_cut(text: &str) -> bool {
    text.ends_with('\0')
}

/// Whether this text of a confidential response has come from a recording.
pub fn is_masked(text: &str) -> bool {
    text == "[masked]"
}

/// Makes text safe as one segment of a path, a query's value or a header.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub fn first_line(text: &str) -> String {
    text::clip(text.trim().lines().next().unwrap_or_default(), MAX_LINE_CHARS)
}
