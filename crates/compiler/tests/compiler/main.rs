//! The engine and the compiler against the evaluator, with no kernel.

mod audit;
mod branches;
mod equalities;
mod limits;
mod names;
mod node;
mod records;
mod tiers;
mod transitions;
mod work;
