//! `agent-branch`: copies a finished run's session.

use std::sync::Arc;

use serde_json::json;

use super::Bridge;
use super::errands::check_finished;
use super::plan::resource_claims;
use super::requests::{self, TargetKind};
use super::validation::check_text;
use crate::error::{Code, Result, refuse};
use crate::leases::Mode;
use crate::plugins::wit;
use crate::record;
use crate::record::snapshot::{self, Object};

impl Bridge {
    pub async fn branch(self: &Arc<Self>, request: requests::Branch) -> Result<Object> {
        let target = branch_target(&request)?;
        let record = self.view(&request.run_id).await?.borrow().clone();
        check_finished(&record, "branch")?;
        let thread = self.thread_of(&record).await?;
        let offered = self.capabilities(&thread.backend).await;
        if !offered.branch {
            refuse!(UnsupportedCapability, "{} cannot branch a session", thread.backend.name);
        }
        let mut claims =
            if offered.branch_writes { resource_claims(&record.terms) } else { Vec::new() };
        claims.iter_mut().take(1).for_each(|cwd| cwd.mode = Mode::Exclusive);
        let branch = self
            .with_session(&thread, claims, async |session| session.branch(target).await)
            .await?;
        self.bind_thread(&branch.thread_id, &record.terms).await?;
        let mut reply = record::bounded_object(record::parse(&branch.extra));
        let ids = json!({ "threadId": branch.thread_id, "parentThreadId": thread.id, "backend": thread.backend.name });
        reply.append(&mut snapshot::object(ids));
        Ok(reply)
    }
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
