//! Text for terminals and logs.

/// Text from the cluster or another program, with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// Only a NetworkPolicy's name has a namespace.
pub fn fault_line(policy: &str, fault: &str) -> String {
    format!("{policy} {}: {fault}", if policy.contains('/') { "allows nothing" } else { "fails closed" })
}
