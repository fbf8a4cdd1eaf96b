//! Real Kubernetes nodes in Linux namespaces, for tests.
