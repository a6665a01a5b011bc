//! Makes the program quick to start: it is linked at a fixed address, with its adapters compiled.

#[cfg(feature = "precompiled")]
#[path = "host/plugins/wasm/config.rs"]
mod config;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    // Each command starts this program twice, and relocating it takes 2 ms and 1 MiB each time.
    let is_static = env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|it| it.contains("crt-static"));
    if env::var("TARGET")?.ends_with("-linux-gnu") && !is_static {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    let output = PathBuf::from(env::var("OUT_DIR")?);
    // A debug build is made far more often than it is first run.
    let rows = if env::var("PROFILE")? == "release" { precompile(&output)? } else { String::new() };
    Ok(fs::write(output.join("precompiled.rs"), format!("&[{rows}]"))?)
}

/// Gives Rust source: for each component, its SHA-256 and its machine code.
#[cfg(feature = "precompiled")]
fn precompile(output: &Path) -> Result<String, Box<dyn Error>> {
    use sha2::{Digest, Sha256};

    println!("cargo::rerun-if-changed=dist");
    let mut config = config::for_compiling();
    // With a target named, the code asks for no feature of the machine that builds it.
    config.target(&env::var("TARGET")?)?;
    let engine = wasmtime::Engine::new(&config)?;
    let mut files =
        fs::read_dir("dist")?.map(|file| Ok(file?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "wasm"));
    files.sort();
    let mut rows = String::new();
    for (number, file) in files.iter().enumerate() {
        let (component, code) = (fs::read(file)?, output.join(format!("{number}.code")));
        fs::write(&code, engine.precompile_component(&component)?)?;
        let sha256 = Sha256::digest(&component);
        rows += &format!("(\"{sha256:x}\", &Code(*include_bytes!({code:?}))),");
    }
    Ok(rows)
}

#[cfg(not(feature = "precompiled"))]
fn precompile(_: &Path) -> Result<String, Box<dyn Error>> {
    Ok(String::new())
}
