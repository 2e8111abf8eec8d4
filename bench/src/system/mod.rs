//! Processes, and what Linux says about them.

pub(crate) mod delay;
pub mod network;
pub(crate) mod process;
pub(crate) mod usage;
