//! The real binary, run as an operator runs it.

mod lab;
mod support;
