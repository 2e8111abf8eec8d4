//! The roles of a cluster's processes: engine, coordinator and worker.
