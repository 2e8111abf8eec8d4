use std::net::IpAddr;

use ipnet::IpNet;
use syncline_model::location::LocationKind;

use super::NewLocation;
use crate::error::Faults;
use crate::{Error, addresses, names};

const MAX_ADDRESSES: usize = 100;

pub fn new_location(new: NewLocation, kind: LocationKind) -> Result<NewLocation, Error> {
    let mut faults = Faults::default();
    let checked = NewLocation {
        name: faults.check("name", names::normalise(&new.name)),
        jurisdiction: faults.check("jurisdiction", names::normalise(&new.jurisdiction)),
        url_template: faults.check("url_template", url_template(&new.url_template, kind)),
        outbound_addresses: faults.check("outbound_addresses", addresses(new.outbound_addresses)),
    };
    faults.finish(checked)
}

/// The gateway finds a cluster by host name or by the one path segment that Zero clients allow.
pub fn url_template(text: &str, kind: LocationKind) -> Result<String, String> {
    const STAND_IN: &str = "c0ffee0cluster0id";
    let url = addresses::web_url(&text.replace("{id}", STAND_IN), None)?;
    let by_host = url.host_str().is_some_and(|host| host.contains(STAND_IN)) && url.path() == "/";
    let by_path = url.path().trim_matches('/') == STAND_IN;
    if !(by_host || by_path) || url.query().is_some() || url.fragment().is_some() {
        return Err(
            "write `https://{id}.sync.example.com` or `https://sync.example.com/{id}`".into()
        );
    }
    if kind == LocationKind::Region && !by_host {
        return Err(
            "put `{id}` in the host name, so that a region's tenants share no origin".into()
        );
    }
    Ok(url.as_str().trim_end_matches('/').replace(STAND_IN, "{id}"))
}

pub fn addresses(given: Vec<String>) -> Result<Vec<String>, String> {
    let given: Vec<String> = given.iter().map(|text| text.trim().into()).collect();
    let is_address =
        |text: &String| text.parse::<IpAddr>().is_ok() || text.parse::<IpNet>().is_ok();
    if given.len() <= MAX_ADDRESSES && given.iter().all(is_address) {
        return Ok(given);
    }
    Err(format!("list up to {MAX_ADDRESSES} addresses or ranges, such as `192.0.2.0/28`"))
}
