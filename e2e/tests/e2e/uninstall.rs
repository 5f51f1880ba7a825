//! A stopping agent finds out whether podfence is being removed.
