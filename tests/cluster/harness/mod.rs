//! The lab itself.

mod sealing;
mod setup;
