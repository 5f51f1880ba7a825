//! The engine and the compiler against the evaluator, with no kernel.

mod equalities;
mod names;
mod node;
mod transitions;
mod work;
