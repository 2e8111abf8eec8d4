//! The roles of a cluster's processes: engine, coordinator, relay and worker.

mod admin_auth;
mod binding;
mod data_dir;
mod history;
mod hold;
mod metrics;
mod read_locations;
mod relay;
mod role;
mod routes;
mod settings;
mod state;
mod tokens;
mod usage;

pub use role::{Node, NodeError, Role};
pub use settings::{SettingError, Settings, Variables, guard_upstream};
pub use syncline_coordinator::teardown;
