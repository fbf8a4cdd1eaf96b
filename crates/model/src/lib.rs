//! Records, validation and the provider and joiner traits of poolkeeper.
