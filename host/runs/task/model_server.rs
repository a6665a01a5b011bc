//! A run's local model server: waiting for it, and naming it when it dies.

use super::stages::Performer;
use crate::config::Deployment;
use crate::error::{Code, Result, refuse};
use crate::plugins::wit;
use crate::record::{Ending, Fact, Phase};
use crate::runs::life::{Answer, Done, Event, Job};

impl Performer {
    pub(super) async fn await_model_server(&mut self) -> Result<()> {
        let Some(deployment) = &self.equipment.deployment else { return Ok(()) };
        let model = &deployment.model;
        self.note(Fact::ModelServerStarting(model.clone()));
        let run = &self.run;
        let waiting = |cause| {
            let message = format!("the deployment {model} is not ready: {cause}");
            run.tell(Event::Fact(Fact::ModelServerWaiting(message)));
        };
        let hold = self.bridge.deployments.hold(deployment, waiting).await;
        let failed =
            |cause| Code::ModelNotReady.error(format_args!("the deployment {model}: {cause:#}"));
        self.workspace.model_server = Some(hold.map_err(failed)?);
        self.note(Fact::ModelServerReady(model.clone()));
        Ok(())
    }

    /// A run that names no model takes no turn at an address, so any model there could answer it.
    pub(super) fn check_default_model(&self, default: Option<&wit::Model>) -> Result<()> {
        let spec = &self.equipment.spec;
        let is_left_out = spec.settings.model.is_none() && spec.job != Job::Adopt;
        let Some(default) = default.filter(|_| is_left_out) else { return Ok(()) };
        let key = format!("{}/{}", default.provider, default.id);
        match Deployment::find(&self.bridge.settings.deployments_file, &key) {
            Ok(Some(Deployment { address, rivals, .. })) if !rivals.is_empty() => refuse!(
                ModelNotReady,
                "the agent's default model, {key}, takes turns at {address} with {}; name it in \
                 `model`, and the bridge will start the right server",
                rivals.join(" and ")
            ),
            _ => Ok(()),
        }
    }

    /// Waits for what the agent does with the model. Agents say only "connection error", and some
    /// try again for ever.
    pub(super) async fn on_model(&self, work: impl Future<Output = Result<Done>>) -> Result<Done> {
        let (Some(hold), Some(deployment)) =
            (&self.workspace.model_server, &self.equipment.deployment)
        else {
            return work.await;
        };
        let outcome = tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            cause = hold.lost() => Err(cause),
        };
        let cause = match outcome {
            Ok(done @ Ok(Done::Fine | Done::Answered(Answer { failure: None, .. }))) => {
                return done;
            }
            Ok(failed) => match hold.loss().await {
                Some(cause) => cause,
                None => return failed,
            },
            Err(cause) => cause,
        };
        let model = &deployment.model;
        let error = format!("the server of the deployment {model} died: {cause}");
        Ok(Done::Failed(Ending::failed(Phase::Terminal, Code::ModelNotReady.error(error))))
    }
}
