//! A pod's addresses are bound to its interface.
