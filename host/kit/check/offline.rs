//! The trials that need no agent: each plays a conversation with something going wrong in it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::bench::{Bench, Sent};
use super::mutation::Damage;
use super::script::{Act, Cue, Script};
use super::{Row, Verdict};
use crate::connection::Grants;
use crate::plugins::wasm::Compiled;
use crate::plugins::wit::{self, Answer, Frame, Input};
use crate::plugins::{Adapter, Backend};
use crate::text;

const JUNK: [&str; 10] = [
    "npm warn deprecated",
    "{",
    "{\"type\":",
    "{}",
    "[]",
    "null",
    "\"\\ud83d\"",
    "\u{1b}[31mé🙂\u{0}",
    "{\"id\":null,\"type\":7,\"method\":[]}",
    "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[",
];
const UNKNOWN_FRAMES: [&str; 2] = [
    r#"{"type":"from.the.future","properties":{},"payload":{"type":"from.the.future"}}"#,
    r#"{"jsonrpc":"2.0","method":"from/the/future","params":{}}"#,
];
const MAX_QUOTED_CHARS: usize = 200;

/// A conversation, with what is needed to play it.
pub struct Stage<'a> {
    compiled: &'a Compiled,
    script: Script,
    grants: Grants,
}

#[derive(Clone, Copy)]
enum Trial {
    Plain,
    Junk,
    Unknown,
    /// Each point replays all that came before it, so their number has a limit.
    Exit {
        points: usize,
    },
    Cancel {
        points: usize,
    },
    Damaged {
        damage: Damage,
        seed: u64,
        rounds: u32,
    },
}

/// `damage` is the seed and the number of rounds, if there are recordings to damage.
pub async fn rows(stages: &[Stage<'_>], points: usize, damage: Option<(u64, u32)>) -> Vec<Row> {
    let mut trials = vec![
        ("conversations", Trial::Plain),
        ("junk frames", Trial::Junk),
        ("unknown events", Trial::Unknown),
        ("exit at each step", Trial::Exit { points }),
        ("cancel at each step", Trial::Cancel { points }),
    ];
    if let Some((seed, rounds)) = damage {
        trials.extend(
            Damage::ALL.map(|(name, damage)| (name, Trial::Damaged { damage, seed, rounds })),
        );
    }
    let mut rows = Vec::new();
    for (name, trial) in trials {
        let tried = async {
            let mut count = 0;
            for stage in stages {
                count += stage.try_out(trial).await.with_context(|| stage.script.title.clone())?;
            }
            Ok(Verdict::Passed(format!("{count} played")))
        };
        rows.push(Row::new(name, tried.await));
        // The other trials would only repeat a fault that needs no disturbance.
        if rows[0].has_failed() {
            break;
        }
    }
    rows
}

impl<'a> Stage<'a> {
    pub fn new(adapter: &Arc<Adapter>, compiled: &'a Compiled, script: Script) -> Self {
        let backend = Backend::as_in(&script.environment, adapter.clone());
        Self { compiled, grants: Grants::new(&backend, &script.environment), script }
    }

    /// Whether the adapter gets as far as a turn.
    pub async fn reaches_a_turn(&self) -> bool {
        let is_prompt = |sent: &Sent| matches!(sent.action, wit::Action::Prompt(_));
        self.played(&self.script.cues)
            .await
            .is_ok_and(|(bench, _)| bench.commands.iter().any(is_prompt))
    }

    /// Returns how many conversations that took.
    async fn try_out(&self, trial: Trial) -> Result<usize> {
        let (mut plain, cues) = self.played(&self.script.cues).await?;
        match trial {
            Trial::Plain => plain.finish().await.context("at the end").map(|()| 1),
            Trial::Junk | Trial::Unknown => self.amid_noise(trial, &cues, &plain).await.map(|()| 1),
            Trial::Exit { points } | Trial::Cancel { points } => {
                let points = (1..=cues.len()).step_by(cues.len().div_ceil(points).max(1));
                for at in points.clone() {
                    let (before, after) = cues.split_at(at);
                    let broken = self.broken_off(trial, before, after).await;
                    broken.with_context(|| format!("after line {}", cues[at - 1].line))?;
                }
                Ok(points.count())
            }
            Trial::Damaged { .. } if !cues.iter().any(|cue| matches!(cue.act, Act::Frame(..))) => {
                Ok(0)
            }
            Trial::Damaged { damage, seed, rounds } => {
                for round in 0..rounds {
                    // A round is a seed of its own, so that it can be run alone.
                    let seed = seed.wrapping_add(round.into());
                    let cues = damage.applied_to(&cues, &mut fastrand::Rng::with_seed(seed));
                    let outcome = async { self.played(&cues).await?.0.finish().await };
                    outcome.await.with_context(|| format!("with --seed {seed} --rounds 1"))?;
                }
                Ok(rounds as usize)
            }
        }
    }

    /// The bench after these cues, and those of them that could happen.
    async fn played(&self, cues: &[Cue]) -> Result<(Bench<'_>, Vec<Cue>)> {
        let mut bench = Bench::new(self.compiled, &self.script.environment, &self.grants).await?;
        bench.guest.exchange().wrapper.clone_from(&self.script.wrapper);
        let mut happened = Vec::new();
        for cue in cues {
            if play(&mut bench, cue).await? {
                happened.push(cue.clone());
            }
        }
        Ok((bench, happened))
    }

    async fn broken_off(&self, trial: Trial, before: &[Cue], after: &[Cue]) -> Result<()> {
        let (mut bench, _) = self.played(before).await?;
        if matches!(trial, Trial::Exit { .. }) {
            bench.crash().await?;
        } else {
            bench.cancel().await?;
            // The agent has not yet noticed, and goes on as it did.
            for cue in after.iter().filter(|cue| !matches!(cue.act, Act::Command(..))) {
                play(&mut bench, cue).await?;
            }
        }
        bench.finish().await
    }

    /// Noise after every step must leave each answer as it was.
    async fn amid_noise(&self, trial: Trial, cues: &[Cue], plain: &Bench<'_>) -> Result<()> {
        let (mut bench, _) = self.played(&[]).await?;
        for cue in cues {
            play(&mut bench, cue).await?;
            make_noise(&mut bench, trial, cue)
                .await
                .with_context(|| format!("after line {}", cue.line))?;
        }
        for expected in plain.commands.iter().filter(|sent| sent.answer.is_some()) {
            let again = bench.commands.iter().find(|sent| sent.line == expected.line);
            let [before, after] = [Some(expected), again]
                .map(|sent| gist(sent.and_then(|sent| sent.answer.as_ref())));
            ensure!(
                before == after,
                "its answer to {} of line {} became {}, from {}",
                expected.name(),
                expected.line.unwrap_or_default(),
                text::clip(&after.to_string(), MAX_QUOTED_CHARS),
                text::clip(&before.to_string(), MAX_QUOTED_CHARS)
            );
        }
        bench.finish().await
    }
}

async fn play(bench: &mut Bench<'_>, cue: &Cue) -> Result<bool> {
    bench.play(cue).await.with_context(|| format!("at line {}", cue.line))
}

async fn make_noise(bench: &mut Bench<'_>, trial: Trial, cue: &Cue) -> Result<()> {
    let unknown = wit::Extension { name: "from-the-future".into(), data: String::new() };
    let texts = if matches!(trial, Trial::Junk) { &JUNK[..] } else { &UNKNOWN_FRAMES[..] };
    let mut acts = Vec::new();
    for source in bench.sources() {
        acts.extend(
            texts.iter().map(|text| Act::Frame(source.clone(), Frame::Text((*text).into()))),
        );
    }
    if matches!(trial, Trial::Unknown) {
        acts.push(Act::Frame(None, Frame::Other(unknown.clone())));
        acts.push(Act::Raw(Input::Other(unknown.clone())));
        bench.send_unknown(unknown).await?;
    }
    for act in acts {
        bench.play(&Cue { act, detail: None, ..*cue }).await?;
    }
    Ok(())
}

/// What a caller would notice of an answer.
fn gist(answer: Option<&Result<Answer, wit::Failure>>) -> Value {
    match answer {
        None => json!("no answer"),
        Some(Ok(Answer::Outcome(outcome))) => json!([outcome.ending, outcome.text]),
        Some(Ok(_)) => json!("a success"),
        Some(Err(failure)) => json!(failure.code),
    }
}
