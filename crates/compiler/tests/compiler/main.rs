//! The engine and the compiler against the evaluator, with no kernel.

mod against_evaluator;
mod branches;
mod bridge;
mod cost;
mod denials;
mod lease;
mod limits;
mod names;
mod node;
mod sandboxes;
mod tiers;
mod transitions;
