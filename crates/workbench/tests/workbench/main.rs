mod drafts;
mod equalities;
mod inventory;
mod lints;
mod support;
mod work;
