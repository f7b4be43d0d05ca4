//! `--encrypt`.

mod vm;
