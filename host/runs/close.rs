//! `agent-close`: ends a run if need be, and removes its worktree if that loses nothing.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Bridge;
use super::live::Stop;
use super::peers::Call;
use super::requests::Close;
use super::views::Whereabouts;
use crate::error::{Result, refuse};
use crate::git::Worktree;
use crate::leases::Claim;
use crate::record::Status;
use crate::record::snapshot::{self, Object, Page};

impl Bridge {
    pub async fn close(self: &Arc<Self>, request: Close) -> Result<Object> {
        let given = |id: Option<String>| id.filter(|id| !id.is_empty());
        let thread_id = match (given(request.run_id), given(request.thread_id)) {
            (Some(run_id), _) => return self.close_run(&run_id).await,
            (None, Some(thread_id)) => thread_id,
            (None, None) => refuse!(InvalidParams, "give runId or threadId"),
        };
        let runs = self.journal.of_thread(&thread_id).await?;
        // The newest first, or closing a run would let the one queued behind it begin.
        let mut newest = None;
        for run in runs.iter().rev() {
            let reply = self.close_run(&run.run_id).await?;
            newest.get_or_insert(reply);
        }
        match (newest, self.journal.terms(&thread_id).await?) {
            (Some(reply), _) => Ok(reply),
            // A branch that never ran has nothing to free.
            (None, Some(terms)) => Ok(snapshot::object(
                json!({ "threadId": thread_id, "backend": terms.backend, "status": Status::Closed }),
            )),
            (None, None) => refuse!(
                RunNotFound,
                "no run has used that threadId; agent-recover lists the latest runs"
            ),
        }
    }

    async fn close_run(self: &Arc<Self>, run_id: &str) -> Result<Object> {
        let call = || Call::Close(Close { run_id: Some(run_id.into()), thread_id: None });
        let mut record = match self.locate(run_id, call).await? {
            Whereabouts::Answered(reply) => return Ok(reply),
            Whereabouts::Finished(record) => *record,
            Whereabouts::Here(run) => {
                run.stop(Stop::Cancel);
                run.finished().await;
                run.record.borrow().clone()
            }
        };
        if record.stage != Status::Closed {
            record.enter(Status::Closed, "closed");
            record.log("session.closed", Value::Null);
            self.store(&mut record, None).await;
        }
        let mut reply = snapshot::full(&record, &[], Page::default());
        if let Some(worktree) = &record.terms.worktree {
            let kept = self.remove_worktree(worktree).await;
            let fate = json!({ "path": worktree.path, "branch": worktree.branch, "removed": kept.is_none(), "kept": kept });
            reply.insert("worktree".into(), snapshot::present(fate).into());
        }
        Ok(reply)
    }

    /// Returns why it was kept, if it was.
    async fn remove_worktree(self: &Arc<Self>, worktree: &Worktree) -> Option<String> {
        let lease = match self.lease_for_errand(vec![Claim::writing(&worktree.path)]).await {
            Ok(lease) => lease,
            Err(error) => return Some(error.message),
        };
        let kept = worktree
            .remove_if_nothing_is_lost()
            .await
            .unwrap_or_else(|cause| Some(format!("{cause:#}")));
        let _ = lease.release().await;
        kept
    }
}
