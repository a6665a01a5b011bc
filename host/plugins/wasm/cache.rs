//! Machine code on disk. An entry is its checksum and then the code, and is named after the
//! component and the engine. One that is cut short or damaged fails its checksum, and is rewritten.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use wasmtime::Engine;

use crate::private;

/// Ten times the code of a component with a Python or JavaScript engine in it.
pub const MAX_ENTRY_BYTES: u64 = 512 << 20;
/// Past this, the oldest entries go.
const MAX_CACHE_BYTES: u64 = 1 << 30;
const CHECKSUM_BYTES: usize = 32;
const FOLDER: &str = "adapters";

#[derive(Clone)]
pub struct Entry {
    folder: PathBuf,
    name: String,
}

/// What this bridge's compiler made of one component, bit for bit.
pub struct Verified(Vec<u8>);

impl Entry {
    pub fn new(cache: &Path, sha256: &str, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self { folder: cache.join(FOLDER), name: format!("{sha256}-{:016x}", hasher.finish()) }
    }

    pub fn seems_whole(&self) -> bool {
        self.path().metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
    }

    pub fn read(&self) -> Option<Verified> {
        let (file, mut bytes) = (self.seems_whole().then(|| File::open(self.path()))?, Vec::new());
        file.ok()?.take(MAX_ENTRY_BYTES).read_to_end(&mut bytes).ok()?;
        self.verify(bytes)
    }

    pub fn verify(&self, sealed: Vec<u8>) -> Option<Verified> {
        let (checksum, code) = sealed.split_at_checked(CHECKSUM_BYTES)?;
        (checksum == self.checksum(code)).then_some(Verified(sealed))
    }

    pub fn seal(&self, code: &[u8]) -> Verified {
        Verified([&self.checksum(code), code].concat())
    }

    /// The file, to lock while compiling and then to write.
    pub fn open(&self) -> io::Result<File> {
        if self.path().symlink_metadata().is_ok_and(|stray| !stray.is_file()) {
            fs::remove_file(self.path()).or_else(|_| fs::remove_dir(self.path()))?;
        }
        private::create_directory(&self.folder)?;
        File::options().create(true).truncate(false).read(true).write(true).open(self.path())
    }

    pub fn write(&self, mut file: File, verified: &Verified) -> io::Result<()> {
        file.set_len(0)?;
        io::Seek::rewind(&mut file)?;
        // A full disk needs the room more than half an entry does.
        file.write_all(verified.sealed()).inspect_err(|_| self.remove())?;
        self.prune()
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(self.path());
    }

    fn prune(&self) -> io::Result<()> {
        let dated = |file: fs::DirEntry| {
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), file.path()))
        };
        let mut files: Vec<_> = self.folder.read_dir()?.flatten().filter_map(dated).collect();
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.into_iter().rev() {
            total += size;
            if total > MAX_CACHE_BYTES {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// It covers the name, so one adapter's entry cannot pass for another's.
    fn checksum(&self, code: &[u8]) -> [u8; CHECKSUM_BYTES] {
        Sha256::new().chain_update(&self.name).chain_update(code).finalize().into()
    }

    fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }
}

impl Verified {
    pub fn sealed(&self) -> &[u8] {
        &self.0
    }

    pub fn code(&self) -> &[u8] {
        &self.0[CHECKSUM_BYTES..]
    }
}

/// Deletes what any version of the bridge has compiled of this component.
pub fn forget(cache: &Path, sha256: &str) -> io::Result<()> {
    let files = cache.join(FOLDER).read_dir().into_iter().flatten().flatten();
    let mut own = files.filter(|file| file.file_name().to_string_lossy().starts_with(sha256));
    own.try_for_each(|file| fs::remove_file(file.path()))
}
