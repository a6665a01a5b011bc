//! Pi's session files. A thread id is the path of one, and Pi has no command that lists them.

use std::cmp::Reverse;

use adapter_sdk::futures::future::join_all;
use adapter_sdk::json::Lenient;
use adapter_sdk::{Failure, FailureCode, Host, Result, Session, SessionQuery, Value, json, paths};

/// Enough for the header, with two long paths in it, and the name that follows it.
const HEAD_BYTES: u64 = 12 * 1024;
/// How many files are read side by side.
const BATCH: usize = 16;
/// No file system has longer names.
const MAX_NAME_BYTES: usize = 255;

pub fn directory(host: &Host) -> Result<String> {
    Ok(paths::resolve(&host.environment().home, host.path("sessions")?))
}

pub async fn list(host: &Host, query: &SessionQuery) -> Result<Vec<Session>> {
    let directory = directory(host)?;
    let mut files = match host.list_directory(&directory).await {
        Err(Failure { code: FailureCode::NotFound, .. }) => Vec::new(),
        listed => listed?,
    };
    files.retain(|file| !file.is_directory && file.name.ends_with(".jsonl"));
    files.sort_by_key(|file| Reverse(file.modified_at_ms));

    let (mut sessions, limit) = (Vec::new(), query.limit as usize);
    for batch in files.chunks(BATCH) {
        if sessions.len() >= limit {
            break;
        }
        let reads = batch.iter().map(|file| async {
            let session = read(host, paths::join(&directory, &file.name)).await.ok()?;
            Some(Session { updated_at_ms: Some(file.modified_at_ms), ..session })
        });
        let wanted = |session: &Session| query.cwd.as_ref().is_none_or(|cwd| *cwd == session.cwd);
        sessions.extend(join_all(reads).await.into_iter().flatten().filter(wanted));
    }
    sessions.truncate(limit);
    Ok(sessions)
}

/// Goes by the file's name, which holds a UUID. The folder may be spelled through a link, and
/// reading anywhere else is not granted.
pub async fn find(host: &Host, thread_id: &str) -> Result<Session> {
    let directory = directory(host)?;
    let name = thread_id.rsplit(['/', '\\']).next().unwrap_or_default();
    if !name.ends_with(".jsonl") || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        return Err(Failure::not_found(format!(
            "{thread_id} is no Pi thread: that is the path of a .jsonl file in {directory}"
        )));
    }
    read(host, paths::join(&directory, name)).await
}

async fn read(host: &Host, path: String) -> Result<Session> {
    let missing = || Failure::not_found(format!("there is no Pi session in {path}"));
    let head = match host.read_file(&path, 0, HEAD_BYTES).await {
        Err(Failure { code: FailureCode::NotFound, .. }) => return Err(missing()),
        head => head?,
    };
    let mut lines = head.lines();
    let header: Value = lines.next().and_then(json::parse).ok_or_else(missing)?;
    let cwd = header["cwd"].some_text().filter(|_| header["type"] == "session");
    let cwd = cwd.ok_or_else(missing)?;
    let named = lines.rfind(|line| line.starts_with(r#"{"type":"session_info""#));
    let title = named.and_then(json::parse::<Value>).and_then(|entry| entry["name"].some_text());
    let mut extra = json!({"sessionId": header["id"], "createdAt": header["timestamp"]});
    if let Some(parent) = header["parentSession"].as_str() {
        extra["parentThreadId"] = parent.into();
    }
    Ok(Session { thread_id: path, cwd, title, updated_at_ms: None, extra: extra.to_string() })
}
