//! Sets a rig up with the fake ZCode app-server.

use crate::{Backend, Rig};

pub fn install(_: &mut Rig, generation: Backend) {
    unimplemented!("{generation:?} has no fake yet");
}
