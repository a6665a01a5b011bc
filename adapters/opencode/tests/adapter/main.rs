//! The adapter against recordings of OpenCode 1.19.5, and against a scripted stand-in for the rest.

mod opening;
mod permissions;
mod recordings;
mod resync;
mod settling;
mod stand_in;
mod version_2;
