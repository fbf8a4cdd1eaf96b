//! Joiners that turn machines into Kubernetes nodes and back.
