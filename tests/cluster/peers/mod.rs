//! Where peers come from.

pub mod records;
