//! Compiles a component in a process of its own, so that the compiler's memory, time and crashes
//! are never the bridge's.
//!
//! That process reads a length and the component, and ends when its input does. It prints a sealed
//! cache entry, or else the component's defect.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use super::cache::{Entry, MAX_ENTRY_BYTES, Verified};
use super::{LoadError, engine, sha256};
use crate::{process, text};

/// The first argument that makes the program the compiler.
pub const ARGUMENT: &str = "__precompile";
const DEFECT_EXIT_CODE: i32 = 3;
const MAX_DEFECT_CHARS: usize = 1000;
const MAX_COMPILERS: usize = 8;
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// Ten times what a component with a Python or JavaScript engine in it needs.
#[cfg(unix)]
const MAX_MEMORY_BYTES: u64 = 4 << 30;
/// How long another bridge's compiler is waited for, which may have been stopped.
const RIVAL_PATIENCE: Duration = Duration::from_secs(30);
const RIVAL_PATIENCE_PER_MIB: Duration = Duration::from_secs(5);

pub async fn compile(component: &[u8], cache: &Path, entry: &Entry) -> Result<Verified, LoadError> {
    static COMPILERS: Semaphore = Semaphore::const_new(MAX_COMPILERS);
    let _turn = COMPILERS.acquire().await;
    // The program of the unit tests has no roles.
    if cfg!(test) {
        return translate(component, entry).map_err(LoadError::Defect);
    }
    let outcome = tokio::time::timeout(TIME_LIMIT, delegate(component, cache, entry)).await;
    let outcome = outcome.with_context(|| format!("it took over {} s", TIME_LIMIT.as_secs()));
    outcome
        .flatten()
        .map_err(|cause| LoadError::Passing(format!("it could not be compiled: {cause:#}")))?
        .map_err(LoadError::Defect)
}

async fn delegate(
    component: &[u8],
    cache: &Path,
    entry: &Entry,
) -> Result<Result<Verified, String>> {
    let mut command = tokio::process::Command::from(process::own_executable()?);
    command.arg(ARGUMENT).arg(cache).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("no pipe")?;
    // If it has died, its exit says more than the broken pipe.
    let _ = stdin.write_u64(component.len() as u64).await;
    let _ = stdin.write_all(component).await;
    let mut output = Vec::new();
    stdout.take(MAX_ENTRY_BYTES).read_to_end(&mut output).await?;
    let status = child.wait().await?;
    if status.code() == Some(DEFECT_EXIT_CODE) {
        return Ok(Err(String::from_utf8_lossy(&output).into()));
    }
    let entry = entry.clone();
    match tokio::task::spawn_blocking(move || entry.verify(output)).await? {
        Some(verified) => Ok(Ok(verified)),
        None if status.success() => bail!("the program has been upgraded; restart the bridge"),
        None => bail!("the compiler ended with {status}, as when memory runs out"),
    }
}

/// The compiler's process.
pub fn run(cache: &Path) -> Result<()> {
    #[cfg(unix)]
    limit_memory()?;
    let component = read_component()?;
    let entry = Entry::new(cache, &sha256(&component), &engine().map_err(anyhow::Error::msg)?);
    let patience = RIVAL_PATIENCE + RIVAL_PATIENCE_PER_MIB * (component.len() >> 20) as u32;
    // Without a usable cache, each bridge compiles for itself.
    let file = entry.open().ok().and_then(|file| lock(file, patience));
    if let Some(verified) = file.as_ref().and_then(|file| read_locked(file, &entry)) {
        return print(verified.sealed());
    }
    match translate(&component, &entry) {
        Ok(verified) => {
            print(verified.sealed())?;
            Ok(file.map_or(Ok(()), |file| entry.write(file, &verified))?)
        }
        Err(defect) => {
            entry.remove();
            print(defect.as_bytes())?;
            std::process::exit(DEFECT_EXIT_CODE)
        }
    }
}

fn translate(component: &[u8], entry: &Entry) -> Result<Verified, String> {
    let code = engine().and_then(|engine| engine.precompile_component(component));
    let reason = |cause| text::clip(&format!("it cannot be loaded: {cause:#}"), MAX_DEFECT_CHARS);
    code.map(|code| entry.seal(&code)).map_err(reason)
}

fn read_component() -> Result<Vec<u8>> {
    let (mut stdin, mut length, mut component) = (std::io::stdin(), [0; 8], Vec::new());
    stdin.read_exact(&mut length)?;
    stdin.by_ref().take(u64::from_be_bytes(length)).read_to_end(&mut component)?;
    // However the bridge ends, this does not outlive it.
    thread::Builder::new().spawn(move || {
        let _ = stdin.read(&mut [0]);
        std::process::exit(1)
    })?;
    Ok(component)
}

fn lock(file: File, patience: Duration) -> Option<File> {
    let (sender, locked) = mpsc::channel();
    thread::Builder::new().spawn(move || file.lock().map(|()| sender.send(file).is_ok())).ok()?;
    locked.recv_timeout(patience).ok()
}

/// Whoever held the lock before has probably done the work.
fn read_locked(file: &File, entry: &Entry) -> Option<Verified> {
    let mut sealed = Vec::new();
    file.take(MAX_ENTRY_BYTES).read_to_end(&mut sealed).ok()?;
    entry.verify(sealed)
}

fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = std::io::stdout();
    stdout.write_all(bytes)?;
    Ok(stdout.flush()?)
}

#[cfg(unix)]
fn limit_memory() -> Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { current, maximum } = getrlimit(Resource::Data);
    let current = Some(current.unwrap_or(u64::MAX).min(MAX_MEMORY_BYTES));
    // macOS refuses limits under the address space that a process starts with.
    let _ = setrlimit(Resource::Data, Rlimit { current, maximum });
    Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
}
