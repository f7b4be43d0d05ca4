//! The promises to users of release 0.1.0. `tests/fixtures/0.1.0` holds what it wrote and offered.

mod fixtures;
mod interface;
mod stored;
