//! A cluster's settings, from options and from a Zero deployment's variables, as a request's body.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgMatches, Command};
use serde_json::{Value, json};
use syncline_model::cluster::ClusterSettings;
use syncline_model::cluster::settings::{self, Kind as ValueKind, Setting};

use crate::env_file::{EnvFile, Precedence};
use crate::error::{Kind, Result};
use crate::input;
use crate::output::note;

const JWT_VARIABLES: [&str; 5] =
    ["AUTH_SECRET", "AUTH_JWK", "AUTH_JWKS_URL", "AUTH_ISSUER", "AUTH_AUDIENCE"];

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// Take the settings from a dotenv or Docker Compose file of zero-cache's or an engine's variables. Options override them.
    #[arg(long, value_name = "FILE")]
    from_env: Option<PathBuf>,
    /// Accept a file that has zero-cache check JWTs: your endpoints verify tokens themselves.
    #[arg(long, requires = "from_env")]
    ignore_jwt_settings: bool,
    /// All the further locations that run workers. One that is left out is erased.
    #[arg(long, value_name = "A,B")]
    read_locations: Option<String>,
    #[command(flatten)]
    given: Given,
}

/// The text of each option that was given, by its setting's field.
#[derive(Default)]
struct Given(BTreeMap<&'static str, String>);

impl Settings {
    /// The request for a new cluster. With `secrets_stay`, the cluster is in the customer's own
    /// location, and no secret is sent.
    pub fn for_creation(self, secrets_stay: bool) -> Result<ClusterSettings> {
        let mut body = self.body(secrets_stay)?;
        let upstream = if secrets_stay { "upstream_secret" } else { "upstream_url" };
        let is_required = |it: &&Setting| it.field == upstream || it.kind == ValueKind::Url;
        let missing: Vec<_> =
            options().filter(is_required).filter(|it| it.get(&body).is_null()).collect();
        match missing[..] {
            [] => {}
            [url] if url.kind == ValueKind::Secret && input::is_interactive() => {
                url.set(&mut body, input::secret("the database's connection string")?.into());
            }
            _ => {
                let missing: Vec<_> = missing.into_iter().map(sources).collect();
                return Err(
                    Kind::Input.because(format!("a new cluster needs {}", missing.join(" and ")))
                );
            }
        }
        request(body)
    }

    pub fn for_change(self, secrets_stay: bool) -> Result<ClusterSettings> {
        let body = self.body(secrets_stay)?;
        if body == json!({}) {
            return Err(Kind::Input.because("name a setting to change; --help lists them"));
        }
        request(body)
    }

    /// The request for a cluster that exists, which may name no setting.
    pub fn for_existing(self, secrets_stay: bool) -> Result<ClusterSettings> {
        request(self.body(secrets_stay)?)
    }

    fn body(&self, secrets_stay: bool) -> Result<Value> {
        let mut body = json!({});
        if let Some(path) = &self.from_env {
            let file = EnvFile::read(std::slice::from_ref(path), Precedence::File)?;
            let left = self.take_from(&file, secrets_stay, &mut body)?;
            if !left.is_empty() {
                note(format!("Not taken over: {}", left.join(", ")));
            }
        }
        if let Some(list) = &self.read_locations {
            body["read_locations"] =
                list.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
        }
        for setting in options() {
            let option = &option(setting);
            let text = match (self.given.0.get(setting.field), setting.kind) {
                (None, _) => continue,
                (Some(_), ValueKind::Secret) if secrets_stay => {
                    let advice = "put it in the Kubernetes Secret that --upstream-secret names";
                    return Err(Kind::Input
                        .because(format!("--{option} stays in your own location: {advice}")));
                }
                (Some(value), ValueKind::Secret) => input::secret_option(option, value)?,
                (Some(value), ValueKind::Columns | ValueKind::Certificates)
                    if let Some(path) = value.strip_prefix('@') =>
                {
                    input::text_file(Path::new(path), path)?
                }
                (Some(value), _) => value.clone(),
            };
            put(setting, &text, &format!("--{option}"), &mut body)?;
        }
        Ok(body)
    }

    /// Puts the settings of a dotenv file into `body`, and returns the variables that it left.
    fn take_from(
        &self,
        file: &EnvFile,
        secrets_stay: bool,
        body: &mut Value,
    ) -> Result<Vec<String>> {
        let mut left = file.variables(|name| {
            name.starts_with("ZERO_") || options().any(|it| it.variables.contains(&name))
        })?;
        let checks_jwts =
            |name: &&String| JWT_VARIABLES.iter().any(|jwt| **name == format!("ZERO_{jwt}"));
        if let Some(name) = left.iter().find(checks_jwts).filter(|_| !self.ignore_jwt_settings) {
            return Err(Kind::Input.because(format!(
                "the file sets {name}, but Syncline does not check JWTs. Verify tokens in your query \
                 and mutate endpoints, then pass --ignore-jwt-settings"
            )));
        }
        for setting in options() {
            let stays = secrets_stay && setting.kind == ValueKind::Secret;
            let wanted = !(stays || self.given.0.contains_key(setting.field));
            let mut names = setting.variables.iter().map(|name| name.to_string());
            if let Some(name) = names.find(|name| wanted && left.contains(name)) {
                put(setting, &file.take(&name)?, &file.cite(&name), body)?;
                left.retain(|other| *other != name);
            }
        }
        Ok(left)
    }
}

fn request(body: Value) -> Result<ClusterSettings> {
    serde_json::from_value(body).map_err(|_| Kind::Input.because("a setting has the wrong form"))
}

/// The settings that have an option. An endpoint's patterns go in the option for its URL.
fn options() -> impl Iterator<Item = &'static Setting> {
    settings::all().filter(|setting| setting.kind != ValueKind::UrlPatterns)
}

/// The name of a setting's option, without the leading hyphens.
fn option(setting: &Setting) -> String {
    match setting.field.strip_prefix("workers.") {
        Some(bound @ ("min" | "max")) => format!("{bound}-workers"),
        part => part.unwrap_or(setting.field).replace('_', "-"),
    }
}

/// Parses a setting into `body`. An error names `source`, where the text came from, and not the text.
fn put(setting: &Setting, text: &str, source: &str, body: &mut Value) -> Result<()> {
    let invalid = |expected| Kind::Input.because(format!("{source} must be {expected}"));
    let value = if setting.kind == ValueKind::Url {
        let mut list = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let first = list.next().ok_or_else(|| invalid("a URL".into()))?;
        body[format!("{}_patterns", setting.field)] = list.collect();
        first.into()
    } else if setting.kind == ValueKind::Certificates && Path::new(text).is_file() {
        setting.parse(&input::text_file(Path::new(text), source)?).map_err(invalid)?
    } else {
        setting.parse(text).map_err(invalid)?
    };
    setting.set(body, value);
    Ok(())
}

/// The ways to give a setting, for an error that asks for it.
fn sources(setting: &Setting) -> String {
    let variable = setting.variables.first().map(|name| format!(" (or {name} with --from-env)"));
    format!("--{}{}", option(setting), variable.unwrap_or_default())
}

fn argument(setting: &Setting) -> Arg {
    // Clap takes only static names.
    let name = &*option(setting).leak();
    let argument = Arg::new(setting.field).long(name).help(setting.description());
    match setting.kind {
        ValueKind::Secret => argument.value_name("-|@FILE|TEXT").allow_hyphen_values(true),
        ValueKind::Number(..) => argument.value_name("NUMBER"),
        ValueKind::Bytes(..) => argument.value_name("BYTES"),
        ValueKind::Flag => {
            argument.value_name("BOOL").num_args(0..=1).default_missing_value("true")
        }
        ValueKind::Choice(choices) => argument.value_name(&*choices.join("|").leak()),
        ValueKind::Columns => argument.value_name("all|LIST|@FILE"),
        ValueKind::Certificates => argument.value_name("@FILE|PEM").allow_hyphen_values(true),
        ValueKind::Url => argument.value_name("URL,…").help(format!(
            "{} Other URLs or patterns that clients may name follow it.",
            setting.help
        )),
        kind if kind.is_list() => argument.value_name("A,B"),
        _ => argument.value_name("TEXT"),
    }
}

impl clap::Args for Given {
    fn augment_args(command: Command) -> Command {
        command.args(options().map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let given = |setting: &Setting| {
            Some((setting.field, matches.get_one::<String>(setting.field)?.clone()))
        };
        Ok(Self(options().filter_map(given).collect()))
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|more| self.0.extend(more.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "ZERO_UPSTREAM_DB=postgres://u:p@h/d
        ZERO_PUSH_URL=https://a.test/m, https://*.b.test/m
        ZERO_QUERY_URL=https://a.test/q
        ZERO_GET_QUERIES_URL=https://old.test/q
        ZERO_QUERY_API_KEY=key
        ZERO_MUTATE_FORWARD_COOKIES=TRUE
        ZERO_SHARD_NUM=2
        ZERO_APP_ID=
        ZERO_AUTH_REVALIDATE_INTERVAL_SECONDS=60
        ZERO_AUTH_RETRANSFORM_INTERVAL_SECONDS=120
        ZERO_WEBSOCKET_COMPRESSION=0
        SYNCLINE_HISTORY_BYTES=536870912
        SYNCLINE_WAL_LIMIT_BYTES=21474836480
        SYNCLINE_COOKIE_ORIGINS=https://a.test
        SYNCLINE_COLUMNS='users(id, name),
            messages(id)'
        ZERO_CVR_DB=postgres://u:p@h/cvr";

    fn take(file: &str, secrets_stay: bool) -> Result<(Value, Vec<String>)> {
        let settings = Settings {
            read_locations: None,
            from_env: None,
            ignore_jwt_settings: false,
            given: Given::default(),
        };
        let mut body = json!({});
        let mut parsed = EnvFile::new(|_| None, Precedence::File);
        parsed.add(".env", file);
        let left = settings.take_from(&parsed, secrets_stay, &mut body)?;
        Ok((body, left))
    }

    #[test]
    fn a_deployment_s_variables_become_the_api_s_fields() {
        let (body, left) = take(FILE, false).unwrap();
        let expected = json!({
            "upstream_url": "postgres://u:p@h/d",
            "query_url": "https://a.test/q",
            "query_url_patterns": [],
            "query_api_key": "key",
            "mutate_url": "https://a.test/m",
            "mutate_url_patterns": ["https://*.b.test/m"],
            "mutate_forward_cookies": true,
            "shard_num": 2,
            "revalidate_interval_seconds": 60,
            "retransform_interval_seconds": 120,
            "websocket_compression": false,
            "history_bytes": 512 << 20,
            "wal_limit_bytes": 20u64 << 30,
            "origins": ["https://a.test"],
            "columns": {"messages": ["id"], "users": ["id", "name"]},
        });
        assert_eq!(body, expected);
        assert_eq!(left, ["ZERO_GET_QUERIES_URL", "ZERO_CVR_DB"]);
    }

    #[test]
    fn secrets_are_not_sent_for_a_customer_s_own_location() {
        let (body, _) = take(FILE, true).unwrap();
        assert!(body["upstream_url"].is_null() && body["query_api_key"].is_null());
        assert_eq!(body["shard_num"], 2);
    }

    #[test]
    fn what_cannot_be_taken_over_is_named_but_not_shown() {
        for name in [
            "ZERO_AUTH_SECRET",
            "ZERO_SHARD_NUM",
            "ZERO_PUSH_FORWARD_COOKIES",
            "SYNCLINE_HISTORY_BYTES",
        ] {
            let message = take(&format!("{name}=hunter2"), false).unwrap_err().message;
            assert!(message.contains(name) && !message.contains("hunter2"), "{message}");
        }
    }
}
