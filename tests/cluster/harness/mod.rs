//! The lab itself.

pub mod sealing;
pub mod setup;
