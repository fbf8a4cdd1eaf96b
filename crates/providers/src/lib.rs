//! Providers that make and destroy machines for poolkeeper.
