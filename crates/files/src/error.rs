use derive_more::Display;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// All that is wrong with a file. Each message says what, where, and what to do next.
#[derive(Debug, Display)]
#[display("{}", _0.join("\n"))]
pub struct Error(pub Vec<String>);

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(vec![message.into()])
    }

    /// Refuses the file if there is anything to say against it.
    pub(crate) fn check(messages: impl IntoIterator<Item = String>) -> Result<()> {
        let messages = Vec::from_iter(messages);
        if messages.is_empty() { Ok(()) } else { Err(Self(messages)) }
    }
}
