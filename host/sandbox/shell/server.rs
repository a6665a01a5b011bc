//! The bridge's end of a wrapper: finds the command's run, and starts it there.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::Runs;
use super::wrapper::{Reply, Request, SHELL_VARIABLE};
use crate::process::{self, Caller, Exit, Launch, descriptors};
use crate::sandbox::Commands;
use crate::sandbox::commands::Running;

/// The kernel's limit on arguments and environment, with each byte written as a number.
const MAX_REQUEST_BYTES: u64 = 32 << 20;
/// A subagent's first command can overtake the news of that subagent.
const CLAIM_LIMIT: Duration = Duration::from_secs(2);
/// Out of descriptors, accepting fails again at once.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A shell adds the number of the signal that ended a command to this.
const SIGNALLED: i32 = 128;

pub(super) async fn serve(
    listener: UnixListener,
    runs: watch::Receiver<Runs>,
    session_variable: Option<String>,
) {
    let mut wrappers = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((wrapper, _)) => {
                drop(wrappers.spawn(answer(wrapper, runs.clone(), session_variable.clone())))
            }
            Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
        while wrappers.try_join_next().is_some() {}
    }
}

async fn answer(
    mut wrapper: UnixStream,
    runs: watch::Receiver<Runs>,
    session_variable: Option<String>,
) {
    let reply: Reply =
        run(&mut wrapper, runs, session_variable).await.map_err(|cause| format!("{cause:#}"));
    let _ = wrapper.write_all(&serde_json::to_vec(&reply).unwrap_or_default()).await;
}

async fn run(
    wrapper: &mut UnixStream,
    mut runs: watch::Receiver<Runs>,
    session_variable: Option<String>,
) -> Result<u8> {
    let (_, streams) =
        wrapper.async_io(Interest::READABLE, || descriptors::receive(&*wrapper)).await?;
    let (mut wrapper, mut line) = (BufReader::new(wrapper.take(MAX_REQUEST_BYTES)), String::new());
    wrapper.read_line(&mut line).await?;
    let mut request: Request = serde_json::from_str(&line)?;
    wrapper.read_u8().await?;

    let is_session =
        |name: &OsString| session_variable.as_deref().is_some_and(|wanted| name == wanted);
    let session = request.environment.iter().find(|(name, _)| is_session(name));
    let session = session.and_then(|(_, id)| id.to_str()).unwrap_or_default();
    let owner = |runs: &Runs| {
        runs.sole.as_ref().or_else(|| Some(&runs.by_session.get(session)?.commands)).cloned()
    };
    let _ = tokio::time::timeout(CLAIM_LIMIT, runs.wait_for(|runs| owner(runs).is_some())).await;
    // Nothing is awaited from here to the start, so no command begins after its run has left.
    let commands = owner(&runs.borrow()).context("it belongs to no run")?;
    let shell = runs.borrow().by_session.get(session).and_then(|claim| claim.shell.clone());
    let is_named = request.environment.iter().any(|(name, _)| name == SHELL_VARIABLE);
    if let Some((shell, first)) = shell.zip(request.words.first_mut()).filter(|_| !is_named) {
        *first = shell.into();
    }
    let withheld = commands.withheld.clone().and(&runs.borrow().secret_variables);
    request.environment.retain(|(name, _)| !withheld.covers(name));
    let (Running { stop, gone }, exited) = start(commands, request, streams)?;

    // An agent aborts a command by killing its shell.
    let end_if_abandoned = stop.drop_guard();
    let exit = tokio::select! {
        exit = exited => exit,
        _ = wrapper.read_u8() => anyhow::bail!("its caller has gone"),
    };
    end_if_abandoned.disarm();
    let exit = match exit {
        Ok(exit) => exit,
        Err(_) => gone.await,
    };
    let code = exit.code.or(exit.signal.map(|signal| SIGNALLED + signal));
    code.and_then(|code| code.try_into().ok()).with_context(|| format!("it {}", exit.cause))
}

fn start(
    commands: Arc<Commands>,
    request: Request,
    streams: [OwnedFd; 3],
) -> Result<(Running, oneshot::Receiver<Exit>)> {
    let Request { words, cwd, mut environment } = request;
    let mut launch = by_way_of_variables(&commands, words, cwd, &mut environment);
    let held = commands.confine_command(&mut launch).context("its sandbox cannot be prepared")?;
    let (exited, exit) = oneshot::channel();
    let tree =
        process::start_for(Caller { streams, environment, exited }, launch, commands.deadlines())?;
    Ok((commands.adopt(tree, held), exit))
}

/// Keeps the words off the command lines of the keeper and the sandbox, where a `pkill -f` among
/// them would find those.
fn by_way_of_variables(
    commands: &Commands,
    words: Vec<OsString>,
    cwd: OsString,
    environment: &mut Vec<(OsString, OsString)>,
) -> Launch {
    let names: Vec<_> = (0..words.len()).map(|index| format!("AGENT_MCP_WORD_{index}")).collect();
    environment.extend(names.iter().map(OsString::from).zip(words));
    let values: String = names.iter().map(|name| format!(" \"${name}\"")).collect();
    let script = format!("set --{values}; unset {}; exec \"$@\"", names.join(" "));
    commands.launch("/bin/sh".into(), vec!["-c".into(), script.into()], cwd.into())
}
