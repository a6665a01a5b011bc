//! Plays the host and the server: answers from a table, with a clock that the test moves.

use std::collections::BTreeMap;

use adapter_sdk::json::Lenient;
use adapter_sdk::testing::{Harness, environment, session_request};
use adapter_sdk::{
    Action, Answer, Decision, Effect, Ending, Environment, Failure, HttpRequest, HttpResponse,
    Opened, Operation, PermissionRequest, Process, Product, Request, Result, SessionRequest,
    Source, Value, json,
};
use opencode::OpenCode;

pub const SESSION: &str = "ses_1";

pub struct StandIn {
    pub harness: Harness<OpenCode>,
    pub version: &'static str,
    /// Bodies by method and path, without the query. Any other `POST` gets `true`.
    pub routes: BTreeMap<String, Value>,
    /// Variables by name, and files by path.
    pub texts: BTreeMap<String, String>,
    /// Each agent's rules before the overlay, which is taken from the latest spawn.
    pub agents: Vec<(&'static str, Vec<Value>)>,
    pub sent: Vec<HttpRequest>,
    /// Of the server.
    pub spawns: Vec<Process>,
    pub asked: Vec<(u64, PermissionRequest)>,
    pub is_reachable: bool,
    pub kills: usize,
    /// Frames that follow the next stream's first, before any request is answered.
    pub early: Vec<(&'static str, Value)>,
    directory: String,
    stream: u64,
    timers: BTreeMap<u64, u64>,
}

pub fn rule(permission: &str, pattern: &str, action: &str) -> Value {
    json!({"permission": permission, "pattern": pattern, "action": action})
}

impl StandIn {
    pub fn new() -> Self {
        let model =
            json!({"cost": {"input": 1}, "limit": {"context": 1000}, "variants": {"high": {}}});
        let tools = ["invalid", "question", "bash", "read", "edit", "write", "task", "deploy"];
        let routes = [
            (
                "GET /config/providers",
                json!({"providers": [{"id": "mock", "models": {"scripted": model}}]}),
            ),
            (
                "POST /session/ses_1/message",
                json!({"info": {"model": {"providerID": "mock", "modelID": "scripted"}}}),
            ),
            ("GET /path", json!({"worktree": "/workspace"})),
            ("GET /experimental/tool/ids", json!(tools)),
            ("GET /mcp", json!({})),
            ("GET /lsp", json!([])),
            ("POST /session", json!({"id": SESSION, "directory": "/workspace"})),
            ("GET /session/status", json!({})),
            ("GET /session/ses_1/message", json!([])),
            ("GET /session/ses_1/children", json!([])),
            ("GET /permission", json!([])),
            ("GET /question", json!([])),
        ];
        let stock = |hidden: &[&str]| {
            let hidden = hidden.iter().map(|name| rule(name, "*", "deny"));
            [rule("*", "*", "allow")].into_iter().chain(hidden).collect()
        };
        let paths = ["config", "state"].map(|name| (name.into(), format!("/{name}")));
        Self {
            harness: Harness::new(Environment { paths: paths.into(), ..environment() }),
            version: "1.19.5",
            routes: routes.into_iter().map(|(route, body)| (route.into(), body)).collect(),
            texts: BTreeMap::new(),
            agents: vec![
                ("build", stock(&["plan_exit"])),
                ("general", stock(&["question", "plan_enter", "plan_exit", "todowrite"])),
            ],
            sent: Vec::new(),
            spawns: Vec::new(),
            asked: Vec::new(),
            is_reachable: true,
            kills: 0,
            early: Vec::new(),
            directory: String::new(),
            stream: 0,
            timers: BTreeMap::new(),
        }
    }

    /// A run that has been prompted, with the command's id.
    pub fn prompted() -> (Self, u64) {
        let mut server = Self::new();
        let prompt = server.begin(session_request());
        (server, prompt)
    }

    pub fn begin(&mut self, request: SessionRequest) -> u64 {
        self.open(request).expect("the run opens");
        self.prompt()
    }

    pub fn open(&mut self, request: SessionRequest) -> Result<Opened> {
        self.directory = request.cwd.clone();
        let command = self.command(Action::Open(request));
        match self.harness.answer(command).expect("open is answered")? {
            Answer::Opened(opened) => Ok(opened),
            other => panic!("{other:?}"),
        }
    }

    pub fn prompt(&mut self) -> u64 {
        let command = self.harness.prompt("work");
        self.serve();
        command
    }

    pub fn command(&mut self, action: Action) -> u64 {
        let command = self.harness.command(action);
        self.serve();
        command
    }

    pub fn route(&mut self, route: &str, body: Value) {
        self.routes.insert(route.into(), body);
    }

    /// The bodies sent to paths with this ending.
    pub fn bodies(&self, ending: &str) -> Vec<Value> {
        let sent = self.sent.iter().filter(|request| request.path.ends_with(ending));
        sent.filter_map(|request| json::parse(request.body.as_deref()?)).collect()
    }

    pub fn latest_prompt(&self) -> String {
        self.bodies("/prompt_async").last().expect("a prompt was sent")["messageID"].text().into()
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.spawns.last()?.variables.iter().find(|(key, _)| key == name)?.1.clone()
    }

    /// How the turn ended, in a line.
    pub fn ending(&mut self, prompt: u64) -> Option<String> {
        Some(match self.harness.answer(prompt)? {
            Ok(Answer::Outcome(outcome)) => match outcome.ending {
                Ending::Succeeded => format!("succeeded: {}", outcome.text.unwrap_or_default()),
                Ending::Failed(reason) => match outcome.text {
                    Some(text) => format!("failed: {reason}, after {text}"),
                    None => format!("failed: {reason}"),
                },
                Ending::Stopped => "stopped".into(),
                other => panic!("{other:?}"),
            },
            other => panic!("{other:?}"),
        })
    }

    pub fn frame(&mut self, text: &str) {
        self.harness.frame(Source::EventStream(self.stream), text);
        self.serve();
    }

    /// An event of [`SESSION`], unless it names another.
    pub fn event(&mut self, kind: &str, mut properties: Value) {
        if properties["sessionID"].is_null() {
            properties["sessionID"] = SESSION.into();
        }
        self.frame(&json!({"directory": self.directory, "payload": {"type": kind, "properties": properties}}).to_string());
    }

    pub fn status(&mut self, kind: &str) {
        self.event("session.status", json!({"status": {"type": kind}}));
    }

    /// A message of [`SESSION`], made now.
    pub fn info(&mut self, id: &str, parent: Option<&str>) -> Value {
        self.harness.now_ms += 1;
        json!({
            "id": id, "sessionID": SESSION, "parentID": parent, "agent": "build",
            "role": if parent.is_some() { "assistant" } else { "user" },
            "providerID": "mock", "modelID": "scripted", "time": {"created": self.harness.now_ms},
        })
    }

    /// The server stores the latest prompt.
    pub fn receive(&mut self) {
        let info = self.info(&self.latest_prompt(), None);
        self.event("message.updated", json!({"info": info}));
    }

    pub fn decide(&mut self, index: usize, decision: Decision) {
        self.harness.complete(self.asked[index].0, Ok(Product::Decision(decision)));
        self.serve();
    }

    pub fn drop_stream(&mut self) {
        self.harness.complete(self.stream, Ok(Product::Done));
        self.serve();
    }

    pub fn advance(&mut self, milliseconds: u64) {
        let end_ms = self.harness.now_ms + milliseconds;
        while let Some((&id, &due_ms)) = self.timers.iter().min_by_key(|(_, due_ms)| **due_ms)
            && due_ms <= end_ms
        {
            self.timers.remove(&id);
            self.harness.now_ms = due_ms;
            self.harness.complete(id, Ok(Product::Done));
            self.serve();
        }
        self.harness.now_ms = end_ms;
    }

    pub fn serve(&mut self) {
        let is_io = |effect: &Effect| !matches!(effect, Effect::Reply(_) | Effect::Emit(_));
        while let Some(effect) = self.harness.take(|effect| is_io(effect).then(|| effect.clone())) {
            match effect {
                Effect::Request(request) => self.perform(request),
                Effect::Cancel(id) => {
                    self.timers.remove(&id);
                    self.asked.retain(|(asked, _)| *asked != id);
                }
                Effect::Spawn(process) if process.arguments == ["--version"] => {
                    self.harness.line(self.version);
                    self.harness.exit(0);
                }
                Effect::Spawn(process) => {
                    self.spawns.push(process);
                    self.harness.line("opencode server listening on http://127.0.0.1:4000");
                }
                Effect::Kill => {
                    self.kills += 1;
                    self.harness.exit(1);
                }
                other => panic!("{other:?}"),
            }
        }
    }

    fn perform(&mut self, Request { id, operation }: Request) {
        let text = |name: &String| self.texts.get(name).cloned().map(Product::Text);
        let product = match operation {
            Operation::Sleep(delay_ms) => {
                self.timers.insert(id, self.harness.now_ms + delay_ms);
                return;
            }
            Operation::Permission(request) => return self.asked.push((id, request)),
            Operation::EventStream(_) if self.is_reachable => {
                self.stream = id;
                let connected = match self.version.starts_with('1') {
                    true => json!({"payload": {"type": "server.connected"}}),
                    false => json!({"type": "server.connected", "data": {}}),
                };
                self.harness.frame(Source::EventStream(id), connected);
                for (kind, properties) in std::mem::take(&mut self.early) {
                    let payload = json!({"type": kind, "properties": properties});
                    let frame = json!({"directory": self.directory, "payload": payload});
                    self.harness.frame(Source::EventStream(id), frame);
                }
                return;
            }
            Operation::Http(request) if self.is_reachable => Some(self.respond(request)),
            Operation::WriteFile(_) => Some(Product::Done),
            Operation::Variable(name) => text(&name),
            Operation::ReadFile(range) => text(&range.path),
            _ => None,
        };
        self.harness.complete(id, product.ok_or_else(|| Failure::not_found("nothing there")));
    }

    fn respond(&mut self, request: HttpRequest) -> Product {
        let route = format!("{} {}", request.method, request.path);
        let body = match self
            .routes
            .get(&route)
            .or(self.routes.get(route.split('?').next().unwrap_or_default()))
        {
            None if route == "GET /agent" => Some(self.merged_agents()),
            None if request.method != "GET" => Some(json!(true)),
            body => body.cloned(),
        };
        self.sent.push(request);
        let (status, mut body) = body.map_or((404, json!({})), |body| (200, body));
        let cursor = body["cursor"].some_text().map(|cursor| ("x-next-cursor".into(), cursor));
        if cursor.is_some() {
            body = body["page"].take();
        }
        Product::Response(HttpResponse {
            status,
            headers: cursor.into_iter().collect(),
            body: body.to_string(),
        })
    }

    /// What OpenCode 1's plugin is given.
    pub fn plugin_options(&self) -> Value {
        let content = self.variable("OPENCODE_CONFIG_CONTENT").unwrap_or_default();
        let (_, plugins) = content.split_once(r#""plugin":"#).expect("there is a plugin");
        let plugins = plugins.trim_end().trim_end_matches('}').trim_end().trim_end_matches(',');
        json::parse::<Value>(plugins).map_or(Value::Null, |plugins| plugins[0][1].clone())
    }

    fn merged_agents(&self) -> Value {
        let options = self.plugin_options();
        let agent = |(name, own): &(&str, Vec<Value>)| {
            let overlay = options["overlay"][name].items().iter();
            let overlay = overlay.map(|entry| rule(entry[0].text(), "*", entry[1].text()));
            let permission: Vec<Value> = own.iter().cloned().chain(overlay).collect();
            json!({"name": name, "mode": "all", "permission": permission})
        };
        self.agents.iter().map(agent).collect()
    }
}

/// The same message, complete.
pub fn completed(mut info: Value, finish: &str) -> Value {
    info["time"]["completed"] = 1.into();
    info["finish"] = finish.into();
    info
}

/// What a step of this many input tokens spent.
pub fn spent(input: u64) -> Value {
    let cache = json!({"read": 0, "write": 0});
    json!({"cost": 0, "tokens": {"input": input, "output": 0, "reasoning": 0, "cache": cache}})
}

pub fn merged(mut base: Value, more: Value) -> Value {
    more.as_object().into_iter().flatten().for_each(|(name, value)| base[name] = value.clone());
    base
}

pub fn text_part(message: &str, text: &str) -> Value {
    json!({"id": format!("prt_{message}"), "messageID": message, "sessionID": SESSION, "type": "text", "text": text})
}
