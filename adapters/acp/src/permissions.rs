//! Puts the agent's permission requests to the host.

use std::rc::Rc;

use adapter_sdk::{Access, Decision, PermissionRequest, Value, json, unless};

use crate::wire::{CallUpdate, PermissionAsk};
use crate::{Acp, State};

impl Acp {
    /// One that cannot be read is cancelled.
    pub(crate) fn take_permission_request(self: &Rc<Self>, id: Value, ask: Option<PermissionAsk>) {
        let acp = self.clone();
        self.host.detach(async move {
            let outcome = match async { acp.choose(ask?).await }.await {
                Some(option) => json!({"outcome": "selected", "optionId": option}),
                None => json!({"outcome": "cancelled"}),
            };
            acp.rpc.respond(&id, json!({"outcome": outcome}));
        });
    }

    /// Never an "always" option, as the agent would then stop asking.
    async fn choose(&self, PermissionAsk { tool_call, options }: PermissionAsk) -> Option<Value> {
        let option =
            |kind: &str| Some(options.iter().find(|option| option.kind == kind)?.option_id.clone());
        let reason = match self.decide(tool_call.unwrap_or_default()).await? {
            Decision::Allow(_) => match option("allow_once") {
                None => "the agent offers no way to allow it just once".into(),
                allowed => return allowed,
            },
            Decision::Deny(reason) | Decision::Answer(reason) => reason,
            Decision::Other(_) => "the bridge gave no permission".into(),
        };
        self.update_turn(|turn| (turn.denial, turn.denial_is_last) = (Some(reason), true));
        option("reject_once")
    }

    /// `None` outside a turn, once the turn is being stopped, and for one call too many.
    async fn decide(&self, update: CallUpdate) -> Option<Decision> {
        let moot =
            |state: &State| state.turn.as_ref().is_none_or(|turn| turn.stopping).then_some(());
        let run = self.run.get().filter(|_| self.state.read(moot).is_none())?;
        let id = update.tool_call_id.clone();
        // Some agents announce a call only by asking for it.
        self.take_call(run, CallUpdate { status: None, ..update }, true);
        let request = self.update_turn(|turn| {
            let call = turn.calls.get_mut(&id)?;
            call.was_asked = true;
            let access = call.access(&self.host.environment().home, &run.read_only_tools);
            let mut request = PermissionRequest::new(run.id, &call.name, access);
            if matches!(request.access, Access::Tool(_)) && !call.title.is_empty() {
                request.summary.clone_from(&call.title);
            }
            Some(request)
        })??;
        unless(self.host.ask(request), self.state.until(moot)).await
    }
}
