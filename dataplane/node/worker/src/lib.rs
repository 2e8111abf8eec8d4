//! Serves Zero clients from a replica.
