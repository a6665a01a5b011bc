//! End-to-end tests of the real binary: one module for each topic.

mod acp;
mod behaviour;
mod pi;
mod scripted_model;
mod contract;
mod crashes;
mod limits;
mod random_calls;
mod sandbox;
mod settings;
mod worktrees;
