//! What follows a run's record as callers see it: the daily cap, and the person's notices.

use std::sync::Arc;
use std::time::Duration;

use crate::journal::Annex;
use crate::record::{Fact, Record};
use crate::runs::handle::Handle;
use crate::runs::life::{Event, Stop};
use crate::runs::plan::Equipment;
use crate::runs::{Bridge, notify, spending};

/// How long a bridge that is closing stays to hear how a notice went.
const PARTING_LIMIT: Duration = Duration::from_millis(300);

pub fn spawn(bridge: &Arc<Bridge>, equipment: &Arc<Equipment>, run: &Handle) {
    if equipment.spec.is_maintenance() {
        return;
    }
    if equipment.config.limits.daily_cost_usd.is_some() {
        tokio::spawn(hold_to_cap(bridge.clone(), equipment.clone(), run.clone()));
    }
    if !equipment.config.notify.is_empty() {
        bridge.tasks.spawn(send_notices(bridge.clone(), equipment.clone(), run.clone()));
    }
}

/// A cost that callers see is in the journal, so the sum has it.
async fn hold_to_cap(bridge: Arc<Bridge>, equipment: Arc<Equipment>, run: Handle) {
    let (mut view, mut counted) = (run.record.clone(), None);
    while view.wait_for(|record| record.usage.cost_usd != counted).await.is_ok() {
        counted = view.borrow().usage.cost_usd;
        if let Ok(Some(cause)) = spending::over_cap(&bridge.journal, &equipment).await {
            return run.tell(Event::Stop(Stop::OverBudget(cause)));
        }
    }
}

async fn send_notices(bridge: Arc<Bridge>, equipment: Arc<Equipment>, run: Handle) {
    let (mut view, command) = (run.record.clone(), &equipment.config.notify);
    let mut told = Vec::new();
    let mut last = loop {
        let record = view.borrow_and_update().clone();
        if record.is_terminal() {
            break record;
        }
        let needs = needs(&record);
        if needs.iter().any(|need| !told.contains(need)) {
            let (sent, run) = (notify::send(command, &record), run.clone());
            tokio::spawn(async move {
                sent.await.into_iter().for_each(|it| run.tell(Event::Fact(Fact::Warning(it))));
            });
        }
        told = needs;
        if view.changed().await.is_err() {
            return;
        }
    };
    let parting = async {
        bridge.closing.cancelled().await;
        tokio::time::sleep(PARTING_LIMIT).await;
    };
    let warning = tokio::select! {
        warning = notify::send(command, &last) => warning,
        () = parting => None,
    };
    if let Some(warning) = warning {
        // The run may have been closed meanwhile.
        last = bridge.journal.run(&last.run_id).await.ok().flatten().unwrap_or(last);
        if last.is_terminal() {
            last.warn(warning);
            let _ = bridge.journal.save(last, Annex::default()).await;
        }
    }
}

/// A name for each thing that the person may want to see to.
fn needs(record: &Record) -> Vec<String> {
    let requests = record.pending_requests.iter().map(|request| request.request_id.clone());
    requests.chain(record.stuck.as_ref().map(|stuck| crate::text::word(&stuck.reason))).collect()
}
