//! Zero's wire format.
