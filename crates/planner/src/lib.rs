//! The pure planner, simulator and safety check of poolkeeper.
