//! The files that operators write: the site file and pool files. An error shows its line.

mod error;
pub mod pools;
pub mod site;
pub mod yaml;

pub use error::Error;
