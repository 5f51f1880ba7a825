mod against_evaluator;
mod cost;
mod domains;
mod drafts;
mod inventory;
mod lints;
mod support;
