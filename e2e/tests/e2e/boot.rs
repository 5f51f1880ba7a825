//! The state folder and the boot unit.
