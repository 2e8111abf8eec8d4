//! The app's `/query` and `/mutate` endpoints.

mod caller;
mod endpoint;
mod target;

pub(crate) use caller::{AppCaller, Token};
pub(crate) use endpoint::{Endpoint, http_client};
pub use target::{EndpointConfig, EndpointUrl};
