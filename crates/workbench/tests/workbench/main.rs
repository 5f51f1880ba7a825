mod against_evaluator;
mod cost;
mod drafts;
mod inventory;
mod lints;
mod support;
