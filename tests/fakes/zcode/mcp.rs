//! As much of an MCP client as a session's own servers need.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::tools::Told;
use crate::{items, lock, text};

pub struct Tool {
    /// What the model calls it.
    pub name: String,
    own_name: Value,
    link: Arc<Mutex<Link>>,
}

enum Link {
    Stdio(Child, BufReader<ChildStdout>),
    Http { url: String, headers: String },
}

/// A server that fails has no tools.
pub fn connect(server: &Value, directory: &Path) -> Vec<Tool> {
    let Ok((link, listed)) = list_tools(server, directory) else { return Vec::new() };
    let link = Arc::new(Mutex::new(link));
    let tool = |tool: &Value| Tool {
        name: format!("mcp__{}__{}", text(&server["name"]), text(&tool["name"])),
        own_name: tool["name"].clone(),
        link: link.clone(),
    };
    items(&listed["tools"]).iter().map(tool).collect()
}

fn list_tools(server: &Value, directory: &Path) -> io::Result<(Link, Value)> {
    let pairs = |key| items(&server[key]).iter().map(|p| (text(&p["name"]), text(&p["value"])));
    let mut link = if let Some(url) = server["url"].as_str() {
        let headers = pairs("headers").map(|(name, value)| format!("{name}: {value}\r\n"));
        Link::Http { url: url.into(), headers: headers.collect() }
    } else {
        let mut command = Command::new(text(&server["command"]));
        command.args(items(&server["args"]).iter().map(text)).envs(pairs("env"));
        command.current_dir(directory.join(text(&server["cwd"])));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Link::Stdio(child, output)
    };
    let client = json!({"name": "fake-zcode", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    link.send("initialize", Some(hello))?;
    link.send("notifications/initialized", None)?;
    let listed = link.send("tools/list", Some(json!({})))?;
    Ok((link, listed))
}

impl Tool {
    pub fn call(&self, input: &Value) -> Told {
        let params = json!({"name": self.own_name, "arguments": input});
        let result = lock(&self.link).send("tools/call", Some(params));
        let result = result.map_err(|error| error.to_string())?;
        Ok(items(&result["content"]).iter().map(|part| text(&part["text"])).collect())
    }
}

impl Link {
    /// With no `params`, it is a notification.
    fn send(&mut self, method: &str, params: Option<Value>) -> io::Result<Value> {
        let id = params.as_ref().map(|_| fastrand::u32(..));
        let mut message = json!({"jsonrpc": "2.0", "method": method});
        if let Some(params) = params {
            (message["id"], message["params"]) = (json!(id), params);
        }
        let (body, mut response) = (message.to_string(), String::new());
        let result_in = |line: &str| {
            let mut reply: Value = serde_json::from_str(line.trim_start_matches("data:")).ok()?;
            (reply["id"] == json!(id?)).then(|| reply["result"].take())
        };
        let result = match self {
            Self::Stdio(child, output) => {
                writeln!(child.stdin.as_mut().expect("stdin is piped"), "{body}")?;
                id.and_then(|_| output.lines().map_while(Result::ok).find_map(|l| result_in(&l)))
            }
            Self::Http { url, headers } => {
                let url = url.trim_start_matches("http://");
                let (address, path) = url.split_once('/').unwrap_or((url, ""));
                let mut stream = TcpStream::connect(address)?;
                let head = format!(
                    "POST /{path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n{headers}\
                     Accept: application/json, text/event-stream\r\n\
                     Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                stream.write_all((head + &body).as_bytes())?;
                stream.read_to_string(&mut response)?;
                let is_session = |line: &&str| line.to_lowercase().starts_with("mcp-session-id:");
                if let Some(line) =
                    response.lines().find(is_session).filter(|_| method == "initialize")
                {
                    *headers += &format!("{line}\r\n");
                }
                response.lines().find_map(result_in)
            }
        };
        Ok(result.unwrap_or_default())
    }
}
