//! The HTTP server that nodes, gateways and the control plane share.

mod accept;
mod client;
mod listen;

pub use accept::{Stream, UpgradeError, serve, serve_connection, take_socket};
pub use client::{ClientAddress, Trusted, TrustedGateway, is_proxy_header};
pub use listen::listen;
