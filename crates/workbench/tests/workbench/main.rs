mod against_evaluator;
mod cost;
mod domains;
mod drafts;
mod inventory;
mod lint_causes;
mod lints;
mod support;
