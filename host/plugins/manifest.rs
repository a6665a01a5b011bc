//! What an adapter says about itself, read from its custom section without compiling it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wasmparser::{Chunk, Parser, Payload};

pub const SECTION: &str = "coder-mcp-bridge:manifest";
/// Where the SDK says which WIT version it has.
const API_SECTION: &str = "coder-mcp-bridge:api";
/// The newest WIT version that this host has.
const API: (u32, u32) = (1, 1);
const MAX_NAME_CHARS: usize = 40;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    /// Empty in a source file that leaves it to the SDK's stamp.
    #[serde(default)]
    pub api: String,
    #[serde(default)]
    pub description: String,
    pub install: Option<String>,
    #[serde(default)]
    pub needs: Vec<String>,
    /// The arguments with which the program opens the session `${thread}` on a terminal.
    #[serde(default)]
    pub attach: Vec<String>,
    #[serde(default)]
    pub sharing: Sharing,
    #[serde(default)]
    pub mcp: McpEntries,
    #[serde(default)]
    pub configured_only: bool,
    #[serde(default)]
    pub capabilities: Capabilities,
    #[serde(default)]
    pub program: Vec<ProgramEntry>,
    #[serde(default)]
    pub paths: BTreeMap<String, String>,
    #[serde(default)]
    pub grants: Grants,
    #[serde(default)]
    pub agent: AgentFiles,
    #[serde(default)]
    pub commands: CommandRules,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sharing {
    #[default]
    PerRun,
    Shared,
}

/// How an adapter takes the entries of `mcp.json`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum McpEntries {
    #[default]
    None,
    Written,
    Resolved,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capabilities {
    pub prompt: bool,
    pub durable_goal: bool,
    pub guidance: Vec<String>,
    pub reasoning_events: bool,
    pub usage: String,
    pub cost: bool,
    pub branch: bool,
    pub branch_writes: bool,
    pub compact: bool,
    pub background_tasks: bool,
    pub read_only: bool,
    pub attachments: bool,
    pub models: bool,
    pub permission_protocol: String,
    pub filesystem_boundary: String,
    pub shell_boundary: String,
    pub tool_policy: String,
    /// Passed on to callers as they are.
    #[serde(flatten)]
    pub others: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProgramEntry {
    #[serde(default)]
    pub label: String,
    pub path: String,
    pub when: Option<String>,
    pub os: Option<String>,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    #[serde(default)]
    pub optional_files: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    pub variables: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub http: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentFiles {
    /// What a shared backend reads only at its start.
    pub settings: Vec<String>,
    pub reference: Vec<String>,
    pub scratch: Vec<String>,
    pub writable: Vec<String>,
    pub protected: Vec<String>,
    /// JSON files, each with the names of the fields that renewing a login changes.
    pub logins: BTreeMap<String, Vec<String>>,
}

/// How the agent's shell commands are confined.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandRules {
    pub confined_by: Option<ConfinedBy>,
    /// On a shared backend, the variable that names a command's session.
    pub session_variable: Option<String>,
    pub writable: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ConfinedBy {
    Wrapper,
    Agent,
}

impl Manifest {
    pub fn read(component: &[u8]) -> Result<Self> {
        ensure!(
            !Parser::is_core_wasm(component),
            "it is a core module, not a component; build it with `coder-mcp-bridge adapter build`"
        );
        ensure!(Parser::is_component(component), "it is not a WebAssembly file");
        let sections = custom_sections(component)
            .map_err(|error| anyhow!("it is damaged, or only half copied: {error}"))?;
        let text_of = |name| sections.get(name).map(|data| String::from_utf8_lossy(data));
        let section = text_of(SECTION)
            .with_context(|| format!("it has no manifest (custom section {SECTION})"))?;
        let manifest = Self::stamped(&section, text_of(API_SECTION).map(Into::into))?;
        ensure!(!manifest.api.is_empty(), "its manifest has no api; add api = \"1.1\"");
        Ok(manifest)
    }

    pub fn parse(text: &str) -> Result<Self> {
        Self::stamped(text, None)
    }

    fn stamped(text: &str, stamp: Option<String>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            api: Option<String>,
        }
        let invalid = |error| anyhow!("its manifest is not valid: {error}");
        // A newer manifest may have keys that are unknown here, and its version says why.
        let Versioned { api } = toml::from_str(text).map_err(invalid)?;
        api.iter().chain(&stamp).try_for_each(|api| check_api(api))?;
        let manifest: Self = toml::from_str(text).map_err(invalid)?;
        check_name(&manifest.name)?;
        Ok(Self { api: stamp.or(api).unwrap_or_default(), ..manifest })
    }
}

fn check_api(api: &str) -> Result<()> {
    let mut numbers = api.split('.').map(str::parse::<u32>);
    let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next()) else {
        bail!("its manifest's api is {api:?}, which is no version such as \"1.0\"");
    };
    ensure!(
        major == API.0 && (major, minor) <= API,
        "it needs adapter API {api}, and this bridge has {}.{}; upgrade the bridge, or rebuild \
         the adapter",
        API.0,
        API.1
    );
    Ok(())
}

/// A name becomes a folder's, and something that callers type.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-' | '_');
    ensure!(
        (1..=MAX_NAME_CHARS).contains(&name.len()) && name.chars().all(is_plain),
        "the name {name:?} must be 1 to {MAX_NAME_CHARS} lower-case letters, digits, - or _"
    );
    Ok(())
}

impl Capabilities {
    /// With the keys of a JSON object put over them. An object that does not fit changes nothing.
    pub fn overlaid(&self, replacements: &str) -> Self {
        let overlay = || {
            let mut merged = serde_json::to_value(self).ok()?;
            merged.as_object_mut()?.append(&mut serde_json::from_str(replacements).ok()?);
            serde_json::from_value(merged).ok()
        };
        overlay().unwrap_or_else(|| self.clone())
    }

    pub fn has_control(&self, action: &str) -> bool {
        self.guidance.iter().any(|offered| offered == action)
    }
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            prompt: true,
            durable_goal: false,
            guidance: ["guide", "interrupt", "cancel"].map(Into::into).into(),
            reasoning_events: false,
            usage: "none".into(),
            cost: false,
            branch: false,
            branch_writes: false,
            compact: false,
            background_tasks: false,
            read_only: false,
            attachments: false,
            models: false,
            permission_protocol: "none".into(),
            filesystem_boundary: "none".into(),
            shell_boundary: "advisory".into(),
            tool_policy: "none".into(),
            others: Map::new(),
        }
    }
}

/// The last of each name. It steps over the code, which is nearly all of the file.
fn custom_sections(mut rest: &[u8]) -> Result<BTreeMap<&str, &[u8]>> {
    let (mut parsers, mut sections) = (vec![Parser::new(0)], BTreeMap::new());
    while let Some(parser) = parsers.last_mut() {
        let Chunk::Parsed { consumed, payload } = parser.parse(rest, true)? else {
            bail!("it ends too soon");
        };
        rest = &rest[consumed..];
        match payload {
            Payload::CustomSection(found) => drop(sections.insert(found.name(), found.data())),
            Payload::ModuleSection { parser, .. } | Payload::ComponentSection { parser, .. } => {
                parsers.push(parser);
            }
            Payload::CodeSectionStart { size, .. } => {
                parser.skip_section();
                rest = rest.get(size as usize..).context("it ends too soon")?;
            }
            Payload::End(_) => drop(parsers.pop()),
            _ => {}
        }
    }
    Ok(sections)
}
