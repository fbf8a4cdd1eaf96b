//! Pools of real kubelets, in the lab.
