//! Pods cannot send into the node's overlay.
