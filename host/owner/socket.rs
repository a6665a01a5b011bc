//! Lines of JSON over a private local socket, between processes of one user.

use std::io;
use std::path::{Path, PathBuf};

use futures::{SinkExt, StreamExt};
use interprocess::local_socket::tokio::prelude::*;
use interprocess::local_socket::{GenericFilePath, ListenerOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Framed, LinesCodec};

/// Room for a run's record with the largest result, every character of it escaped.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

pub struct Listener(LocalSocketListener);

pub struct Channel(Framed<LocalSocketStream, LinesCodec>);

/// Where the socket of this name goes. `directory` is private to the user.
#[cfg(unix)]
pub fn path(directory: &Path, name: &str) -> io::Result<PathBuf> {
    use std::os::unix::fs::MetadataExt;

    /// The kernel's limit on a socket's path is 104 bytes on macOS, and 108 on Linux.
    const MAX_PATH_BYTES: usize = 100;
    let file = format!("{name}.sock");
    if directory.join(&file).as_os_str().len() <= MAX_PATH_BYTES {
        return Ok(directory.join(file));
    }
    let user = rustix::process::geteuid().as_raw();
    let short = PathBuf::from(format!("/tmp/{}-{user}", env!("CARGO_PKG_NAME")));
    crate::private::create_directory(&short)?;
    let found = short.symlink_metadata()?;
    if found.uid() != user || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is not private; remove it", short.display())));
    }
    Ok(short.join(file))
}

#[cfg(windows)]
pub fn path(_directory: &Path, name: &str) -> io::Result<PathBuf> {
    Ok(format!(r"\\.\pipe\{}-{name}", env!("CARGO_PKG_NAME")).into())
}

pub fn listen(path: &Path) -> io::Result<Listener> {
    ListenerOptions::new().name(path.to_fs_name::<GenericFilePath>()?).create_tokio().map(Listener)
}

pub async fn connect(path: &Path) -> io::Result<Channel> {
    LocalSocketStream::connect(path.to_fs_name::<GenericFilePath>()?).await.map(Channel::new)
}

impl Listener {
    pub async fn accept(&self) -> Channel {
        /// Out of descriptors, accepting fails again at once.
        const RETRY_PAUSE: std::time::Duration = std::time::Duration::from_millis(100);
        loop {
            match self.0.accept().await {
                Ok(stream) => return Channel::new(stream),
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }
}

impl Channel {
    fn new(stream: LocalSocketStream) -> Self {
        Self(Framed::new(stream, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES)))
    }

    pub fn send<'a, T: Serialize>(
        &'a mut self,
        message: &T,
    ) -> impl Future<Output = io::Result<()>> + use<'a, T> {
        let line = serde_json::to_string(message);
        async move { self.0.send(line?).await.map_err(io::Error::other) }
    }

    /// `None` once the other side is gone, or makes no sense.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.0.next().await?.ok()?).ok()
    }
}
