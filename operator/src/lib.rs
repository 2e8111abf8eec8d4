//! The agent loop of a location and its drivers.
