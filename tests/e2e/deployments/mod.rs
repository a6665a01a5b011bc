//! Local model servers that start on demand. The agent is the fake Pi unless a test says so.

mod failures;
mod lifetime;
mod local_model;
mod ports;
