//! The accept rules that `--accept-forwarding` keeps in other programs' chains.

mod edit;
mod keeper;
mod plan;

pub use edit::{apply, remove_openings};
pub use keeper::{Openings, Tables};
pub use plan::Edit;
