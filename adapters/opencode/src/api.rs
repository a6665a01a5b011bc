//! Requests to the server, on behalf of one directory.

use adapter_sdk::json::{self, Lenient};
use adapter_sdk::{Failure, Host, HttpRequest, Result, Value};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

pub const USER: &str = "opencode";
/// How much of OpenCode's own words goes into an error or a summary.
const MAX_LINE_CHARS: usize = 500;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

/// The server keeps an *instance* for each directory, with its own status, requests and tools.
#[derive(Clone)]
pub struct Api {
    pub host: Host,
    pub directory: String,
    confidential: bool,
}

impl Api {
    pub fn new(host: &Host, directory: &str) -> Self {
        Self { host: host.clone(), directory: directory.into(), confidential: false }
    }

    /// The same, for exchanges that hold keys.
    pub fn confidential(&self) -> Self {
        Self { confidential: true, ..self.clone() }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        Ok(self.page(path).await?.0)
    }

    /// A body, and the cursor of the page that follows it.
    pub async fn page<T: DeserializeOwned>(&self, path: &str) -> Result<(T, Option<String>)> {
        self.exchange(self.request("GET", path)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send("POST", path, body).await
    }

    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let mut request = self.request(method, path);
        request.headers.push(("content-type".into(), "application/json".into()));
        request.body = Some(body.to_string());
        Ok(self.exchange(request).await?.0)
    }

    pub fn request(&self, method: &str, path: &str) -> HttpRequest {
        let environment = self.host.environment();
        let login = BASE64_STANDARD.encode(format!("{USER}:{}", environment.secret));
        let headers = vec![
            ("authorization".into(), format!("Basic {login}")),
            ("x-opencode-directory".into(), escape(&self.directory)),
        ];
        let request = HttpRequest::new(environment.port, method, path);
        HttpRequest { headers, confidential: self.confidential, ..request }
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        request: HttpRequest,
    ) -> Result<(T, Option<String>)> {
        let route = format!("{} {}", request.method, request.path);
        let response = self.host.http(request).await?;
        if !(200..300).contains(&response.status) {
            let reason = describe_error(&json::parse(&response.body).unwrap_or_default());
            let message = format!("OpenCode answered {route} with {}: {reason}", response.status);
            return Err(match response.status {
                404 => Failure::not_found(message),
                _ => Failure::backend(message),
            });
        }
        let text = if response.body.is_empty() { "null" } else { &response.body };
        let malformed =
            || Failure::malformed(format!("OpenCode's answer to {route} makes no sense"));
        let cursor = response.headers.iter().find(|(name, _)| name == "x-next-cursor");
        Ok((json::parse(text).ok_or_else(malformed)?, cursor.map(|(_, value)| value.clone())))
    }
}

/// Makes text safe as one segment of a path, a query's value or a header.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The path of a session, followed by `rest`.
pub fn session_path(session: &str, rest: &str) -> String {
    format!("/session/{}{rest}", escape(session))
}

/// One line about an error. Its other fields can hold headers, bodies and whole files.
pub fn describe_error(error: &Value) -> String {
    let words = [&error["data"]["message"], &error["message"], &error["name"]];
    let reason = words.into_iter().map(Lenient::text).find(|text| !text.trim().is_empty());
    let reason = first_line(reason.unwrap_or("no reason given"));
    match error["data"]["path"].as_str() {
        Some(path) => format!("{reason} ({})", first_line(path)),
        None => reason,
    }
}

pub fn first_line(text: &str) -> String {
    text.trim().lines().next().unwrap_or_default().chars().take(MAX_LINE_CHARS).collect()
}
