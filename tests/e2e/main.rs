//! End-to-end tests of the real binary: one module for each topic.

mod scripted_model;
