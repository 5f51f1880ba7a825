//! Broadcast and multicast are evaluated for each receiver.
