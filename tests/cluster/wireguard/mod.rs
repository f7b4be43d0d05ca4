//! `--encrypt`.

pub mod vm;
