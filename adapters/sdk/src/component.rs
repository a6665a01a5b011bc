//! Joins a [`Connection`] to the component's exports and imports.

use std::cell::RefCell;

use crate::bindings::coder_mcp_bridge::adapter::{details, reports};
use crate::bindings::exports::coder_mcp_bridge::adapter::backend::{Guest, GuestConnection};
use crate::{Adapter, Connection, Effect, Environment, Input};

pub struct Component<A>(RefCell<Connection<A>>);

impl<A: Adapter> Guest for Component<A> {
    type Connection = Self;
}

impl<A: Adapter> GuestConnection for Component<A> {
    fn new(environment: Environment) -> Self {
        // A trap carries no text, so the host takes the last logged line as its cause.
        std::panic::set_hook(Box::new(|panic| log(&panic.to_string())));
        Self(RefCell::new(Connection::new(environment)))
    }

    fn handle(&self, now_ms: u64, input: Input) -> Vec<Effect> {
        let mut connection = self.0.borrow_mut();
        if matches!(input, Input::Command(_)) {
            connection.set_wrapper(details::command_wrapper());
            connection.set_detail(details::take_detail());
        }
        let effects = connection.handle(now_ms, input);
        connection.take_notes().iter().for_each(|(position, note)| reports::tell(*position, note));
        effects
    }
}

pub(crate) fn log(message: &str) {
    #[cfg(target_arch = "wasm32")]
    crate::bindings::coder_mcp_bridge::adapter::diagnostics::log(message);
    #[cfg(not(target_arch = "wasm32"))]
    eprintln!("{message}");
}
