mod equalities;
mod lints;
mod proposals;
mod support;
mod work;
