//! Why a command or the service ends with an error.

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Starting again will not help.
    #[error("{0}")]
    Config(String),
    /// The command line is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Other(String),
}
