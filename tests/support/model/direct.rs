//! For fake agents: a request in OpenAI's form, answered with the step itself.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use serde_json::Value;

use super::{Format, openai};
use crate::Step;

pub const FORMAT: Format = Format {
    path: "/step",
    conversation: openai::conversation,
    answer: |step, _, output| output.write_all(&serde_json::to_vec(step)?),
};

/// Blocks until the step is due. `body` has `messages`, and `tools` unless it asks for a summary.
/// A scripted failure is an error that holds the HTTP status and the model's reply.
pub fn ask(address: impl ToSocketAddrs, body: &Value) -> io::Result<Step> {
    let (mut stream, body) = (TcpStream::connect(address)?, body.to_string());
    let request = format!("POST /step HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    match head.split(' ').nth(1).unwrap_or_default() {
        "200" => Ok(serde_json::from_str(body)?),
        status => Err(io::Error::other(format!("{status} {body}"))),
    }
}
