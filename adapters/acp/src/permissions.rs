//! Puts the agent's permission requests to the host.

use std::pin::pin;
use std::rc::Rc;

use adapter_sdk::futures::future::{Either, select};
use adapter_sdk::json::Lenient;
use adapter_sdk::{Access, Decision, PermissionRequest, Value, json};

use crate::calls::Call;
use crate::{Acp, State};

impl Acp {
    pub(crate) fn take_permission_request(self: &Rc<Self>, request: Value) {
        let acp = self.clone();
        self.host.detach(async move {
            let outcome = match acp.choose(&request["params"]).await {
                Some(option) => json!({"outcome": "selected", "optionId": option}),
                None => json!({"outcome": "cancelled"}),
            };
            acp.rpc.respond(&request["id"], json!({"outcome": outcome}));
        });
    }

    /// Never an "always" option, as the agent would then stop asking.
    async fn choose(&self, request: &Value) -> Option<Value> {
        let option = |kind: &str| {
            let option = request["options"].items().iter().find(|option| option["kind"] == kind)?;
            Some(option["optionId"].clone())
        };
        let reason = match self.decide(&request["toolCall"]).await? {
            Decision::Allow(_) => match option("allow_once") {
                None => "the agent offers no way to allow it just once".into(),
                allowed => return allowed,
            },
            Decision::Deny(reason) | Decision::Answer(reason) => reason,
            Decision::Other(_) => "the bridge gave no permission".into(),
        };
        self.update_turn(|turn| turn.denial = Some(reason));
        option("reject_once")
    }

    /// `None` outside a turn, and once the turn is being stopped.
    async fn decide(&self, update: &Value) -> Option<Decision> {
        let moot =
            |state: &State| state.turn.as_ref().is_none_or(|turn| turn.stopping).then_some(());
        let run = self.run.get().filter(|_| self.state.read(moot).is_none())?;
        // Some agents announce a call only by asking for it.
        self.take_call(update, true);
        let known = self.update_turn(|turn| turn.calls.get(update["toolCallId"].text()).cloned());
        let call = known.flatten().unwrap_or_else(|| Call::new(update));

        let access = call.access(&self.host.environment().home, &run.read_only_tools);
        let mut request = PermissionRequest::new(run.id, &call.name, access);
        if matches!(request.access, Access::Tool(_)) && !call.title.is_empty() {
            request.summary = call.title;
        }
        match select(pin!(self.host.ask(request)), pin!(self.state.until(moot))).await {
            Either::Left((decision, _)) => Some(decision),
            Either::Right(_) => None,
        }
    }
}
