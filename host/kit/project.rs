//! An author's folder: `new`, `build` and `embed`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use wasm_encoder::{ComponentSection, CustomSection};

use super::component::Component;
use super::say;
use crate::paths;
use crate::plugins::manifest::{self, Manifest};
use crate::plugins::{Adapter, check_mounts};
use crate::settings::Settings;

const KIT: &[u8] = include_bytes!("../../dist/kit.tar");
/// Where the archive's folders go. The SDK looks for the WIT two folders above itself.
const LAYOUT: [(&str, &str); 3] =
    [("adapters/template", ""), ("adapters/sdk", "kit/sdk"), ("wit", "wit")];
/// What the template has from its workspace in this repository.
const WORKSPACE: &str = r#"
[workspace]

[profile.release]
opt-level = "s"
lto = true
codegen-units = 1
panic = "abort"
strip = true
"#;
const TARGET: &str = "wasm32-unknown-unknown";

pub fn create(name: &str) -> Result<()> {
    manifest::check_name(name)?;
    let folder = std::path::absolute(name)?;
    ensure!(
        !folder.exists() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()),
        "{} exists already; choose another name, or move it away",
        folder.display()
    );
    unpack(name, &folder).with_context(|| format!("cannot write {}", folder.display()))?;
    let advice = format!(
        "Wrote {name}/, an adapter for the stand-in agent in {name}/agent.py. Next:

  cd {name}
  cargo test
  coder-mcp-bridge adapter build
  coder-mcp-bridge adapter check {name}.wasm --live
  coder-mcp-bridge adapter install {name}.wasm"
    );
    advice.lines().try_for_each(say)
}

pub fn unpack_kit(folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(KIT).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let place =
            |(from, to): &(&str, &str)| Some(folder.join(to).join(path.strip_prefix(from).ok()?));
        let place = LAYOUT.iter().find_map(place).context("the kit has a stray file")?;
        if entry.header().entry_type().is_dir() {
            fs::create_dir_all(place)?;
        } else {
            entry.set_preserve_mtime(false);
            entry.unpack(place)?;
        }
    }
    Ok(())
}

fn unpack(name: &str, folder: &Path) -> Result<()> {
    unpack_kit(folder)?;
    let edit = |file: &str, change: &dyn Fn(String) -> String| {
        fs::write(folder.join(file), change(fs::read_to_string(folder.join(file))?))
    };
    // A bridge runs in any directory, so it needs the stand-in's whole path.
    let agent = toml::Value::from(paths::text(&folder.join("agent.py"))).to_string();
    edit("adapter.toml", &|text| text.replace("my-agent", name).replace("\"./agent.py\"", &agent))?;
    edit("README.md", &|text| text.replace("my-agent", name))?;
    edit("Cargo.toml", &|text| text.replace("../sdk", "kit/sdk") + WORKSPACE)?;
    Ok(fs::write(folder.join(".gitignore"), "/target\n/*.wasm\n")?)
}

pub async fn build(folder: &Path, settings: &Settings) -> Result<()> {
    let (_, manifest) = read_manifest(&folder.join("adapter.toml"))?;
    check_toolchain(folder)?;
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--release", "--target", TARGET]).current_dir(folder);
    cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    // This linker ships with Rust, and emits a component.
    cargo.env("CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_LINKER", "wasm-component-ld");
    let output = cargo.output().context("cannot run cargo; install Rust from https://rustup.rs")?;
    ensure!(output.status.success(), "the build failed; cargo says why above");
    let built = last_component(&String::from_utf8_lossy(&output.stdout))
        .context("cargo made no .wasm; give [lib] crate-type = [\"cdylib\"] in Cargo.toml")?;
    let component = Component::read(&built)?;
    component.load(settings).await?;
    let file = folder.join(format!("{}.wasm", manifest.name));
    fs::write(&file, &component.bytes)
        .with_context(|| format!("cannot write {}", file.display()))?;
    say(format!("Built {} ({} kB).", file.display(), component.bytes.len().div_ceil(1000)))
}

fn check_toolchain(folder: &Path) -> Result<()> {
    let mut rustc = Command::new("rustc");
    rustc.args(["--print", "target-libdir", "--target", TARGET]).current_dir(folder);
    let output = rustc.stderr(Stdio::inherit()).output();
    let output = output.context("cannot run rustc; install Rust from https://rustup.rs")?;
    if !Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir() {
        bail!(
            "Rust's {TARGET} target is missing; run `rustup target add {TARGET}`, or install \
             rust-std-{TARGET} if Rust came from conda-forge"
        );
    }
    Ok(())
}

/// Cargo reports each artifact on a line of JSON, the adapter's after its dependencies'.
fn last_component(messages: &str) -> Option<PathBuf> {
    messages.lines().rev().find_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
        files.find(|file| file.ends_with(".wasm")).map(PathBuf::from)
    })
}

/// Of several such sections the last counts, so embedding again replaces the manifest.
pub fn embed(file: &Path, manifest: &Path) -> Result<()> {
    let (text, manifest) = read_manifest(manifest)?;
    let append = || {
        let mut bytes = Adapter::read(file)?;
        let section =
            CustomSection { name: manifest::SECTION.into(), data: text.as_bytes().into() };
        section.append_to_component(&mut bytes);
        Manifest::read(&bytes)?;
        let (file, permissions) = (dunce::canonicalize(file)?, file.metadata()?.permissions());
        crate::private::replace(&file, &bytes)?;
        anyhow::Ok(fs::set_permissions(file, permissions)?)
    };
    append().with_context(|| format!("cannot use {}", file.display()))?;
    say(format!("{} is now the adapter {} {}.", file.display(), manifest.name, manifest.version))
}

fn read_manifest(file: &Path) -> Result<(String, Manifest)> {
    let text = fs::read_to_string(file).with_context(|| {
        format!("cannot read {}, the manifest that `adapter new` writes", file.display())
    })?;
    let manifest = Manifest::parse(&text)
        .and_then(|manifest| check_mounts(&manifest, []).map(|()| manifest))
        .with_context(|| format!("cannot use {}", file.display()))?;
    Ok((text, manifest))
}
