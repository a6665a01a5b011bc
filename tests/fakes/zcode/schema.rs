//! What a client may send: no unknown key, no `null`, no blank name.

use serde_json::Value;

use crate::wire::Fault;
use crate::{is_future, is_new, items};

use Shape::{Any, Either, Flag, List, Name, Number, Object, Text, Word};

/// A key is required unless it ends in `?`. `old:` or `new:` before it gives it one generation.
type Fields = &'static [(&'static str, Shape)];

#[derive(Clone, Copy)]
enum Shape {
    Any,
    Flag,
    Number,
    Text,
    /// Text that is not blank.
    Name,
    Word(&'static [&'static str]),
    List(&'static Shape),
    Object(Fields),
    Either(&'static [Shape]),
}

const ID: (&str, Shape) = ("id", Either(&[Text, Number]));
const SESSION: (&str, Shape) = ("sessionId", Name);
const INPUT: (&str, Shape) = ("inputId?", Name);
const ALLOWED: (&str, Shape) = ("toolAllowlist?", List(&Name));
const DENIED: (&str, Shape) = ("toolDenylist?", List(&Name));
const PERSIST: (&str, Shape) = ("persistAsWorkspaceLastUsed?", Flag);
const MODE: Shape = Word(&["plan", "build", "edit", "yolo", "guarded", "auto"]);
const WORKSPACE: Shape = Object(&[("workspacePath", Name), ("workspaceKey", Name)]);
const PAIRS: Shape = List(&Object(&[("name", Name), ("value", Text)]));

const MODEL: Shape = Object(&[
    ("providerId", Name),
    ("modelId", Name),
    ("old:variant?", Name),
    ("new:options?", Object(&[("reasoningLevel?", Name)])),
]);

const RUNTIME_MODEL: (&str, Shape) = (
    "old:runtimeModel?",
    Object(&[
        ("revision", Name),
        ("generatedAt", Number),
        ("model", MODEL),
        ("thoughtLevel?", Name),
        ("provider", RUNTIME_PROVIDER),
    ]),
);

const RUNTIME_PROVIDER: Shape = Object(&[
    ("providerId", Name),
    ("kind", Word(&["anthropic", "openai", "openai-compatible"])),
    ("label", Name),
    ("source", Word(&["workspace"])),
    ("baseURL?", Name),
    ("apiFormat?", Name),
    ("apiKeyRequired?", Flag),
    ("headers?", Any),
    ("apiKey?", Object(&[("source", Word(&["inline"])), ("value", Name)])),
    ("models", List(&RUNTIME_MODEL_FACTS)),
]);

const RUNTIME_MODEL_FACTS: Shape = Object(&[
    ("modelId", Name),
    ("label", Name),
    ("contextWindow?", Number),
    ("maxOutputTokens?", Number),
    ("reasoning?", Object(&[("enabled", Flag), ("levels", LEVELS), ("defaultLevel?", Name)])),
]);

const LEVELS: Shape = List(&Object(&[("value", Name), ("label", Name)]));

const MCP_SERVERS: (&str, Shape) = (
    "mcpServers?",
    List(&Either(&[
        Object(&[
            ("name", Name),
            ("command", Name),
            ("cwd?", Name),
            ("args", List(&Text)),
            ("env", PAIRS),
            ("timeoutMs?", Number),
        ]),
        Object(&[
            ("name", Name),
            ("type", Word(&["http", "sse"])),
            ("url", Name),
            ("headers", PAIRS),
            ("timeoutMs?", Number),
        ]),
    ])),
);

const FORK_TARGET: Shape = Either(&[
    Object(&[("kind", Word(&["latestCheckpoint"]))]),
    Object(&[("kind", Word(&["checkpoint"])), ("checkpointId", Name)]),
    Object(&[("kind", Word(&["message"])), ("messageId", Name)]),
    Object(&[("kind", Word(&["turn"])), ("turnIndex", Number)]),
]);

pub fn check_envelope(frame: &Value) -> Result<(), String> {
    const ERROR: Shape = Object(&[("code", Number), ("message", Name), ("data?", Any)]);
    const ENVELOPE: Shape = Either(&[
        Object(&[ID, ("method", Name), ("params?", Any)]),
        Object(&[ID, ("result", Any)]),
        Object(&[ID, ("error", ERROR)]),
    ]);
    check(ENVELOPE, frame, "message")
}

pub fn check_params(method: &str, params: &Value) -> Result<(), Fault> {
    let fields: Fields = match method {
        _ if is_future() && method.starts_with("session/") => {
            return Err(Fault::new(-32601, format!("Method not found: {method}")));
        }
        "session/updateRuntimeModelConfig" if !is_new() => {
            return Err(Fault::new(-32602, "sessionId is required"));
        }
        "session/create" => &[
            ("workspace", WORKSPACE),
            ("mode?", MODE),
            ("model?", MODEL),
            ("thoughtLevel?", Name),
            ("persistence?", Word(&["immediate", "deferred"])),
            ("titleGenerationEnabled?", Flag),
            ALLOWED,
            DENIED,
            MCP_SERVERS,
            RUNTIME_MODEL,
        ],
        "session/resume" => &[SESSION, ALLOWED, DENIED, MCP_SERVERS, RUNTIME_MODEL],
        "session/subscribe" => &[
            SESSION,
            ("deliveryKind", Word(&["desktop-continuous", "web-remote-replayable"])),
            ("includeSnapshot?", Flag),
        ],
        "session/list" => &[
            ("workspace?", WORKSPACE),
            ("limit?", Number),
            ("new:sessionIds?", List(&Name)),
            ("old:includeArchived?", Flag),
        ],
        "session/send" => &[SESSION, ("content", Text), INPUT, ("queryId?", Name), RUNTIME_MODEL],
        "session/stop" | "session/usage" | "session/close" => &[SESSION],
        "session/read" => &[SESSION, ("messageLimit?", Number)],
        "session/subagents" => &[SESSION, ("endedLimit?", Number)],
        "session/fork" => &[SESSION, ("target?", FORK_TARGET)],
        "session/compact" => &[SESSION, ("instructions?", Text), INPUT, RUNTIME_MODEL],
        "session/setModel" => &[SESSION, ("model", MODEL), PERSIST, RUNTIME_MODEL],
        "session/setThoughtLevel" => &[SESSION, ("thoughtLevel", Name), PERSIST],
        "session/setMode" => &[SESSION, ("mode", MODE)],
        "session/cancelBackgroundTask" => &[SESSION, ("taskId", Name)],
        "session/goal" => &[
            SESSION,
            ("action", Word(&["show", "set", "replace", "pause", "resume", "clear"])),
            ("objective?", Text),
            INPUT,
        ],
        "v4/command" => &[
            SESSION,
            ("commandId", Name),
            ("clientId", Name),
            ("type", Word(&["stop"])),
            ("payload", Object(&[])),
            ("issuedAt", Number),
        ],
        _ => return Err(Fault::new(-32601, format!("Method not found: {method}"))),
    };
    check(Object(fields), params, method).map_err(|problem| Fault::breach(-32602, &problem))
}

/// Checks the result of a request that ZCode made.
pub fn check_answer(method: &str, result: &Value) -> Result<(), Fault> {
    let fields: Fields = match method {
        "session/requestRuntimePreferences" => &[
            ("nativeSearchEnhancementsEnabled", Flag),
            ("new:askUserQuestionAutoResolutionEnabled?", Flag),
        ],
        "interaction/requestPermission" => &[
            ("decision", Word(&["allow", "deny", "modify"])),
            ("reason?", Text),
            ("modifiedInput?", Any),
        ],
        "interaction/requestUserInput" => &[
            ("action", Word(&["accept", "decline", "cancel"])),
            ("content?", Any),
            ("reason?", Text),
        ],
        "interaction/requestProviderRuntimeHeaders" => {
            &[("headersApplied", Flag), ("errorMessage?", Text)]
        }
        "interaction/browserList" => &[("browsers", List(&Any))],
        _ => return Err(Fault::breach(-32602, &format!("{method} has no headless result"))),
    };
    check(Object(fields), result, method).map_err(|problem| Fault::breach(-32602, &problem))
}

fn check(shape: Shape, value: &Value, path: &str) -> Result<(), String> {
    let fits = match (shape, value) {
        (Any, _) => !value.is_null(),
        (Flag, Value::Bool(_)) | (Text, Value::String(_)) => true,
        (Number, _) => value.is_i64(),
        (Name, Value::String(name)) => !name.trim().is_empty(),
        (Word(words), Value::String(word)) => words.contains(&word.as_str()),
        (Either(shapes), _) => shapes.iter().any(|shape| check(*shape, value, path).is_ok()),
        (List(shape), Value::Array(_)) => {
            return items(value).iter().try_for_each(|item| check(*shape, item, path));
        }
        (Object(fields), Value::Object(object)) => {
            let generation = if is_new() { "new:" } else { "old:" };
            let mut object = object.clone();
            for (key, shape) in fields {
                let key = key.trim_start_matches(generation);
                let name = key.trim_end_matches('?');
                match object.remove(name) {
                    Some(field) => check(*shape, &field, &format!("{path}.{name}"))?,
                    None if name == key => return Err(format!("{path}: {name} is required")),
                    None => {}
                }
            }
            return object
                .keys()
                .next()
                .map_or(Ok(()), |key| Err(format!("{path}: unknown {key}")));
        }
        _ => false,
    };
    if fits { Ok(()) } else { Err(format!("{path}: invalid value {value}")) }
}
