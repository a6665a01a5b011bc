//! Feeds a recording to this adapter as native code, and prints the microseconds that it took.
//! The benchmark sets that beside `coder-mcp-bridge adapter replay --timed`.

use std::error::Error;
use std::time::{Duration, Instant};

use adapter_sdk::json::Lenient;
use adapter_sdk::serde_json::{from_str, from_value};
use adapter_sdk::{Connection, Value};

fn main() -> Result<(), Box<dyn Error>> {
    let recording = std::fs::read_to_string(std::env::args().nth(1).ok_or("name a recording")?)?;
    let mut lines = recording.lines().map(from_str::<Value>);
    let mut header = lines.next().ok_or("the recording is empty")??;
    let mut connection = Connection::<pi::Pi>::new(from_value(header["environment"].take())?);
    let mut spent = Duration::ZERO;
    for step in lines {
        let mut step = step?;
        let (now_ms, input) = (step["nowMs"].count(), from_value(step["input"].take())?);
        let began = Instant::now();
        std::hint::black_box(connection.handle(now_ms, input));
        spent += began.elapsed();
    }
    println!("{} microseconds in the adapter.", spent.as_micros());
    Ok(())
}
