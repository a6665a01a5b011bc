//! `agent-branch`: copies a finished run's session.

use std::sync::Arc;

use serde::Serialize;

use super::reach;
use crate::error::{Code, Result, refuse};
use crate::leases::Mode;
use crate::plugins::wit;
use crate::record::{self, Object};
use crate::runs::life::Job;
use crate::runs::plan::resource_claims;
use crate::runs::plan::validation::check_text;
use crate::runs::requests::{self, TargetKind};
use crate::runs::{Bridge, backends, maintenance};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Branched {
    #[serde(flatten)]
    extra: Object,
    thread_id: String,
    parent_thread_id: Option<String>,
    backend: String,
}

pub async fn branch(bridge: &Arc<Bridge>, request: requests::Branch) -> Result<Branched> {
    let target = branch_target(&request)?;
    let record = bridge.registry.current(&request.run_id).await?;
    reach::check_command(&bridge.settings, &record)?;
    let equipment = maintenance::equip(bridge, &record, Job::Adopt, "branch").await?;
    let (backend, settings) = (equipment.backend.name.clone(), &equipment.spec.settings);
    let offered = backends::capabilities(bridge, &equipment.backend).await;
    if !offered.branch {
        refuse!(UnsupportedCapability, "{backend} cannot branch a session");
    }
    let mut claims = if offered.branch_writes { resource_claims(settings) } else { Vec::new() };
    claims.iter_mut().take(1).for_each(|cwd| cwd.mode = Mode::Exclusive);
    let branch =
        maintenance::with_session(bridge, &equipment, claims, async |it| it.branch(target).await)
            .await?;
    bridge.threads.save(&branch.thread_id, settings).await?;
    Ok(Branched {
        extra: record::bounded_object(record::parse(&branch.extra)),
        thread_id: branch.thread_id,
        parent_thread_id: record.thread_id,
        backend,
    })
}

fn branch_target(request: &requests::Branch) -> Result<wit::BranchTarget> {
    let id = || check_text("targetId", request.target_id.clone());
    Ok(match request.target_kind {
        None if request.target_id.is_some() || request.turn_index.is_some() => {
            refuse!(
                InvalidParams,
                "targetId and turnIndex need a targetKind: checkpoint, message or turn"
            )
        }
        None | Some(TargetKind::LatestCheckpoint) => wit::BranchTarget::Latest,
        Some(TargetKind::Checkpoint) => wit::BranchTarget::Checkpoint(id()?),
        Some(TargetKind::Message) => wit::BranchTarget::Message(id()?),
        Some(TargetKind::Turn) => wit::BranchTarget::Turn(
            request
                .turn_index
                .ok_or_else(|| Code::InvalidParams.error("targetKind turn needs turnIndex"))?,
        ),
    })
}
