//! End-to-end tests of the real binary: one module for each topic.

mod acp;
mod behaviour;
mod pi;
mod scripted_model;
