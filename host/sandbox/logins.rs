//! Lets a wholly confined agent renew its login, and change nothing else in that file.
//!
//! Where tokens rotate, a renewal that is not saved signs the person out. Yet such a file can also
//! name a command. So the agent gets a copy, and only the fields of a renewal are carried back.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde_json::Value;
use tokio::net::unix::pipe::Receiver;
use tokio_util::task::AbortOnDropHandle;

use crate::private;

/// The agent decides how large its copy is.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Room for an event with the longest name.
const EVENT_BYTES: usize = 4096;

/// Keeps the two files in step for as long as it lives.
pub struct Login {
    files: Arc<Mutex<Files>>,
    _watch: AbortOnDropHandle<io::Result<()>>,
}

struct Files {
    real: PathBuf,
    copy: PathBuf,
    fields: Vec<String>,
    /// What both held when they last agreed.
    agreed: Value,
}

impl Login {
    /// `None` if there is no such login.
    pub fn share(real: &Path, copy: &Path, fields: &[String]) -> io::Result<Option<Self>> {
        let Some(agreed) = read(real) else { return Ok(None) };
        private::replace(copy, &serde_json::to_vec_pretty(&agreed)?)?;
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        inotify::add_watch(&events, copy, WatchFlags::CLOSE_WRITE)?;
        let folder = real.parent().unwrap_or(real);
        inotify::add_watch(&events, folder, WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO)?;
        let files = Files { real: real.into(), copy: copy.into(), fields: fields.into(), agreed };
        let files = Arc::new(Mutex::new(files));
        let watch = tokio::spawn(watch(Receiver::from_owned_fd_unchecked(events)?, files.clone()));
        Ok(Some(Self { files, _watch: AbortOnDropHandle::new(watch) }))
    }
}

impl Drop for Login {
    fn drop(&mut self) {
        let mut files = self.files.lock();
        files.reconcile();
        let _ = fs::remove_file(&files.copy);
    }
}

async fn watch(mut events: Receiver, files: Arc<Mutex<Files>>) -> io::Result<()> {
    while tokio::io::AsyncReadExt::read(&mut events, &mut [0; EVENT_BYTES]).await? > 0 {
        files.lock().reconcile();
    }
    Ok(())
}

impl Files {
    fn reconcile(&mut self) {
        if let Err(error) = self.try_to_reconcile() {
            tracing::warn!("a renewed login cannot be saved in {}: {error}", self.real.display());
        }
    }

    fn try_to_reconcile(&mut self) -> io::Result<()> {
        // One that is half written will be reported again.
        let Some((mut real, copy)) = read(&self.real).zip(read(&self.copy)) else { return Ok(()) };
        let before = real.clone();
        carry_back(&self.agreed, &copy, &mut real, &self.fields);
        if real != before {
            overwrite(&self.real, &real)?;
        }
        // The person's own agent may have renewed it meanwhile.
        if before != self.agreed && real != copy {
            overwrite(&self.copy, &real)?;
        }
        self.agreed = real;
        Ok(())
    }
}

/// Takes what changed from `agreed` to `copy`, in those fields of entries that already exist.
fn carry_back(agreed: &Value, copy: &Value, real: &mut Value, fields: &[String]) {
    for (name, value) in real.as_object_mut().into_iter().flatten() {
        let (old, new) = (&agreed[name], &copy[name]);
        if value.is_object() {
            carry_back(old, new, value, fields);
        } else if fields.contains(name) && new != old && is_token_or_time(new) {
            *value = new.clone();
        }
    }
}

/// Agents read some values as commands or variables.
fn is_token_or_time(value: &Value) -> bool {
    let is_plain = |letter: char| letter.is_ascii_graphic() && !"!$`{".contains(letter);
    value.is_number()
        || value.as_str().is_some_and(|text| !text.is_empty() && text.chars().all(is_plain))
}

fn read(path: &Path) -> Option<Value> {
    let mut text = String::new();
    File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_string(&mut text).ok()?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()
}

/// In place, as replacing a file frees it from the mounts of every running sandbox.
fn overwrite(path: &Path, value: &Value) -> io::Result<()> {
    let bytes = serde_json::to_vec_pretty(value)?;
    let mut file = File::options().write(true).open(path)?;
    file.write_all(&bytes)?;
    file.set_len(bytes.len() as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_renewal_is_carried_back() {
        let agreed = json!({
            "a": {"refresh": "old", "expires": 1, "type": "oauth"},
            "b": {"refresh": "old", "key": "k"},
            "c": {"refresh": "old"},
        });
        let copy = json!({
            "a": {"refresh": "new", "expires": 2, "type": "api_key", "key": "!planted"},
            "b": {"refresh": "!planted", "key": "other"},
            "c": {"refresh": "old"},
            "d": {"refresh": "new"},
        });
        let mut real = agreed.clone();
        real["c"]["refresh"] = "the person's".into();
        let mut expected = real.clone();
        expected["a"] = json!({"refresh": "new", "expires": 2, "type": "oauth"});
        carry_back(&agreed, &copy, &mut real, &["refresh".into(), "expires".into()]);
        assert_eq!(real, expected);
    }
}
