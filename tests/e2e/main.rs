//! End-to-end tests of the real binary: one module for each topic.

mod acp;
mod behaviour;
mod cli;
mod clients;
mod commands;
mod compatibility;
mod contract;
mod crashes;
mod deployments;
mod kit;
mod limits;
mod opencode;
mod pi;
mod plugins;
mod random_calls;
mod replay;
mod sandbox;
mod scripted_model;
mod settings;
mod worktrees;
mod zcode;
