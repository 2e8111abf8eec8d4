//! What a control plane may ask of a customer's own location. It is not trusted. No I/O.

use serde::Deserialize;
use serde_json::json;
use syncline_model::cluster::settings::{Kind, PLAIN, strings};
use syncline_model::cluster::{ClusterSpec, Home, Peer};
use syncline_model::columns::Columns;

use crate::kubernetes::crd::SyncCluster;

/// An empty list allows nothing. A host may be `*.example.com`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AllowLists {
    /// The Secrets that may be named, for `upstream_secret` and domains' certificates.
    pub secrets: Vec<String>,
    /// The hosts of the app's endpoints, which decide who reads which rows, and of its web origins.
    /// One that starts with `https://` allows no other scheme.
    pub hosts: Vec<String>,
    /// The headers that may pass from a client, or from its connection request, to the app.
    pub headers: Vec<String>,
    /// The domains that clusters may be served at.
    pub domains: Vec<String>,
    /// The most that a cluster's `columns` may allow. Without it, that is `all`: any column but
    /// a credential.
    pub columns: Option<Columns>,
    /// Whether it may choose certificate authorities, which decide who can pass for the database
    /// or the app.
    pub authorities: bool,
    /// The public keys of the locations that may get the rows of clusters here.
    pub read_locations: Vec<String>,
    /// The locations whose clusters may have a read location here.
    pub homes: Vec<AllowedHome>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AllowedHome {
    pub public_key: String,
    /// The host of its clusters' URLs.
    pub host: String,
}

impl AllowLists {
    /// Refuses a spec that names anything unlisted. Returns the name of its upstream Secret.
    ///
    /// Its read locations are no reason to refuse it. Those that are not listed only get no key.
    pub fn check<'a>(&self, spec: &'a ClusterSpec) -> Result<Option<&'a str>, String> {
        match (&spec.peers.home, &spec.upstream_secret) {
            (Some(home), _) => self.check_home(home)?,
            (None, Some(_)) => {}
            (None, None) => {
                return Err("In this location a cluster needs `upstream_secret`.".into());
            }
        }
        self.check_settings(spec).map(|()| spec.upstream_secret.as_deref())
    }

    pub fn check_read_location(&self, Peer { public_key, .. }: &Peer) -> Result<(), String> {
        match self.read_locations.contains(public_key) {
            true => Ok(()),
            false => Err(refusal(
                "its rows to go to the location with the key",
                public_key,
                "readLocations",
            )),
        }
    }

    fn check_home(&self, Home { peer: Peer { public_key, .. }, url }: &Home) -> Result<(), String> {
        let host = scheme_and_host(url).map(|(_, host)| host).unwrap_or_default();
        match self.homes.iter().any(|it| it.public_key == *public_key && covers(&it.host, host)) {
            true => Ok(()),
            false => {
                Err(refusal("a home", &format!("at {host} with the key {public_key}"), "homes"))
            }
        }
    }

    /// Refuses the Secrets, hosts, headers, columns and domains that are not listed.
    pub fn check_settings(&self, spec: &ClusterSpec) -> Result<(), String> {
        let upstream = spec.upstream_secret.as_ref();
        let certificates = spec.domains.iter().filter_map(|domain| domain.tls_secret.as_ref());
        if let Some(name) = certificates.chain(upstream).find(|name| !self.secrets.contains(name)) {
            return Err(refusal("the Secret", name, "secrets"));
        }
        let values = json!(spec);
        let entries = |kinds: &[Kind]| -> Vec<String> {
            let settings = PLAIN.iter().filter(|setting| kinds.contains(&setting.kind));
            settings.flat_map(|setting| strings(setting.get(&values))).collect()
        };
        for url in &entries(&[Kind::Url, Kind::UrlPatterns, Kind::Origins]) {
            let (scheme, host) = scheme_and_host(url).ok_or_else(|| {
                format!("This location takes only URLs with a plain host, so not {url}.")
            })?;
            if !self.hosts.iter().any(|entry| match entry.strip_prefix("https://") {
                Some(entry) => scheme == "https" && covers(entry, host),
                None => covers(entry, host),
            }) {
                return Err(refusal("the host", &format!("{host} over {scheme}"), "hosts"));
            }
        }
        for name in &entries(&[Kind::Headers]) {
            if !self.headers.iter().any(|entry| entry.eq_ignore_ascii_case(name)) {
                return Err(refusal("the header", name, "headers"));
            }
        }
        entries(&[Kind::Certificates]).iter().try_for_each(|pem| self.check_authorities(pem))?;
        self.check_columns(spec.columns.as_ref())?;
        let is_listed = |name| self.domains.iter().any(|entry| covers(entry, name));
        match spec.domains.iter().find(|domain| !is_listed(&domain.name)) {
            Some(domain) => Err(refusal("the domain", &domain.name, "domains")),
            None => Ok(()),
        }
    }

    pub fn check_authorities(&self, bundle: &str) -> Result<(), String> {
        let refusal = "This location does not allow `upstream_ca` or `endpoint_ca`. Set \
                       `allow.authorities` to true in its chart's values.";
        (self.authorities || bundle.is_empty()).then_some(()).ok_or_else(|| refusal.into())
    }

    fn check_columns(&self, asked: Option<&Columns>) -> Result<(), String> {
        let limit = self.columns.as_ref().unwrap_or(&Columns::All);
        let Some(Columns::Listed(tables)) = asked else {
            // With no list, a socket can ask for as much as `all` gives.
            return match limit {
                Columns::All => Ok(()),
                Columns::Listed(_) => Err("In this location a cluster needs a list in `columns`, \
                    within `allow.columns` of its chart's values."
                    .into()),
            };
        };
        for (table, columns) in tables {
            if let Some(column) = columns.iter().find(|column| !limit.allows(table, column)) {
                return Err(format!(
                    "This location does not allow the column {table}.{column}. Set `allow.columns` \
                     in its chart's values to every column that its clusters use, and this one."
                ));
            }
        }
        Ok(())
    }

    /// The refusal, if the agent wrote the cluster and it runs with something that is no longer listed.
    pub fn revokes(&self, cluster: &SyncCluster) -> Option<String> {
        cluster.control_generation().filter(|_| !cluster.spec.paused)?;
        self.check(&cluster.spec.to_model()).err()
    }
}

fn refusal(what: &str, name: &str, list: &str) -> String {
    format!(
        "This location does not allow {what} {name}. Add it to `allow.{list}` in its chart's values."
    )
}

/// Stricter than a URL parser, because workers also read the text as a list and as a URL pattern,
/// and every reading must find the same host.
fn scheme_and_host(url: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split('/').next()?;
    let (host, port) = authority.split_once(':').unwrap_or((authority, "0"));
    let name = host.strip_prefix("*.").unwrap_or(host);
    let is_plain = scheme.bytes().all(|byte| byte.is_ascii_lowercase())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        && port.bytes().all(|byte| byte.is_ascii_digit())
        && !name.is_empty()
        && url.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',');
    is_plain.then_some((scheme, host))
}

fn covers(entry: &str, host: &str) -> bool {
    let (entry, host) = (entry.to_ascii_lowercase(), host.to_ascii_lowercase());
    match entry.strip_prefix("*.") {
        Some(parent) => host.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.')),
        None => host == entry,
    }
}

#[cfg(test)]
mod tests {
    use syncline_model::cluster::Domain;

    use super::*;
    use crate::kubernetes::crd::GENERATION;

    fn check(change: impl FnOnce(&mut ClusterSpec)) -> Result<(), String> {
        let lists = AllowLists {
            authorities: false,
            secrets: vec!["database".into()],
            hosts: vec![
                "api.app.test".into(),
                "*.preview.test".into(),
                "https://*.tls.test".into(),
            ],
            headers: vec!["X-Locale".into()],
            domains: vec!["sync.app.test".into()],
            homes: vec![AllowedHome { public_key: "home".into(), host: "*.eu.test".into() }],
            ..Default::default()
        };
        let mut spec = ClusterSpec {
            upstream_secret: Some("database".into()),
            query_url: "https://api.app.test/query".into(),
            mutate_url: "http://API.app.test:3000/mutate".into(),
            ..Default::default()
        };
        change(&mut spec);
        lists.check(&spec).map(drop)
    }

    #[test]
    fn a_home_must_be_listed_with_its_key_and_host_and_gets_no_rows_by_that() {
        let peer = |key: &str| Peer {
            cluster: "a".to_owned().try_into().unwrap(),
            public_key: key.into(),
        };
        let follow = |key, url: &str| {
            let home = Some(Home { peer: peer(key), url: url.into() });
            check(|spec| (spec.peers.home, spec.upstream_secret) = (home, None))
        };
        assert_eq!(follow("home", "https://a.eu.test"), Ok(()));
        assert!(follow("other", "https://a.eu.test").unwrap_err().contains("allow.homes"));
        assert!(follow("home", "https://a.eu.test@evil.test").is_err());

        let lists =
            json!({"readLocations": ["far"], "homes": [{"publicKey": "home", "host": "a"}]});
        let lists: AllowLists = serde_json::from_value(lists).unwrap();
        assert_eq!(lists.check_read_location(&peer("far")), Ok(()));
        assert!(lists.check_read_location(&peer("home")).is_err());
    }

    #[test]
    fn no_spelling_of_a_url_leads_to_another_host() {
        for url in [
            "https://evil.test/",
            "https://api.app.test.evil.test/",
            "https://evilpreview.test/",
            "https://api.app.test@evil.test/",
            "https://api.app.test:1@evil.test/",
            r"https://evil.test\.preview.test/",
            "https://evil.test#.preview.test/",
            "https://evil.test?.preview.test/",
            "https://api.app.test/a,https://evil.test/",
            "https://api.app.test/a https://evil.test/",
            "https://api.app.test{.evil.test}?/",
            "https://api.app.test:rest/",
            "https://api.app.test*/",
            "https://*.app.test/",
            "https:///evil.test/",
            "(.*)://api.app.test/",
        ] {
            assert!(check(|spec| spec.query_url = url.into()).is_err(), "{url}");
            assert!(check(|spec| spec.mutate_url_patterns.push(url.into())).is_err(), "{url}");
            assert!(check(|spec| spec.origins.push(url.into())).is_err(), "{url}");
        }
        for url in ["https://*.preview.test/api/*", "https://pr-1.preview.test:8443"] {
            assert_eq!(check(|spec| spec.query_url_patterns.push(url.into())), Ok(()));
        }
    }

    #[test]
    fn a_host_listed_with_https_allows_no_other_scheme() {
        assert_eq!(check(|spec| spec.query_url = "https://api.tls.test/query".into()), Ok(()));
        let plain = check(|spec| spec.query_url = "http://api.tls.test/query".into());
        assert!(plain.unwrap_err().contains("api.tls.test over http."));
    }

    #[test]
    fn headers_must_be_listed() {
        let lists: [fn(&mut ClusterSpec) -> &mut Vec<String>; 4] = [
            |spec| &mut spec.query_allowed_client_headers,
            |spec| &mut spec.query_allowed_request_headers,
            |spec| &mut spec.mutate_allowed_client_headers,
            |spec| &mut spec.mutate_allowed_request_headers,
        ];
        for list in lists {
            assert_eq!(check(|spec| list(spec).push("x-locale".into())), Ok(()));
            let other = check(|spec| list(spec).push("x-user".into()));
            assert!(other.unwrap_err().contains("allow.headers"));
        }
    }

    #[test]
    fn the_control_plane_cannot_let_more_columns_leave_than_the_chart_does() {
        let check = |limit: &str, asked: &str| {
            let lists = AllowLists { columns: limit.parse().ok(), ..Default::default() };
            lists.check_columns(asked.parse().ok().as_ref())
        };
        let limit = "users(id,name,api_key)";
        for (limit, asked) in
            [("", ""), ("", "all"), ("all", "users(id,email)"), (limit, "users(id,api_key)")]
        {
            assert_eq!(check(limit, asked), Ok(()), "{asked} within {limit}");
        }
        for (limit, asked, refusal) in [
            ("", "users(id,password_hash)", "the column users.password_hash"),
            (limit, "users(id,email)", "the column users.email"),
            (limit, "users(id),teams(id)", "the column teams.id"),
            (limit, "all", "needs a list"),
            (limit, "", "needs a list"),
        ] {
            assert!(check(limit, asked).unwrap_err().contains(refusal), "{asked} within {limit}");
        }
        let credential = self::check(|spec| spec.columns = "users(password)".parse().ok());
        assert!(credential.unwrap_err().contains("allow.columns"));
    }

    #[test]
    fn narrower_lists_revoke_only_the_agents_running_clusters() {
        let narrow = AllowLists { secrets: vec!["database".into()], ..Default::default() };
        let wide = AllowLists { hosts: vec!["app.test".into()], ..narrow.clone() };
        let mut cluster = SyncCluster::example();
        assert_eq!(narrow.revokes(&cluster), None);
        cluster.metadata.annotations = Some([(GENERATION.into(), "1".into())].into());
        assert!(narrow.revokes(&cluster).is_some() && wide.revokes(&cluster).is_none());
        cluster.spec.paused = true;
        assert_eq!(narrow.revokes(&cluster), None);
    }

    #[test]
    fn secrets_and_domains_must_be_listed() {
        let domain = |name: &str, secret: Option<&str>| {
            let domain = Domain { name: name.into(), tls_secret: secret.map(String::from) };
            check(|spec| spec.domains.push(domain))
        };
        let other = check(|spec| spec.upstream_secret = Some("payroll".into()));
        assert!(other.unwrap_err().contains("allow.secrets"));
        assert!(check(|spec| spec.upstream_secret = None).is_err());
        assert_eq!(domain("sync.app.test", None), Ok(()));
        assert!(domain("www.app.test", None).unwrap_err().contains("allow.domains"));
        assert!(domain("sync.app.test", Some("wildcard")).unwrap_err().contains("allow.secrets"));
    }
}
