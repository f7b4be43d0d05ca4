//! What must not leave the host, or enter it, by the routing tables.
