//! From a client's lines to its messages. What would be too costly to build is refused unbuilt.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, Read};

use rmcp::model::{CallToolResult, ContentBlock, RequestId, ServerResult};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::async_rw::JsonRpcMessageCodec;
use rmcp::{ErrorData, RoleServer};
use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use tokio_util::bytes::{Bytes, BytesMut};
use tokio_util::codec::Decoder;

use crate::error::Code;
use crate::text;

const MAX_LINE_BYTES: u64 = 16 << 20;
/// A value takes hundreds of bytes on its way to a tool, and as few as two in the line.
const MAX_VALUES: usize = 50_000;
const MAX_PATH_CHARS: usize = 100;

pub enum Line {
    Message(RxJsonRpcMessage<RoleServer>),
    /// With the reply that says why.
    Refused(TxJsonRpcMessage<RoleServer>),
    /// There is nobody to answer.
    Noise,
}

/// `None` at the end of the input.
pub fn next(input: &mut impl BufRead) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    let length = input.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)?;
    if length as u64 > MAX_LINE_BYTES && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
        let reason = format!("the line is over {} MiB", MAX_LINE_BYTES >> 20);
        return Ok(Some(Head::of(&line).id.map_or(Line::Noise, |id| invalid(Some(id), reason))));
    }
    Ok((length > 0).then(|| parse(line)))
}

fn parse(line: Vec<u8>) -> Line {
    if let Err(mistake) = weigh(&line) {
        return match Head::of(&line) {
            Head { id: Some(id), method: Some(method) } if method == "tools/call" => {
                let refusal = ContentBlock::text(Code::InvalidParams.error(mistake).to_string());
                let result = ServerResult::CallToolResult(CallToolResult::error(vec![refusal]));
                Line::Refused(TxJsonRpcMessage::<RoleServer>::response(result, id))
            }
            Head { id: Some(id), method: Some(_) } => invalid(Some(id), mistake),
            _ => Line::Noise,
        };
    }
    let id = Head::of(&line).id;
    match JsonRpcMessageCodec::new().decode_eof(&mut BytesMut::from(Bytes::from(line))) {
        Ok(message) => message.map_or(Line::Noise, Line::Message),
        Err(_) => invalid(id, "it is no JSON-RPC message, or is a batch".into()),
    }
}

fn invalid(id: Option<RequestId>, reason: String) -> Line {
    let error = ErrorData::invalid_request(format!("Invalid request: {reason}"), None);
    Line::Refused(TxJsonRpcMessage::<RoleServer>::error(error, id))
}

fn parser(line: &[u8]) -> serde_json::Deserializer<serde_json::de::SliceRead<'_>> {
    serde_json::Deserializer::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line))
}

/// Walks the JSON and keeps none of it. The error names the place.
fn weigh(line: &[u8]) -> Result<(), String> {
    let (mut parser, mut track) = (parser(line), serde_path_to_error::Track::new());
    let tracked = serde_path_to_error::Deserializer::new(&mut parser, &mut track);
    Counter(&Cell::new(0)).deserialize(tracked).and_then(|()| parser.end()).map_err(|mistake| {
        let path = text::clip(&track.path().to_string(), MAX_PATH_CHARS);
        format!("{}: {mistake}", path.trim_start_matches("params.arguments."))
    })
}

/// As much as can be read of who asks for what, in a line that may be cut short or broken.
#[derive(Default)]
struct Head {
    /// Only a request's. A reply is never answered.
    id: Option<RequestId>,
    method: Option<String>,
}

impl Head {
    fn of(line: &[u8]) -> Self {
        let mut head = Self::default();
        let _ = parser(line).deserialize_map(&mut head);
        head.id.take_if(|_| head.method.is_none());
        head
    }
}

impl<'de> Visitor<'de> for &mut Head {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            match key.as_str() {
                "id" => self.id = Some(fields.next_value::<Id>()?.0),
                "method" => self.method = fields.next_value()?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// `RequestId` would first build whatever stands in its place.
struct Id(RequestId);

impl<'de> serde::Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(IdVisitor).map(Self)
    }
}

struct IdVisitor;

impl Visitor<'_> for IdVisitor {
    type Value = RequestId;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an id")
    }

    fn visit_i64<E>(self, number: i64) -> Result<RequestId, E> {
        Ok(RequestId::Number(number))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<RequestId, E> {
        number.try_into().map(RequestId::Number).map_err(E::custom)
    }

    fn visit_str<E>(self, text: &str) -> Result<RequestId, E> {
        Ok(RequestId::String(text.into()))
    }
}

#[derive(Clone, Copy)]
struct Counter<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.0.replace(self.0.get() + 1) >= MAX_VALUES {
            return Err(Error::custom(format_args!("a request may hold {MAX_VALUES} values")));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($kind:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $kind)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Counter<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_str(&str));
    accept!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while fields.next_key::<String>()?.is_some() {
            fields.next_value_seed(self)?;
        }
        Ok(())
    }
}
