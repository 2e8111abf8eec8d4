//! What a read location takes from its cluster, and what it may choose for itself.

use syncline_model::Secret;
use syncline_model::cluster::{
    ClusterSecrets, ClusterSpec, MAX_READ_LOCATIONS, NewReadLocation, ReadLocationSettings,
};
use syncline_model::location::LocationKind;

use super::{KEY_AGAIN, KEY_IN_SECRET, Settings, fields, reaches_further};
use crate::error::FieldErrors;
use crate::locations::Location;
use crate::{Error, addresses, names};

/// A cluster's value before and after a change.
#[derive(Clone, Copy)]
pub struct Followed<T> {
    pub old: T,
    pub new: T,
}

impl<T: PartialEq> Followed<T> {
    /// A read location's value, which changes with the cluster's for as long as they are the same.
    fn unless_own(self, own: Option<T>) -> T {
        own.filter(|own| *own != self.old).unwrap_or(self.new)
    }
}

/// Checks the names in a request's list, and tidies them.
pub fn list(given: Vec<NewReadLocation>, home: &str) -> Result<Vec<ReadLocationSettings>, String> {
    if given.len() > MAX_READ_LOCATIONS {
        return Err(format!("list up to {MAX_READ_LOCATIONS}"));
    }
    let mut list = Vec::<ReadLocationSettings>::new();
    for settings in given.into_iter().map(ReadLocationSettings::from) {
        let location = names::normalise(&settings.location)?;
        if location == home {
            return Err(format!("the cluster runs in `{home}` already; list only other locations"));
        }
        if list.iter().any(|listed| listed.location == location) {
            return Err(format!("`{location}` is listed twice"));
        }
        list.push(ReadLocationSettings { location, ..settings });
    }
    Ok(list)
}

/// Refuses a location whose relay could not follow a cluster at this URL in `home`.
pub fn require_link((home, url): (&Location, &str), location: &Location) -> Result<(), String> {
    if let Some(keyless) = [home, location].into_iter().find(|it| it.public_key.is_none()) {
        let name = &keyless.name;
        return Err(format!("`{name}` has reported no key; connect or upgrade its operator first"));
    }
    let reached = addresses::web_url(url, location.guard().as_ref());
    reached.map(drop).map_err(|why| format!("it cannot connect to the cluster's URL: {why}"))
}

/// A read location's settings. They never have the connection string, and a customer's own location
/// gets no secret at all.
pub fn derive(
    home: Followed<&Settings>,
    own: Option<&Settings>,
    given: ReadLocationSettings,
    location: &Location,
) -> Result<Settings, Error> {
    let (is_customers, mut errors) =
        (location.kind == LocationKind::Customer, FieldErrors::default());
    let workers = Followed { old: home.old.spec.workers, new: home.new.spec.workers };
    let workers = workers.unless_own(own.map(|own| own.spec.workers));
    let mut spec = ClusterSpec {
        workers,
        upstream_secret: own.and_then(|own| own.spec.upstream_secret.clone()),
        release: own.and_then(|own| own.spec.release.clone()),
        upstream_ca: String::new(),
        publications: Vec::new(),
        views: Vec::new(),
        standby: false,
        resyncs: 0,
        ..home.new.spec.clone()
    };
    errors.set("workers", &mut spec.workers, given.workers, |it| fields::workers(workers, it));
    spec.pause_after_idle &= spec.workers.min == 0;
    errors.set("upstream_secret", &mut spec.upstream_secret, given.upstream_secret, |name| {
        match fields::optional(&name, fields::secret_name)? {
            Some(_) if !is_customers => Err("this is for your own locations".into()),
            name => Ok(name),
        }
    });
    let mut secrets = ClusterSecrets::default();
    if !is_customers {
        spec.domains.iter_mut().for_each(|domain| domain.tls_secret = None);
        secrets.inspector_password = home.new.secrets.inspector_password.clone();
    }
    let mut endpoint = |name, of: fn(&Settings) -> Endpoint<'_>, given| {
        let home = Followed { old: of(home.old), new: of(home.new) };
        derive_endpoint(name, (home, own.map(of)), given, location, &mut errors)
    };
    (spec.query_url, secrets.query_api_key) =
        endpoint("query", Endpoint::query, (given.query_url, given.query_api_key));
    (spec.mutate_url, secrets.mutate_api_key) =
        endpoint("mutate", Endpoint::mutate, (given.mutate_url, given.mutate_api_key));
    errors.finish(Settings { spec, upgrades: home.new.upgrades.clone(), secrets })
}

#[derive(Clone, Copy)]
struct Endpoint<'a> {
    url: &'a str,
    patterns: &'a [String],
    key: Option<&'a Secret>,
}

impl Endpoint<'_> {
    fn query(Settings { spec, secrets, .. }: &Settings) -> Endpoint<'_> {
        let key = secrets.query_api_key.as_ref();
        Endpoint { url: &spec.query_url, patterns: &spec.query_url_patterns, key }
    }

    fn mutate(Settings { spec, secrets, .. }: &Settings) -> Endpoint<'_> {
        let key = secrets.mutate_api_key.as_ref();
        Endpoint { url: &spec.mutate_url, patterns: &spec.mutate_url_patterns, key }
    }

    /// Whether its key already goes to every origin that `other` leads to.
    fn covers(self, other: Endpoint<'_>) -> bool {
        !reaches_further((self.url, self.patterns), (other.url, other.patterns))
    }
}

/// One endpoint's URL and key. A stored key goes to no origin that it was not given for.
fn derive_endpoint(
    name: &str,
    (home, own): (Followed<Endpoint<'_>>, Option<Endpoint<'_>>),
    (given_url, given_key): (Option<String>, Option<Secret>),
    location: &Location,
    errors: &mut FieldErrors,
) -> (String, Option<Secret>) {
    let url = match given_url.as_deref().map(str::trim) {
        Some("") => home.new.url,
        Some(url) => url,
        None => Followed { old: home.old.url, new: home.new.url }.unless_own(own.map(|it| it.url)),
    };
    let url =
        errors.check(&format!("{name}_url"), fields::endpoint(url, location.guard().as_ref()));
    let wanted = Endpoint { url: &url, ..home.new };
    let is_own_key = |own: &Endpoint<'_>| own.key != home.old.key || !home.old.covers(*own);
    let key = match (given_key, own.filter(is_own_key)) {
        (Some(_), _) if location.kind == LocationKind::Customer => Err(KEY_IN_SECRET.into()),
        (Some(key), _) => fields::api_key(key),
        _ if location.kind == LocationKind::Customer || url.is_empty() => Ok(None),
        (None, Some(own)) if own.covers(wanted) => Ok(own.key.cloned()),
        (None, own) if home.new.covers(wanted) && own.is_none_or(|own| own.url != url) => {
            Ok(home.new.key.cloned())
        }
        (None, own) if own.unwrap_or(home.new).key.is_some() => Err(KEY_AGAIN.into()),
        (None, _) => Ok(None),
    };
    let key = errors.check(&format!("{name}_api_key"), key);
    (url, key)
}
