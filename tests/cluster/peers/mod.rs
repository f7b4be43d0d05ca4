//! Where peers come from.

mod records;
