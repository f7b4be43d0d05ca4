//! Workers with default settings behind real host firewalls.
