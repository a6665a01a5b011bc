//! Claude Code's session files, `projects/DIRECTORY/ID.jsonl`. Its protocol cannot list them.

use std::ops::ControlFlow;

use adapter_sdk::futures::future::join_all;
use adapter_sdk::{Entry, Failure, Host, Result, Session, SessionQuery, files, json, paths, text};
use serde::Deserialize;

/// Most files name their directory within the first piece.
const FIRST_PIECE_BYTES: u64 = 16 << 10;
const MAX_PIECE_BYTES: u64 = 1 << 20;
/// A longer row is cut, and so skipped as junk.
const MAX_ROW_BYTES: usize = 32 << 20;
/// Claude Code cuts a folder's name here, and adds a hash.
const MAX_FOLDER_NAME: usize = 200;
/// How many folders are listed side by side.
const BATCH: usize = 16;

pub struct Stored {
    pub file: String,
    pub session: Session,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    cwd: Option<String>,
    custom_title: Option<String>,
}

pub async fn list(host: &Host, query: &SessionQuery) -> Result<Vec<Session>> {
    let read = async |file: &Entry| {
        let session = read(host, file).await?.session;
        query.cwd.as_ref().is_none_or(|cwd| *cwd == session.cwd).then_some(session)
    };
    Ok(files::newest(all_files(host, query.cwd.as_deref()).await?, query.limit as usize, read)
        .await)
}

pub async fn find(host: &Host, thread_id: &str) -> Result<Stored> {
    let mut found = all_files(host, None).await?;
    found.retain(|file| id_of(&file.name) == Some(thread_id));
    let stored = files::newest(found, 1, async |file| read(host, file).await).await.pop();
    let missing = || format!("Claude Code has no session {}", text::excerpt(thread_id));
    stored.ok_or_else(|| Failure::not_found(missing()))
}

/// Gives each line of a file to `take`, until that breaks off.
pub async fn each_row(
    host: &Host,
    file: &str,
    mut take: impl FnMut(&str) -> ControlFlow<()>,
) -> Result<()> {
    let (mut offset, mut size, mut row) = (0, FIRST_PIECE_BYTES, String::new());
    loop {
        let piece = host.read_file(file, offset, size).await?;
        if piece.is_empty() {
            return Ok(());
        }
        for part in piece.split_inclusive('\n') {
            if row.len() < MAX_ROW_BYTES {
                row.push_str(part);
            }
            if part.ends_with('\n') && take(&std::mem::take(&mut row)).is_break() {
                return Ok(());
            }
        }
        offset += size;
        size = MAX_PIECE_BYTES.min(size * 4);
    }
}

/// Each is named by its whole path. With `cwd`, they may still include other directories'.
async fn all_files(host: &Host, cwd: Option<&str>) -> Result<Vec<Entry>> {
    let projects = paths::join(host.path("home")?, "projects");
    let mut folders = files::entries(host, &projects).await?;
    let prefix = cwd.map(folder_name).unwrap_or_default();
    folders.retain(|folder| folder.is_directory && folder.name.starts_with(&prefix));
    let list = async |folder: &Entry| {
        let folder = paths::join(&projects, &folder.name);
        let entries = files::entries(host, &folder).await.unwrap_or_default().into_iter();
        entries.map(move |entry| Entry { name: paths::join(&folder, &entry.name), ..entry })
    };
    let mut all = Vec::new();
    for batch in folders.chunks(BATCH) {
        let entries = join_all(batch.iter().map(list)).await.into_iter().flatten();
        all.extend(entries.filter(|entry| id_of(&entry.name).is_some()));
    }
    Ok(all)
}

async fn read(host: &Host, file: &Entry) -> Option<Stored> {
    let (mut cwd, mut title) = (None, None);
    let take = |line: &str| {
        if let Some(row) = json::parse::<Row>(line) {
            (cwd, title) = (row.cwd, row.custom_title.or(title.take()));
        }
        if cwd.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    each_row(host, &file.name, take).await.ok()?;
    let session = Session {
        thread_id: id_of(&file.name)?.into(),
        cwd: cwd?,
        title,
        updated_at_ms: Some(file.modified_at_ms),
        extra: String::new(),
    };
    Some(Stored { file: file.name.clone(), session })
}

fn id_of(file: &str) -> Option<&str> {
    let id = file.rsplit('/').next()?.strip_suffix(".jsonl")?;
    id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-').then_some(id)
}

/// Each UTF-16 unit that is no ASCII letter or digit becomes a dash.
fn folder_name(cwd: &str) -> String {
    let plain = |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).unwrap_or(b'-');
    cwd.encode_utf16().take(MAX_FOLDER_NAME).map(|unit| char::from(plain(unit))).collect()
}
