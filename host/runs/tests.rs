//! Deadlines too long to wait for: the whole core with the echo adapter, on a clock that jumps.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Bridge;
use crate::mcp::Tools;
use crate::private;
use crate::settings::Settings;

async fn call(bridge: &Arc<Bridge>, tool: &str, arguments: Value) -> Value {
    bridge.call(tool, serde_json::from_value(arguments).unwrap()).await.unwrap().into()
}

async fn jump(seconds: u64) {
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_request_is_denied_after_ten_minutes_and_the_turn_goes_on() {
    let (scratch, cwd) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let bridge = Bridge::new(Settings::from_environment().unwrap().isolated_in(scratch.path()));
    let echo = include_bytes!("../../dist/echo.wasm");
    private::replace(&bridge.settings.plugin_directory.join("echo.wasm"), echo).unwrap();
    let start = json!({
        "backend": "echo", "cwd": cwd.path(), "approvals": "ask", "timeout": 3600,
        "prompt": "write ../outside\nwent on",
    });
    let run = call(&bridge, "agent-start", start).await;
    let wait = json!({ "runId": run["runId"], "until": "done", "timeoutMs": 300_000 });
    assert_eq!(call(&bridge, "agent-wait", wait.clone()).await["status"], "needs_input");

    jump(570).await;
    assert_eq!(call(&bridge, "agent-wait", wait.clone()).await["status"], "needs_input");

    jump(31).await;
    let run = call(&bridge, "agent-wait", wait).await;
    assert_eq!(run["status"], "completed");
    let result = "write ../outside: refused. nobody answered within 10 minutes\nwent on";
    assert_eq!(run["result"], result);
    bridge.shut_down().await;
}
