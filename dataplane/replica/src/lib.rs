//! The versioned row store.

#[derive(Clone)]
pub struct Replica;
