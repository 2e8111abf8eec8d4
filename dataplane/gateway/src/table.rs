//! Finds the cluster that a request is for.

use std::collections::HashMap;

use axum::extract::Request;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use parking_lot::Mutex;
use syncline_model::cluster::ClusterId;
use syncline_model::routing::{Route, Routes};
use tokio::sync::watch;

pub struct Table(Mutex<Index>);

struct Index {
    routes: watch::Receiver<Routes>,
    by_host: HashMap<String, ClusterId>,
}

impl Table {
    pub fn new(mut routes: watch::Receiver<Routes>) -> Self {
        routes.mark_changed();
        Self(Mutex::new(Index { routes, by_host: HashMap::new() }))
    }

    pub fn subscribe(&self) -> watch::Receiver<Routes> {
        self.0.lock().routes.clone()
    }

    /// By host name, else by `base`, the first path segment. A cluster with host names is not
    /// found by path, so that tenants who must not share an origin never do.
    pub fn find(&self, request: &Request, base: Option<&str>) -> Option<(ClusterId, Route)> {
        let Index { routes, by_host } = &mut *self.0.lock();
        let routes = routes.borrow_and_update();
        if routes.has_changed() {
            let names = |of: fn(&Route) -> &Vec<String>| {
                routes.iter().flat_map(move |(id, route)| {
                    of(route).iter().map(|name| (canonical(name), id.clone()))
                })
            };
            *by_host = names(|route| &route.domains).chain(names(|route| &route.hosts)).collect();
        }
        let found = match host(request).and_then(|host| by_host.get(&host)) {
            Some(id) => routes.get_key_value(id),
            None => routes.get_key_value(base?).filter(|(_, route)| route.hosts.is_empty()),
        };
        found.map(|(id, route)| (id.clone(), route.clone()))
    }
}

fn host(request: &Request) -> Option<String> {
    let authority = Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok()?;
    Some(canonical(authority.host()))
}

pub fn canonical(host: &str) -> String {
    host.trim().trim_end_matches('.').to_ascii_lowercase()
}
