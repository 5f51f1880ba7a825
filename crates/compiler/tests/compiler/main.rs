//! The engine and the compiler against the evaluator, with no kernel.

mod against_evaluator;
mod branches;
mod bridge;
mod budget;
mod cost;
mod denials;
mod lease;
mod limits;
mod names;
mod node;
mod sandboxes;
mod shapes;
mod slices;
mod tenants;
mod tier_branches;
mod tiers;
mod transitions;
