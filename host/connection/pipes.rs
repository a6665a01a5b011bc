//! Carries lines to and from a backend's process.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::Inputs;
use super::framing::Lines;
use super::pace::{Pace, READ_BYTES};
use crate::plugins::wit::{Frame, Frames, Input, Source};
use crate::process::{self, DRAIN_LIMIT, Exit, Stdin, Stdout, Tail};

/// Most backends are silent most of the time, and there can be a thousand.
const QUIET_READ_BYTES: usize = 2 << 10;
const MAX_FRAMES_PER_BATCH: usize = 512;
/// What may wait for a backend that does not read its input.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;

/// Dropping it closes the process's input, after what was written before.
pub struct Writer {
    lines: mpsc::UnboundedSender<(String, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

impl Writer {
    pub fn new(mut stdin: Stdin) -> (Self, impl Future<Output = ()>) {
        let (lines, mut queued) = mpsc::unbounded_channel::<(String, _)>();
        let writing = async move {
            while let Some((line, _room)) = queued.recv().await {
                // A process that has closed its input is reported by its exit.
                if stdin.write_all(line.as_bytes()).await.is_err() {
                    return;
                }
            }
        };
        (Self { lines, room: Arc::new(Semaphore::new(MAX_UNWRITTEN_BYTES)) }, writing)
    }

    pub fn write(&self, mut line: String) -> Result<()> {
        line.push('\n');
        let cost = u32::try_from(line.len() + size_of::<(String, OwnedSemaphorePermit)>())?;
        let room = self.room.clone().try_acquire_many_owned(cost).ok();
        let _ = self.lines.send((line, room.context("it writes more than its backend reads")?));
        Ok(())
    }
}

/// Delivers all the output, and returns once that and the process have ended. `greeting` gets
/// what comes before any JSON, such as a prompt to sign in, which ends no line.
pub async fn read(
    mut stdout: Stdout,
    greeting: Tail,
    exit: impl Future<Output = Exit> + Clone,
    inputs: &Inputs,
) -> Exit {
    let (mut lines, mut room) = (Lines::default(), QUIET_READ_BYTES);
    let (mut last_read, mut pace) = (Instant::now(), Pace::default());
    let mut is_greeting = true;
    loop {
        let held_open = async {
            exit.clone().await;
            tokio::time::sleep(DRAIN_LIMIT).await;
        };
        let mut chunk = Vec::with_capacity(room);
        tokio::select! {
            biased;
            read = stdout.read_buf(&mut chunk) => if !matches!(read, Ok(1..)) { break },
            () = held_open => break,
        }
        if is_greeting {
            let json_start = memchr::memchr(b'{', &chunk);
            greeting.push(&chunk[..json_start.unwrap_or(chunk.len())]);
            is_greeting = json_start.is_none();
        }
        let pause = pace.after(last_read.elapsed(), chunk.len());
        let is_busy = pause.is_some() || chunk.len() == room;
        room = if is_busy { READ_BYTES } else { QUIET_READ_BYTES };
        deliver(Source::Stdout, lines.feed(&chunk), inputs).await;
        if let Some(pause) = pause {
            let Ok(rested) = process::rest(stdout, pause).await else { break };
            stdout = rested;
        }
        last_read = Instant::now();
    }
    deliver(Source::Stdout, lines.finish().into_iter().collect(), inputs).await;
    exit.await
}

pub async fn deliver(source: Source, frames: Vec<Frame>, inputs: &Inputs) {
    let mut frames = frames.into_iter();
    while frames.len() > 0 {
        let frames = frames.by_ref().take(MAX_FRAMES_PER_BATCH).collect();
        inputs.send(Input::Frames(Frames { source: source.clone(), frames })).await;
    }
}
