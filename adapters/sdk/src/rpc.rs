//! A JSON-RPC peer on the process's standard streams, one message to a line.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::json::RawValue;
use crate::{Calls, Failure, Host, Value, json, text};

pub const METHOD_NOT_FOUND: i64 = -32601;
const MAX_MESSAGE_CHARACTERS: usize = 2000;

/// Both sides may send requests, each with its own ids. The `jsonrpc` key is not required.
pub struct Peer {
    host: Host,
    calls: Calls<Result<Box<RawValue>, Error>>,
    names_version: bool,
    writes_ascii: bool,
}

/// A request or a notification from the other side. Its parameters are still text.
pub struct Incoming<'a> {
    /// Present for a request, which must be answered.
    pub id: Option<Value>,
    pub method: String,
    pub params: &'a RawValue,
}

/// Why a call failed.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Error {
    /// `None` when no proper response came.
    pub code: Option<i64>,
    pub message: String,
    pub data: Value,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<Value>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl Peer {
    pub fn new(host: Host) -> Self {
        Self { host, calls: Calls::default(), names_version: true, writes_ascii: false }
    }

    /// For a backend that takes no `jsonrpc` key.
    pub fn unversioned(host: Host) -> Self {
        Self { names_version: false, ..Self::new(host) }
    }

    /// For a backend that can corrupt any other character: those are written as `\uXXXX`.
    pub fn in_ascii(self) -> Self {
        Self { writes_ascii: true, ..self }
    }

    /// Sends the request at once. Its result is read into `T`, or skipped as `json::Ignored`.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<T, Error>> + use<T> {
        let (id, response) = self.calls.begin();
        self.send(json!({"id": id, "method": method, "params": params}));
        let what = format!("the response to {method}");
        async move {
            let read = json::read(&what, response.await?.get());
            read.map_err(|failure| Error { message: failure.message, ..Error::default() })
        }
    }

    pub fn notify(&self, method: &str, params: Value) {
        self.send(json!({"method": method, "params": params}));
    }

    pub fn respond(&self, id: &Value, result: Value) {
        self.send(json!({"id": id, "result": result}));
    }

    pub fn reject(&self, id: &Value, code: i64, message: &str) {
        self.send(json!({"id": id, "error": {"code": code, "message": message}}));
    }

    /// Answers a request that the adapter has no use for.
    pub fn refuse(&self, id: &Value) {
        self.reject(id, METHOD_NOT_FOUND, "the client does not take this request");
    }

    /// Takes a frame. A response goes to its call, and junk is dropped.
    pub fn take<'a>(&self, frame: &'a str) -> Option<Incoming<'a>> {
        let Envelope { id, method, params, result, error } = serde_json::from_str(frame).ok()?;
        if let Some(method) = method {
            return Some(Incoming { id, method, params: params.unwrap_or(RawValue::NULL) });
        }
        let response = match (error.and_then(|error| json::parse(error.get())), result) {
            (Some(error @ Error { code, .. }), _) => Err(Error { code: code.or(Some(0)), ..error }),
            (None, Some(result)) => Ok(result.to_owned()),
            // A log line that happens to be JSON with an id.
            (None, None) => return None,
        };
        self.calls.resolve(id?.as_u64()?, response);
        None
    }

    /// Takes the start of a frame that was too large, so that neither side waits for it. For a
    /// notification, this gives its method.
    pub fn take_oversized(&self, head: &str) -> Option<String> {
        let keys = ["\"params\"", "\"result\"", "\"error\""];
        let body_at = keys.iter().filter_map(|key| head.find(key)).min()?;
        let closed = format!("{}\"\":0}}", &head[..body_at]);
        let Envelope { id, method, .. } = serde_json::from_str(&closed).ok()?;
        match (id, method) {
            (None, method) => return method,
            (Some(id), Some(_)) => self.reject(&id, METHOD_NOT_FOUND, "the request is too large"),
            (Some(id), None) => {
                let message = "the agent's response is too large to read".into();
                self.calls.resolve(id.as_u64()?, Err(Error { message, ..Error::default() }));
            }
        }
        None
    }

    fn send(&self, mut message: Value) {
        if self.names_version {
            message["jsonrpc"] = "2.0".into();
        }
        let line = message.to_string();
        self.host.write_line(if self.writes_ascii { escaped(&line) } else { line });
    }
}

impl Incoming<'_> {
    pub fn params<T: DeserializeOwned>(&self) -> crate::Result<T> {
        json::read(&self.method, self.params.get())
    }
}

impl Error {
    /// The message, with the cause that peers put in `data` behind an "Internal error".
    pub fn describe(&self) -> String {
        let data = &self.data;
        let cause = [&data["details"], &data["message"], data].into_iter().find_map(Value::as_str);
        let described = match cause.filter(|cause| !self.message.contains(cause)) {
            Some(cause) => format!("{}: {cause}", self.message),
            None if self.message.is_empty() => "the agent reported an error".into(),
            None => self.message.clone(),
        };
        text::clip(&described, MAX_MESSAGE_CHARACTERS)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.code {
            None => Self::malformed(error.describe()),
            Some(METHOD_NOT_FOUND) => Self::unsupported(error.describe()),
            Some(_) => Self::backend(error.describe()),
        }
    }
}

fn escaped(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
            _ => ascii.push_str(&format!("\\u{unit:04x}")),
        }
    }
    ascii
}

fn even_null<'a, D: Deserializer<'a>>(source: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(source).map(Some)
}
