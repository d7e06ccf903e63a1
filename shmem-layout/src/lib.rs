//! Shared structures.
