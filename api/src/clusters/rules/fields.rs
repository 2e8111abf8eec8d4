//! One rule for each kind of setting. It returns the tidied value, or what to write instead.

use std::collections::BTreeMap;

use axum::http::{HeaderName, HeaderValue};
use serde_json::Value;
use syncline_model::Secret;
use syncline_model::address::AddressGuard;
use syncline_model::certificates::Certificates;
use syncline_model::cluster::settings::{Kind, MAX_IDLE_SECONDS, MAX_WORKERS, Setting, strings};
use syncline_model::cluster::{Window, Workers, WorkersChange};
use syncline_model::columns::Columns;
use url::Url;

use crate::{Parsers, addresses};

const MAX_ORIGINS: usize = 100;
const MAX_UPSTREAM_BYTES: usize = 32 * 1024;
const MAX_API_KEY_BYTES: usize = 4096;
const MAX_APP_ID_BYTES: usize = 40;
const MAX_SECRET_NAME_BYTES: usize = 253;

/// Applies the rule for a plain setting's kind.
pub fn plain(
    setting: &Setting,
    given: &Value,
    guard: Option<&AddressGuard>,
    parsers: Parsers,
) -> Result<Value, String> {
    let text = given.as_str().unwrap_or_default();
    Ok(match setting.kind {
        Kind::AppId => app_id(text)?.into(),
        Kind::Url => endpoint(text, guard)?.into(),
        Kind::UrlPatterns => patterns(strings(given), parsers)?.into(),
        Kind::Headers => headers(strings(given))?.into(),
        Kind::Names => publications(strings(given))?.into(),
        Kind::Views => list(strings(given), 100, 127)?.into(),
        Kind::Certificates => certificates(text)?.into(),
        Kind::Origins => origins(strings(given))?.into(),
        _ => {
            setting.check_bounds(given)?;
            given.clone()
        }
    })
}

/// A bundle of certificate authorities in its usual form. An empty text stands for none.
pub fn certificates(text: &str) -> Result<String, String> {
    let bundle = optional(text, |text| {
        text.parse::<Certificates>().map_err(|expected| format!("give {expected}"))
    })?;
    Ok(bundle.as_ref().map(Certificates::to_string).unwrap_or_default())
}

/// Checks a connection string, and returns the servers, database and role that it names.
pub fn upstream(
    url: &Secret,
    guard: Option<&AddressGuard>,
    parsers: Parsers,
) -> Result<Secret, String> {
    if url.expose().len() > MAX_UPSTREAM_BYTES {
        return Err(format!("use at most {MAX_UPSTREAM_BYTES} bytes"));
    }
    if url.expose().contains('\0') {
        return Err("remove the NUL character".into());
    }
    let upstream = (parsers.upstream)(url.expose())?;
    upstream.hosts.iter().try_for_each(|host| addresses::check_host(host, guard))?;
    Ok(upstream.target)
}

pub fn secret_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
    };
    if name.len() <= MAX_SECRET_NAME_BYTES && name.split('.').all(is_label) {
        return Ok(name.into());
    }
    Err("give the name of a Kubernetes Secret, such as `app-database`, not its contents".into())
}

pub fn endpoint(text: &str, guard: Option<&AddressGuard>) -> Result<String, String> {
    let url = addresses::web_url(text, guard)?;
    // The engine would read it as a list.
    if url.as_str().contains(',') {
        return Err("give one URL, and write a comma inside it as %2C".into());
    }
    if let Some((name, _)) = url.query_pairs().find(|(n, _)| n == "schema" || n == "appID") {
        return Err(format!("remove the parameter `{name}`: Syncline adds it to each call"));
    }
    Ok(url.into())
}

pub fn patterns(given: Vec<String>, parsers: Parsers) -> Result<Vec<String>, String> {
    let patterns = list(given, 20, 512)?;
    for (at, pattern) in patterns.iter().enumerate() {
        (parsers.url_pattern)(pattern).map_err(|why| format!("entry {} {why}", at + 1))?;
    }
    Ok(patterns)
}

pub fn api_key(key: Secret) -> Result<Option<Secret>, String> {
    let key = key.expose().trim();
    if key.len() > MAX_API_KEY_BYTES || !key.is_ascii() || HeaderValue::from_str(key).is_err() {
        return Err(format!("use one line of at most {MAX_API_KEY_BYTES} ASCII characters"));
    }
    Ok((!key.is_empty()).then(|| Secret::new(key)))
}

pub fn headers(given: Vec<String>) -> Result<Vec<String>, String> {
    let name = |text: &String| text.parse::<HeaderName>().map(|name| name.to_string());
    let names: Result<_, _> = list(given, 50, 100)?.iter().map(name).collect();
    names.map_err(|_| "list only the names of headers, such as `x-tenant`".into())
}

fn origins(given: Vec<String>) -> Result<Vec<String>, String> {
    let origins = given.iter().map(|text| origin(text)).collect::<Option<Vec<_>>>();
    origins.filter(|origins| origins.len() <= MAX_ORIGINS).ok_or_else(|| {
        format!("list up to {MAX_ORIGINS} like `https://app.example.com`, with no path or wildcard")
    })
}

/// An origin in the form that a browser sends. Apps in web views have schemes of their own.
fn origin(text: &str) -> Option<String> {
    let url = Url::parse(text.trim()).ok()?;
    let host = url.host_str().filter(|host| host.len() <= 253 && !host.contains(['*', ',']))?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let origin = format!("{}://{host}{port}", url.scheme());
    (url.as_str().trim_end_matches('/') == origin).then_some(origin)
}

pub fn workers(old: Workers, change: WorkersChange) -> Result<Workers, String> {
    let min = change.min.unwrap_or(old.min.min(change.max.unwrap_or(old.max)));
    let max = change.max.unwrap_or(old.max.max(min));
    if !(1..=MAX_WORKERS).contains(&max) {
        return Err(format!("a cluster can have 1 to {MAX_WORKERS} workers"));
    }
    if min > max {
        return Err("`min` must not be above `max`".into());
    }
    let idle_seconds = change.idle_seconds.unwrap_or(old.idle_seconds);
    if !(1..=MAX_IDLE_SECONDS).contains(&idle_seconds) {
        return Err(format!("`idle_seconds` must be 1 to {MAX_IDLE_SECONDS}"));
    }
    Ok(Workers { min, max, idle_seconds })
}

/// Applies the rule of a setting that an empty text removes.
pub fn optional<T>(text: &str, rule: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(rule).transpose()
}

pub fn window(text: &str) -> Result<Option<Window>, String> {
    optional(text, str::parse)
}

pub fn app_id(text: &str) -> Result<String, String> {
    let id = text.trim();
    let plain = id.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_');
    if plain && (1..=MAX_APP_ID_BYTES).contains(&id.len()) {
        return Ok(id.into());
    }
    Err(format!("use 1 to {MAX_APP_ID_BYTES} lower-case letters, digits and underscores"))
}

pub fn publications(given: Vec<String>) -> Result<Vec<String>, String> {
    list(given, 100, 63)
}

pub fn columns(given: Value) -> Result<Option<Columns>, String> {
    let expected = || r#"give "all", or each table's columns, like {"users": ["id"]}"#.to_owned();
    let columns = match given {
        Value::String(text) => Columns::parse_optional(&text),
        tables => {
            let tables: BTreeMap<_, _> = serde_json::from_value(tables).map_err(|_| expected())?;
            Columns::listed(tables).map(Some)
        }
    };
    columns.map_err(|error| error.to_string())
}

/// Checks a list's size and entries. Nodes get it as one variable, with commas between the entries.
fn list(given: Vec<String>, max_entries: usize, max_bytes: usize) -> Result<Vec<String>, String> {
    let entries: Vec<String> = given.iter().map(|entry| entry.trim().into()).collect();
    let plain = |entry: &String| {
        (1..=max_bytes).contains(&entry.len())
            && !entry.contains(|c: char| c == ',' || c.is_control())
    };
    if entries.len() <= max_entries && entries.iter().all(plain) {
        return Ok(entries);
    }
    Err(format!(
        "list up to {max_entries} entries, each of 1 to {max_bytes} bytes and without commas"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bound_pushes_the_other() {
        let change = |min, max| {
            workers(
                Workers { min: 2, max: 4, ..Workers::default() },
                WorkersChange { min, max, idle_seconds: None },
            )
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
        assert_eq!(endpoint(" \"https://App.test/q\"\n", None).unwrap(), "https://app.test/q");
        for (url, cause) in [
            ("localhost:3000/query", "whole URL"),
            ("https://me:pw@app.test/", "password"),
            ("https://a.test/q,https://b.test/q", "one URL"),
            ("https://app.test/q?schema=x", "`schema`"),
        ] {
            assert!(endpoint(url, None).unwrap_err().contains(cause), "{url}");
        }
    }

    #[test]
    fn an_origin_becomes_what_a_browser_sends() {
        assert_eq!(origin(" HTTPS://App.test:443/").unwrap(), "https://app.test");
        for same in ["http://localhost:5173", "capacitor://localhost"] {
            assert_eq!(origin(same).unwrap(), same);
        }
        for wrong in
            ["app.test", "null", "https://*.app.test", "https://app.test/a", "https://u@app.test"]
        {
            assert_eq!(origin(wrong), None, "{wrong}");
        }
    }
}
