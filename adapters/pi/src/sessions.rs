//! Pi's session files. A thread id is the path of one, and Pi has no command that lists them.

use adapter_sdk::{
    Entry, Failure, FailureCode, Host, Result, Session, SessionQuery, files, json, paths,
};
use serde::Deserialize;

/// Enough for the header, with two long paths in it, and the name that follows it.
const HEAD_BYTES: u64 = 12 * 1024;
/// No file system has longer names.
const MAX_NAME_BYTES: usize = 255;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    #[serde(rename = "type")]
    kind: String,
    cwd: String,
    id: Option<String>,
    timestamp: Option<String>,
    parent_session: Option<String>,
}

#[derive(Deserialize)]
struct Info {
    name: String,
}

pub fn directory(host: &Host) -> Result<String> {
    Ok(paths::resolve(&host.environment().home, host.path("sessions")?))
}

pub async fn list(host: &Host, query: &SessionQuery) -> Result<Vec<Session>> {
    let directory = directory(host)?;
    let mut files = files::entries(host, &directory).await?;
    files.retain(|file| !file.is_directory && file.name.ends_with(".jsonl"));
    let wanted = async |file: &Entry| {
        let session = read(host, paths::join(&directory, &file.name)).await.ok()?;
        let is_wanted = query.cwd.as_ref().is_none_or(|cwd| *cwd == session.cwd);
        is_wanted.then_some(Session { updated_at_ms: Some(file.modified_at_ms), ..session })
    };
    Ok(files::newest(files, query.limit as usize, wanted).await)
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
    let header = lines.next().and_then(json::parse::<Header>);
    let header =
        header.filter(|it| it.kind == "session" && !it.cwd.is_empty()).ok_or_else(missing)?;
    let named = lines.rfind(|line| line.starts_with(r#"{"type":"session_info""#));
    let title =
        named.and_then(json::parse::<Info>).map(|info| info.name).filter(|name| !name.is_empty());
    let mut extra = json!({"sessionId": header.id, "createdAt": header.timestamp});
    if let Some(parent) = header.parent_session {
        extra["parentThreadId"] = parent.into();
    }
    let (cwd, extra) = (header.cwd, extra.to_string());
    Ok(Session { thread_id: path, cwd, title, updated_at_ms: None, extra })
}
