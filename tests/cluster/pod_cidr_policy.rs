//! Who may take a pod range.
