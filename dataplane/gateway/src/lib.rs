//! Routes connections to workers.
