//! Which settings are allowed, and what status an owner is shown.

use rand::seq::IndexedRandom;
use syncline_model::Secret;
use syncline_model::cluster::{
    ClusterId, ClusterSecrets, ClusterSpec, ClusterStatus, Phase, Workers,
};
use url::Url;

use super::{ClusterChange, NewCluster, WorkersChange};
use crate::error::Faults;
use crate::{Error, UpstreamCheck, names};

const MAX_WORKERS: u32 = 32;
const MAX_PUBLICATIONS: usize = 100;
const MAX_URL_BYTES: usize = 2048;
const MAX_UPSTREAM_BYTES: usize = 32 * 1024;
const MAX_IDENTIFIER_BYTES: usize = 63;
const MAX_APP_ID_BYTES: usize = 40;

pub struct Checked {
    pub name: String,
    pub location: String,
    pub spec: ClusterSpec,
    pub secrets: ClusterSecrets,
}

pub fn new_cluster(new: NewCluster, check_upstream: UpstreamCheck) -> Result<Checked, Error> {
    let mut faults = Faults::default();
    let name = faults.check("name", names::normalise(&new.name));
    let location = faults.check("location", names::normalise(&new.location));
    faults.check("upstream_url", upstream(&new.upstream_url, check_upstream));
    let spec = ClusterSpec {
        query_url: faults.check("query_url", endpoint(&new.query_url)),
        mutate_url: faults.check("mutate_url", endpoint(&new.mutate_url)),
        size: new.size.unwrap_or_default(),
        workers: faults.check("workers", workers(Workers::default(), new.workers)),
        app_id: faults.check("app_id", app_id(new.app_id.as_deref().unwrap_or("zero"))),
        publications: faults.check("publications", publications(new.publications)),
        ..ClusterSpec::default()
    };
    let secrets = ClusterSecrets { upstream_url: Some(new.upstream_url), ..Default::default() };
    faults.finish(Checked { name, location, spec, secrets })
}

/// The spec after a change, and the secrets if it gives any.
pub fn changed(
    old: &ClusterSpec,
    change: ClusterChange,
    check_upstream: UpstreamCheck,
) -> Result<(ClusterSpec, Option<ClusterSecrets>), Error> {
    let mut faults = Faults::default();
    if let Some(url) = &change.upstream_url {
        faults.check("upstream_url", upstream(url, check_upstream));
    }
    let query_url = change.query_url.as_ref().unwrap_or(&old.query_url);
    let mutate_url = change.mutate_url.as_ref().unwrap_or(&old.mutate_url);
    let spec = ClusterSpec {
        query_url: faults.check("query_url", endpoint(query_url)),
        mutate_url: faults.check("mutate_url", endpoint(mutate_url)),
        size: change.size.unwrap_or(old.size),
        workers: faults.check("workers", workers(old.workers, change.workers)),
        ..old.clone()
    };
    faults.finish((
        spec,
        change
            .upstream_url
            .map(|url| ClusterSecrets { upstream_url: Some(url), ..Default::default() }),
    ))
}

/// Twenty characters without vowels, so that none spells a word: 97 bits.
pub fn random_id() -> ClusterId {
    let mut rng = rand::rng();
    let id = (0..20).filter_map(|_| b"bcdfghjkmnpqrstvwxyz123456789".choose(&mut rng));
    ClusterId::try_from(id.map(|&b| char::from(b)).collect::<String>())
        .expect("the alphabet and length are allowed")
}

pub struct Standing {
    pub reported: Option<ClusterStatus>,
    pub generation: i64,
    pub deleted: bool,
    pub location_connected: bool,
}

/// The location's last report, unless it is out of date.
pub fn shown_status(standing: Standing) -> ClusterStatus {
    let Standing { reported, generation, deleted, location_connected } = standing;
    let (started, last) = (reported.is_some(), reported.unwrap_or_default());
    let (phase, reason) = match (deleted, location_connected) {
        (true, true) => (Phase::Deleting, "Removing the cluster, its slot and its publication."),
        (true, false) => (Phase::Deleting, "Waiting for the location's agent to connect."),
        _ if !started => (Phase::Provisioning, "Waiting for the location to start the cluster."),
        (false, false) => (
            Phase::Degraded,
            "The location has stopped reporting, though the cluster may still be serving. \
             Check that the location's agent runs and can reach the control plane.",
        ),
        _ if last.observed_generation < generation => (Phase::Provisioning, "Applying a change."),
        _ => return last,
    };
    ClusterStatus { phase, reason: Some(reason.into()), ..last }
}

fn upstream(url: &Secret, check: UpstreamCheck) -> Result<(), String> {
    match url.expose() {
        url if url.len() > MAX_UPSTREAM_BYTES => {
            Err(format!("use at most {MAX_UPSTREAM_BYTES} bytes"))
        }
        url if url.contains('\0') => Err("remove the NUL character".into()),
        url => check(url),
    }
}

fn endpoint(text: &str) -> Result<String, String> {
    let url = Url::parse(text.trim().trim_matches(['"', '\''])).ok();
    let url = url
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("give a whole URL, such as `https://example.com/api/query`")?;
    if url.as_str().len() > MAX_URL_BYTES {
        return Err(format!("use at most {MAX_URL_BYTES} bytes"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("remove the user name and password: this URL is not kept secret".into());
    }
    // The engine would read it as a list.
    if url.as_str().contains(',') {
        return Err("give one URL, and write a comma inside it as %2C".into());
    }
    if let Some((name, _)) = url.query_pairs().find(|(n, _)| n == "schema" || n == "appID") {
        return Err(format!("remove the parameter `{name}`: Syncline adds it to each call"));
    }
    Ok(url.into())
}

fn workers(old: Workers, change: Option<WorkersChange>) -> Result<Workers, String> {
    let change = change.unwrap_or_default();
    let min = change.min.unwrap_or(old.min.min(change.max.unwrap_or(old.max)));
    let max = change.max.unwrap_or(old.max.max(min));
    if !(1..=MAX_WORKERS).contains(&max) {
        return Err(format!("a cluster can have 1 to {MAX_WORKERS} workers"));
    }
    if min > max {
        return Err("`min` must not be above `max`".into());
    }
    Ok(Workers { min, max })
}

fn app_id(text: &str) -> Result<String, String> {
    let id = text.trim();
    let plain = id.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_');
    if plain && (1..=MAX_APP_ID_BYTES).contains(&id.len()) {
        return Ok(id.into());
    }
    Err(format!("use 1 to {MAX_APP_ID_BYTES} lower-case letters, digits and underscores"))
}

fn publications(names: Option<Vec<String>>) -> Result<Vec<String>, String> {
    let names: Vec<String> = names.iter().flatten().map(|name| name.trim().into()).collect();
    let plain = |name: &String| {
        (1..=MAX_IDENTIFIER_BYTES).contains(&name.len())
            && !name.contains(|c: char| c == ',' || c.is_control())
    };
    if names.len() <= MAX_PUBLICATIONS && names.iter().all(plain) {
        return Ok(names);
    }
    Err(format!(
        "list up to {MAX_PUBLICATIONS} names, each of 1 to {MAX_IDENTIFIER_BYTES} bytes \
         and without commas"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bound_pushes_the_other() {
        let change = |min, max| {
            workers(Workers { min: 2, max: 4 }, Some(WorkersChange { min, max }))
                .map(|workers| (workers.min, workers.max))
                .ok()
        };
        assert_eq!(change(Some(6), None), Some((6, 6)));
        assert_eq!(change(None, Some(1)), Some((1, 1)));
        assert_eq!(change(Some(0), None), Some((0, 4)));
        assert_eq!(change(Some(3), Some(2)), None);
        assert_eq!(change(None, Some(0)), None);
        assert_eq!(change(Some(33), None), None);
    }

    #[test]
    fn endpoints_are_tidied_or_refused_with_the_cause() {
        assert_eq!(endpoint(" \"https://App.test/q\"\n").unwrap(), "https://app.test/q");
        for (url, cause) in [
            ("localhost:3000/query", "whole URL"),
            ("https://me:pw@app.test/", "password"),
            ("https://a.test/q,https://b.test/q", "one URL"),
            ("https://app.test/q?schema=x", "`schema`"),
        ] {
            assert!(endpoint(url).unwrap_err().contains(cause), "{url}");
        }
    }

    #[test]
    fn a_stale_report_is_never_shown_as_ready() {
        let phase = |generation, deleted, location_connected| {
            let ready =
                ClusterStatus { phase: Phase::Ready, observed_generation: 1, ..Default::default() };
            shown_status(Standing {
                reported: Some(ready),
                generation,
                deleted,
                location_connected,
            })
            .phase
        };
        assert_eq!(phase(1, false, true), Phase::Ready);
        assert_eq!(phase(2, false, true), Phase::Provisioning);
        assert_eq!(phase(1, false, false), Phase::Degraded);
        assert_eq!(phase(2, true, true), Phase::Deleting);
    }
}
