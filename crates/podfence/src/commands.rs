//! A module for each command, with its own flags and what it prints.

pub mod agent;
pub mod await_rollout;
pub mod boot;
pub mod cleanup;
pub mod close;
pub mod compile;
pub mod demo;
pub mod doctor;
pub mod flows;
pub mod install_boot_unit;
pub mod manual;
pub mod pause;
pub mod status;
pub mod version;
pub mod wait;
pub mod workbench;
