//! `replay`: a recording's inputs go to the adapter, and its effects are compared, not performed.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::component::Component;
use super::recorded::Recorded;
use super::say;
use crate::connection::recording;
use crate::plugins::wasm::Guest;
use crate::runs::Bridge;
use crate::secrets::{MASK, Secrets};
use crate::text;

const SHOWN_CHARS: usize = 160;
/// How much of what two effects share is shown before the place where they part.
const LEAD_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording
    file: PathBuf,
    /// An adapter's name or a component's file [default: the adapter that was recorded]
    #[arg(long, value_name = "NAME|FILE")]
    adapter: Option<String>,
    /// Show inputs and effects whole
    #[arg(long, conflicts_with = "quiet")]
    full: bool,
    /// Show only the verdict and any difference
    #[arg(long, short)]
    quiet: bool,
    /// Also say how long the adapter took
    #[arg(long)]
    timed: bool,
}

pub async fn run(arguments: Arguments, bridge: &Bridge) -> Result<ExitCode> {
    let Recorded { header, steps } = Recorded::read(&arguments.file)?;
    let wanted = arguments.adapter.as_ref().unwrap_or(&header.adapter);
    let component = Component::find(bridge, wanted).await?;
    let mut guest =
        Guest::new(&component.load(&bridge.settings).await?, &header.environment).await?;
    guest.exchange().wrapper = header.wrapper;
    let width = if arguments.full { usize::MAX } else { SHOWN_CHARS };
    let show = |lead: &str, what: &str| match arguments.quiet {
        true => Ok(()),
        false => say(format!("{lead:>9} {}", text::clip(what, width))),
    };
    let (mut secrets, mut spent) = (Secrets::default(), Duration::ZERO);
    for (line, step) in &steps {
        show(&format!("{line} in "), &json!(step.input).to_string())?;
        guest.exchange().begin(step.detail.clone());
        let began = Instant::now();
        let outcome = guest.handle(step.now_ms, &step.input).await;
        spent += began.elapsed();
        guest.log().iter().try_for_each(|logged| show("log", &secrets.mask(logged)))?;
        let effects = match outcome {
            Ok(effects) => effects,
            Err(cause) => {
                let recorded = if step.effects.is_some() { "unlike" } else { "as" };
                say(format!(
                    "At line {line} the adapter fails, {recorded} in the recording: {cause:#}"
                ))?;
                return Ok(ExitCode::FAILURE);
            }
        };
        let mut replayed = comparable(&effects, &mut secrets)?;
        let notes = guest.exchange().end();
        // A recording that names no notes was made by a host that had none.
        if step.notes.is_some() {
            replayed.extend(comparable(&notes, &mut secrets)?);
        }
        replayed.iter().try_for_each(|effect| show("out", effect))?;
        let Some(recorded) = &step.effects else {
            say(format!(
                "At line {line} the recording ends in a fault, and the adapter now goes on."
            ))?;
            return Ok(ExitCode::FAILURE);
        };
        let mut recorded = comparable(recorded, &mut secrets)?;
        recorded.extend(comparable(&step.notes, &mut secrets)?);
        let places = 0..recorded.len().max(replayed.len());
        if let Some(place) = places.into_iter().find(|&at| recorded.get(at) != replayed.get(at)) {
            say(format!("The first difference is at line {line}, effect {}:", place + 1))?;
            show_difference([recorded.get(place), replayed.get(place)], width)?;
            return Ok(ExitCode::FAILURE);
        }
    }
    let (manifest, source) = (component.manifest(), component.adapter.source());
    let (name, version, count) = (&manifest.name, &manifest.version, steps.len());
    say(format!("No difference in {count} steps of {name} {version} ({source})."))?;
    if arguments.timed {
        say(format!("{} microseconds in the adapter.", spent.as_micros()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Each effect as a recording would hold it.
fn comparable(effects: &impl Serialize, secrets: &mut Secrets) -> Result<Vec<String>> {
    let mut effects = recording::masked(effects, secrets)?;
    respace(&mut effects);
    Ok(effects.as_array().into_iter().flatten().map(Value::to_string).collect())
}

/// Masking a key rewrites the JSON text around it, whose spacing is then lost.
fn respace(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(MASK) => {
            if let Ok(mut inner) = serde_json::from_str::<Value>(text) {
                respace(&mut inner);
                *text = inner.to_string();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(respace),
        Value::Object(fields) => fields.values_mut().for_each(respace),
        _ => {}
    }
}

fn show_difference(effects: [Option<&String>; 2], width: usize) -> Result<()> {
    let [recorded, replayed] = effects.map(|effect| effect.map_or("(nothing)", String::as_str));
    let shared = recorded.chars().zip(replayed.chars()).take_while(|(a, b)| a == b).count();
    let skipped = if shared < width / 2 { 0 } else { shared - LEAD_CHARS };
    for (label, effect) in [("recorded", recorded), ("replayed", replayed)] {
        let (rest, _) = text::page(effect, skipped, usize::MAX);
        let gap = if skipped > 0 { "…" } else { "" };
        say(format!("  {label}  {gap}{}", text::clip(rest, width)))?;
    }
    Ok(())
}
