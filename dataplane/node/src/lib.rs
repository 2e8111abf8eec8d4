//! The roles of a cluster's processes: engine, coordinator and worker.

mod data_dir;
mod role;
mod routes;
mod settings;
mod state;

pub use role::{Node, NodeError, Role};
pub use settings::{SettingError, Settings, Variables};
pub use syncline_coordinator::teardown;
