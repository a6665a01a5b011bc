//! The least of `pi --mode rpc`, with no model and no shell. It answers with its prompt, after
//! doing what lines of that say:
//!
//! - `write PATH` asks to write there, and adds the verdict to the answer;
//! - `leave PORT` starts an orphan, in a session of its own, that connects to that loopback port;
//! - `hold` lets the turn go on until it is aborted.

use std::io::{BufRead, BufReader, Read, stdin};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::{Value, json};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    let words: Vec<String> = env::args().skip(1).collect();
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["--version"] => println!("1.11.0"),
        ["go-between", port] => drop(again("orphan", port)?.spawn()?),
        ["orphan", port] => orphan(port.parse()?)?,
        _ => serve(&words)?,
    }
    Ok(())
}

fn serve(words: &[String]) -> Result {
    let folder = words.iter().skip_while(|word| *word != "--session-dir").nth(1);
    let session = format!("{}/{}.jsonl", folder.ok_or("no --session-dir")?, std::process::id());
    let tools = json!({"tools": ["write"], "unknown": []}).to_string();
    send(json!({
        "type": "extension_ui_request", "id": "gate", "method": "setStatus",
        "statusKey": "host.gate", "statusText": tools,
    }));
    while let Some(command) = receive() {
        let data = match command["type"].as_str() {
            Some("get_state") => {
                json!({"model": {"provider": "test", "id": "none"}, "sessionFile": session})
            }
            Some("prompt") => json!({"disposition": "started"}),
            _ => json!({}),
        };
        send(json!({
            "type": "response", "id": command["id"], "command": command["type"],
            "success": true, "data": data,
        }));
        match command["type"].as_str() {
            Some("prompt") => take_turn(command["message"].as_str().ok_or("no message")?)?,
            Some("abort") => send(json!({"type": "agent_settled", "aborted": true})),
            _ => {}
        }
    }
    Ok(())
}

fn take_turn(prompt: &str) -> Result {
    send(json!({"type": "agent_start"}));
    let mut answer = prompt.to_owned();
    for line in prompt.lines() {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("write", path) => answer += &format!("\n{}", write(path)?),
            ("leave", port) => {
                let mut between = again("go-between", port)?.stdout(Stdio::piped()).spawn()?;
                let output = between.stdout.take().ok_or("no output")?;
                BufReader::new(output).read_line(&mut String::new())?;
                between.wait()?;
            }
            ("hold", _) => return Ok(()),
            _ => {}
        }
    }
    let content = json!([{"type": "text", "text": answer}]);
    let usage =
        json!({"input": 1, "output": 1, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0}});
    let message =
        json!({"role": "assistant", "stopReason": "stop", "content": content, "usage": usage});
    send(json!({"type": "message_end", "message": message}));
    send(json!({"type": "agent_settled", "aborted": false}));
    Ok(())
}

fn write(path: &str) -> Result<String> {
    let call =
        json!({"id": path, "tool": "write", "input": {"path": path}, "source": "builtin:write"});
    send(json!({
        "type": "extension_ui_request", "id": path, "method": "input",
        "title": "host.permission", "placeholder": call.to_string(),
    }));
    let reply = receive().ok_or("no verdict")?;
    let verdict: Value = serde_json::from_str(reply["value"].as_str().ok_or("no verdict")?)?;
    if verdict["allow"] != true {
        return Ok(format!("denied: {}", verdict["reason"]));
    }
    Ok(match fs::write(verdict["path"].as_str().ok_or("no path")?, "written") {
        Ok(()) => "written".into(),
        Err(error) => format!("failed: {error}"),
    })
}

/// It lives until it is killed or the test hangs up.
fn orphan(port: u16) -> Result {
    #[cfg(unix)]
    {
        unsafe extern "C" {
            safe fn setsid() -> i32;
        }
        setsid();
    }
    let mut test = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    println!("connected");
    test.read_to_end(&mut Vec::new())?;
    Ok(())
}

fn again(role: &str, port: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args([role, port]).stdin(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

fn receive() -> Option<Value> {
    serde_json::from_str(&stdin().lines().next()?.ok()?).ok()
}

fn send(frame: Value) {
    println!("{frame}");
}
