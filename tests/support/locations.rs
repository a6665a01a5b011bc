//! Where the programs and files under test are.

use std::env;
use std::path::{Path, PathBuf};

/// A path inside the repository.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in a folder").join(path)
}

/// Something in `target/<profile>/`.
pub fn built(name: &str) -> PathBuf {
    let executable = env::current_exe().expect("the running program has a path");
    // It is in `deps/` or `examples/`.
    let folder = executable.ancestors().nth(2);
    folder.expect("the running program is in a folder").join(name)
}

/// A program of this crate, such as a fake agent.
pub fn helper(name: &str) -> PathBuf {
    let path = built("examples").join(name);
    assert!(path.exists(), "{} is missing; run `cargo build --examples`", path.display());
    path
}

/// The bridge under test: `$BRIDGE_BINARY`, or the one that Cargo built.
pub fn bridge_binary() -> PathBuf {
    let path = env::var_os("BRIDGE_BINARY").map_or_else(|| built("coder-mcp-bridge"), Into::into);
    path.canonicalize().unwrap_or_else(|error| {
        panic!("{}: {error}; run `cargo build` or set BRIDGE_BINARY", path.display())
    })
}

/// A folder in the `node_modules` that `tests/run` installs.
pub fn node_module(name: &str) -> PathBuf {
    in_repository(".tools/agents/node_modules").join(name)
}

/// `PATH`, with what `tests/run` installs in front.
pub fn path_with_agents() -> String {
    let (agents, node) = (node_module(".bin"), in_repository(".tools/node/bin"));
    format!("{}:{}:{}", agents.display(), node.display(), env::var("PATH").unwrap_or_default())
}

/// A `PATH` with the system's tools, for rigs that must find no real agent.
pub const SYSTEM_PATH: &str = "/usr/bin:/bin";
