//! Which settings a cluster may have.

pub mod apply;
pub mod fields;
pub mod moves;
pub mod read_locations;
mod sites;

use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use syncline_model::Secret;
use syncline_model::cluster::settings::{Kind, PLAIN};
use syncline_model::cluster::{ClusterId, ClusterSecrets, ClusterSpec};
use syncline_model::location::LocationKind;
use url::Url;

use super::{ClusterSettings, NewCluster};
use crate::error::{FieldErrors, REQUIRED};
use crate::locations::Location;
use crate::releases::Upgrades;
use crate::releases::rules::input;
use crate::{Error, Parsers, names, token};

const KEY_AGAIN: &str = "with a new origin or pattern, give the key again, or \"\" to remove it";
const KEY_IN_SECRET: &str =
    "in your own location, put this in the Secret that `upstream_secret` names";
const IMMUTABLE: &str = "this cannot change; create another cluster";

/// All that is stored of what a cluster's owner has chosen.
#[derive(Clone, Default)]
pub struct Settings {
    pub spec: ClusterSpec,
    pub upgrades: Upgrades,
    pub secrets: ClusterSecrets,
}

impl Settings {
    /// The names of the fields that differ. It has no values, so it can be logged.
    pub fn fields_changed_from(&self, old: &Self) -> Vec<String> {
        let pairs = [
            (json!(self.spec), json!(old.spec)),
            (json!(self.upgrades), json!(old.upgrades)),
            (json!(self.secrets), json!(old.secrets)),
        ];
        let changed = pairs.iter().flat_map(|(new, old): &(Value, Value)| {
            new.as_object().into_iter().flatten().filter(move |(name, value)| old[name] != **value)
        });
        changed.map(|(name, _)| name.clone()).filter(|name| name != "database").collect()
    }
}

/// Checks a request for a new cluster, and returns its name and settings.
pub fn new_cluster(
    request: NewCluster,
    location: &Location,
    parsers: Parsers,
) -> Result<(String, Settings), Error> {
    let (given, mut new, mut errors) = (request.0, Settings::default(), FieldErrors::default());
    let name = given.name.as_deref().map_or(Err(REQUIRED.into()), names::normalise);
    let name = errors.check("name", name);
    apply(&mut new, given, location, parsers, &mut errors)?;
    errors.finish((name, new))
}

pub fn changed(
    name: &str,
    old: &Settings,
    given: ClusterSettings,
    location: &Location,
    parsers: Parsers,
) -> Result<Settings, Error> {
    let (mut new, mut errors) = (old.clone(), FieldErrors::default());
    let differs = |new: &str, old: &str| !new.trim().eq_ignore_ascii_case(old);
    if given.name.as_ref().is_some_and(|new| differs(new, name)) {
        errors.add("name", IMMUTABLE);
    }
    let (stored, mut requested) = (json!(old.spec), json!(given));
    for setting in PLAIN.iter().filter(|setting| setting.immutable) {
        let new = requested[setting.field].take();
        if !new.is_null() && differs(&setting.show(&new), &setting.show(setting.get(&stored))) {
            errors.add(setting.field, IMMUTABLE);
        }
    }
    let given: ClusterSettings = serde_json::from_value(requested).map_err(Error::internal)?;
    let keeps_query_key = old.secrets.query_api_key.is_some() && given.query_api_key.is_none();
    let keeps_mutate_key = old.secrets.mutate_api_key.is_some() && given.mutate_api_key.is_none();
    apply(&mut new, given, location, parsers, &mut errors)?;
    // A key is never returned, so it must not be sent somewhere new by one who does not know it.
    let (was, is) = (&old.spec, &new.spec);
    let query = reaches_further(
        (&was.query_url, &was.query_url_patterns),
        (&is.query_url, &is.query_url_patterns),
    );
    let mutate = reaches_further(
        (&was.mutate_url, &was.mutate_url_patterns),
        (&is.mutate_url, &is.mutate_url_patterns),
    );
    for (field, exposed) in [
        ("query_api_key", keeps_query_key && query),
        ("mutate_api_key", keeps_mutate_key && mutate),
    ] {
        if exposed {
            errors.add(field, KEY_AGAIN);
        }
    }
    errors.finish(new)
}

/// Whether an endpoint's new URL and patterns lead to an origin that the old ones did not.
fn reaches_further(old: (&str, &[String]), new: (&str, &[String])) -> bool {
    let origin = |url| Url::parse(url).map(|url| url.origin());
    origin(old.0) != origin(new.0) || new.1.iter().any(|pattern| !old.1.contains(pattern))
}

fn apply(
    settings: &mut Settings,
    mut given: ClusterSettings,
    location: &Location,
    parsers: Parsers,
    errors: &mut FieldErrors,
) -> Result<(), Error> {
    if location.kind == LocationKind::Customer {
        name_a_secret(&mut settings.spec, &mut given, errors);
    } else {
        take_secrets(&mut settings.secrets, &mut given, location, parsers, errors);
    }
    choose_upgrades(&mut settings.upgrades, &given, errors);
    let (mut values, requested, guard) = (json!(settings.spec), json!(given), location.guard());
    for setting in PLAIN {
        let (value, given) = (&mut values[setting.field], requested.get(setting.field));
        if setting.kind == Kind::Url && *value == "" && given.is_none() {
            errors.add(setting.field, REQUIRED);
        }
        errors.set(setting.field, value, given, |given| {
            fields::plain(setting, given, guard.as_ref(), parsers)
        });
    }
    let spec = &mut settings.spec;
    *spec = serde_json::from_value(values).map_err(Error::internal)?;
    spec.size = given.size.unwrap_or(spec.size);
    let workers = spec.workers;
    errors.set("workers", &mut spec.workers, given.workers, |change| {
        fields::workers(workers, change)
    });
    errors.set("columns", &mut spec.columns, given.columns, fields::columns);
    errors.set("domains", &mut spec.domains, given.domains, |list| {
        sites::domains(list, location.kind)
    });
    check_together(spec, errors);
    Ok(())
}

/// The rules that concern more than one setting.
fn check_together(spec: &ClusterSpec, errors: &mut FieldErrors) {
    if sites::lacks_origins(spec) {
        errors
            .add("origins", "to forward cookies, list your app's, like `https://app.example.com`");
    }
    if spec.pause_after_idle && spec.workers.min > 0 {
        errors
            .add("pause_after_idle", "this needs a minimum of 0 workers; change one or the other");
    }
    let half_gib = spec.size.allowance().storage_gib / 2;
    if spec.history_bytes > u64::from(half_gib) << 30 {
        let size = spec.size.as_str();
        let limit = format!("{half_gib} GiB, which is half of a {size} cluster's volume");
        errors.add("history_bytes", format!("use at most {limit}, or choose a larger `size`"));
    }
}

fn choose_upgrades(upgrades: &mut Upgrades, given: &ClusterSettings, errors: &mut FieldErrors) {
    upgrades.channel = given.channel.unwrap_or(upgrades.channel);
    let (pin, window) = (given.pinned_version.as_deref(), given.maintenance_window.as_deref());
    errors.set("pinned_version", &mut upgrades.pinned_version, pin, |text| {
        fields::optional(text, input::version)
    });
    errors.set("maintenance_window", &mut upgrades.maintenance_window, window, fields::window);
}

/// A customer's own location keeps its secrets, so we refuse to hold any for it.
fn name_a_secret(spec: &mut ClusterSpec, given: &mut ClusterSettings, errors: &mut FieldErrors) {
    for (field, secret) in [
        ("upstream_url", &given.upstream_url),
        ("query_api_key", &given.query_api_key),
        ("mutate_api_key", &given.mutate_api_key),
    ] {
        if secret.is_some() {
            errors.add(field, KEY_IN_SECRET);
        }
    }
    if spec.upstream_secret.is_none() && given.upstream_secret.is_none() {
        errors.add("upstream_secret", REQUIRED);
    }
    let name = given.upstream_secret.take();
    errors.set("upstream_secret", &mut spec.upstream_secret, name, |name| {
        fields::secret_name(&name).map(Some)
    });
}

fn take_secrets(
    secrets: &mut ClusterSecrets,
    given: &mut ClusterSettings,
    location: &Location,
    parsers: Parsers,
    errors: &mut FieldErrors,
) {
    if given.upstream_secret.is_some() {
        errors.add("upstream_secret", "this is for your own locations; give `upstream_url` here");
    }
    match given.upstream_url.take() {
        Some(url) => {
            let target = fields::upstream(&url, location.guard().as_ref(), parsers);
            secrets.database = errors.check("upstream_url", target.map(Some));
            secrets.upstream_url = Some(url);
        }
        None if secrets.upstream_url.is_none() => errors.add("upstream_url", REQUIRED),
        None => {}
    }
    errors.set(
        "query_api_key",
        &mut secrets.query_api_key,
        given.query_api_key.take(),
        fields::api_key,
    );
    errors.set(
        "mutate_api_key",
        &mut secrets.mutate_api_key,
        given.mutate_api_key.take(),
        fields::api_key,
    );
    secrets.inspector_password.get_or_insert_with(new_inspector_password);
}

pub fn new_inspector_password() -> Secret {
    token::generate("slp_")
}

/// Twenty characters without vowels, so that none spells a word: 97 bits.
pub fn random_id() -> ClusterId {
    let mut rng = rand::rng();
    let id = (0..20).filter_map(|_| b"bcdfghjkmnpqrstvwxyz123456789".choose(&mut rng));
    ClusterId::try_from(id.map(|&b| char::from(b)).collect::<String>())
        .expect("the alphabet and length are allowed")
}
