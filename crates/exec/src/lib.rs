//! Supervised child processes, SSH and redaction for poolkeeper.
