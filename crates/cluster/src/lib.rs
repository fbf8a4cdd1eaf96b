//! Records, Lease, drain and proof against a Kubernetes API server.
