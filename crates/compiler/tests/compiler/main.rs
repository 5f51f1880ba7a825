//! The engine and the compiler against the evaluator, with no kernel.

mod branches;
mod denials;
mod equalities;
mod limits;
mod names;
mod node;
mod sandboxes;
mod tiers;
mod transitions;
mod work;
