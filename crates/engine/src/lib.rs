//! The observe, plan, check and execute loop of poolkeeper.
