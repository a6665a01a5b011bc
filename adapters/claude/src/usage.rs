//! What a run has spent: the growth of the session's totals since it began.

use std::collections::BTreeMap;
use std::rc::Rc;

use adapter_sdk::{Event, Result, Usage, json};
use serde::Deserialize;

use crate::Claude;
use crate::frames::Totals;

#[derive(Default)]
pub struct Meter {
    baseline: Usage,
    latest: Usage,
    /// The id of the latest answer of the main agent, and of each subagent.
    answers: BTreeMap<Option<String>, String>,
    pub requests: u64,
    pub errors: u64,
    is_reading: bool,
    is_stale: bool,
}

#[derive(Deserialize)]
struct Reading {
    session: Totals,
}

impl Meter {
    pub fn count_answer(&mut self, agent: Option<String>, id: String) {
        self.requests += u64::from(self.answers.insert(agent, id.clone()) != Some(id));
    }
}

impl Claude {
    pub(crate) async fn take_baseline(&self) -> Result<()> {
        let baseline = usage(&self.read_totals().await?);
        self.state.update(|state| state.meter.baseline = baseline);
        Ok(())
    }

    /// Frames have no prices, and a subagent's have no output count. One reading is open at a
    /// time, as for a subscriber each also looks up the rate limits.
    pub(crate) fn refresh_usage(self: &Rc<Self>) {
        let is_reading = self.state.update(|state| {
            state.meter.is_stale = true;
            std::mem::replace(&mut state.meter.is_reading, true)
        });
        if is_reading {
            return;
        }
        let claude = self.clone();
        self.host.detach(async move {
            while claude.state.update(|state| std::mem::take(&mut state.meter.is_stale)) {
                match claude.read_totals().await {
                    Ok(totals) => claude.take_totals(&totals),
                    Err(failure) => claude.host.log(&failure.message),
                }
            }
            claude.state.update(|state| state.meter.is_reading = false);
        });
    }

    pub(crate) fn take_totals(&self, totals: &Totals) {
        let reading = usage(totals);
        self.emit(Event::Usage(self.state.update(|state| {
            let meter = &mut state.meter;
            // A reading can be overtaken by the turn's result.
            if reading.total_tokens >= meter.latest.total_tokens {
                meter.latest = reading;
            }
            let spent = meter.latest.since(&meter.baseline);
            Usage { model_requests: meter.requests, model_errors: meter.errors, ..spent }
        })));
    }

    async fn read_totals(&self) -> Result<Totals> {
        // Unless it is detached, an interrupt waits behind it.
        let request = json!({"skip_behaviors": true, "detached": true});
        Ok(self.control.call::<Reading>("get_usage", request).await?.session)
    }
}

fn usage(totals: &Totals) -> Usage {
    let mut sum = Usage { cost_usd: Some(totals.total_cost_usd), ..Usage::NONE };
    for model in totals.model_usage.values() {
        let (read, written) = (model.cache_read_input_tokens, model.cache_creation_input_tokens);
        let parts = [model.input_tokens, model.output_tokens, read, written];
        sum.add(&Usage {
            total_tokens: parts.into_iter().fold(0, u64::saturating_add),
            input_tokens: model.input_tokens,
            output_tokens: model.output_tokens,
            reasoning_tokens: model.thinking_tokens,
            cache_read_tokens: read,
            cache_write_tokens: written,
            ..Usage::NONE
        });
    }
    sum
}
