//! As much HTTP as the model needs: one request a connection, and a body that ends with it.
//!
//! The small server crates buffer a stream, or make a request wait behind one that is held.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

/// The path and the body.
pub fn read_request(stream: &TcpStream) -> io::Result<(String, Vec<u8>)> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1));
    let path = path.ok_or(io::ErrorKind::InvalidData)?.to_owned();
    let length = head.iter().find_map(|line| {
        line.to_ascii_lowercase().strip_prefix("content-length:")?.trim().parse().ok()
    });
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    Ok((path, body))
}

pub fn write_head(mut stream: &TcpStream, status: u16, kind: &str) -> io::Result<()> {
    let head =
        format!("HTTP/1.1 {status} Scripted\r\nContent-Type: {kind}\r\nConnection: close\r\n\r\n");
    stream.write_all(head.as_bytes())
}

pub fn write_refusal(
    mut stream: &TcpStream,
    status: u16,
    seconds: u64,
    body: &Value,
) -> io::Result<()> {
    write_head(stream, status, &format!("application/json\r\nRetry-After: {seconds}"))?;
    stream.write_all(body.to_string().as_bytes())
}

pub fn write_json(mut stream: &TcpStream, status: u16, body: &Value) -> io::Result<()> {
    write_head(stream, status, "application/json")?;
    stream.write_all(body.to_string().as_bytes())
}
