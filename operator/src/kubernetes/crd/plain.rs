//! The part of a `SyncCluster`'s spec that is derived from the model's table of settings. The
//! resource writes names in camel case, and nests each endpoint's settings under its name.

use std::borrow::Cow;

use heck::ToLowerCamelCase;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use syncline_model::certificates;
use syncline_model::cluster::ClusterSpec;
use syncline_model::cluster::settings::{Kind, PLAIN, Section, Setting};

/// The values of the [`PLAIN`] settings. The spec's other fields are not used.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct PlainSettings(ClusterSpec);

impl PlainSettings {
    pub(super) fn of(spec: &ClusterSpec) -> Self {
        Self(spec.clone())
    }

    pub(super) fn into_spec(self) -> ClusterSpec {
        self.0
    }
}

impl PartialEq for PlainSettings {
    fn eq(&self, other: &Self) -> bool {
        json!(self) == json!(other)
    }
}

/// The endpoint that a setting is nested under, if any, and its name there.
fn place(setting: &Setting) -> (Option<&'static str>, String) {
    match (setting.section, setting.field.split_once('_')) {
        (Section::Query | Section::Mutate, Some((endpoint, name))) => {
            (Some(endpoint), name.to_lower_camel_case())
        }
        _ => (None, setting.field.to_lower_camel_case()),
    }
}

impl From<PlainSettings> for Value {
    fn from(settings: PlainSettings) -> Self {
        let (spec, mut resource) = (json!(settings.0), json!({}));
        for setting in PLAIN.iter().filter(|setting| !setting.omits(setting.get(&spec))) {
            let value = setting.get(&spec).clone();
            match place(setting) {
                (Some(endpoint), name) => resource[endpoint][name] = value,
                (None, name) => resource[name] = value,
            }
        }
        resource
    }
}

impl TryFrom<Value> for PlainSettings {
    type Error = serde_json::Error;

    fn try_from(resource: Value) -> Result<Self, Self::Error> {
        let mut spec = json!({});
        for setting in PLAIN {
            let (endpoint, name) = place(setting);
            let value = &endpoint.map_or(&resource, |endpoint| &resource[endpoint])[name];
            if !value.is_null() {
                setting.set(&mut spec, value.clone());
            }
        }
        serde_json::from_value(spec).map(Self)
    }
}

impl JsonSchema for PlainSettings {
    fn schema_name() -> Cow<'static, str> {
        "PlainSettings".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let (mut properties, mut required) = (json!({}), Vec::new());
        for setting in PLAIN {
            let (endpoint, name) = place(setting);
            let schema = schema(setting, &name);
            let Some(endpoint) = endpoint else {
                properties[name] = schema;
                continue;
            };
            let parent = &mut properties[endpoint];
            if setting.kind == Kind::Url {
                (parent["type"], parent["required"]) = (json!("object"), json!([name]));
                parent["description"] = setting.help.into();
                required.push(endpoint);
            }
            parent["properties"][name] = schema;
        }
        json_schema!({"type": "object", "properties": properties, "required": required})
    }
}

fn schema(setting: &Setting, name: &str) -> Value {
    let list = |items: Value| json!({"type": "array", "items": items});
    let matching = |pattern| json!({"type": "string", "pattern": pattern});
    let mut schema = match setting.kind {
        Kind::Url => return matching(r"^https?://[^,\s]+$"),
        Kind::Flag => json!({"type": "boolean"}),
        Kind::Number(min, max) | Kind::Bytes(min, max) => {
            let max = setting.self_hosted_max.unwrap_or(max);
            let format = if i32::try_from(max).is_ok() { "int32" } else { "int64" };
            json!({"type": "integer", "format": format, "minimum": min, "maximum": max})
        }
        Kind::Choice(choices) => json!({"type": "string", "enum": choices}),
        Kind::AppId => matching(r"^[a-z0-9_]{1,50}$"),
        Kind::Origins => list(matching(r"^[a-z][a-z0-9+.-]*://[^/,\s]+/?$")),
        Kind::Certificates => json!({
            "type": "string",
            "pattern": "^$|-----BEGIN CERTIFICATE-----",
            "maxLength": certificates::MAX_BYTES,
        }),
        kind if kind.is_list() => list(json!({"type": "string"})),
        _ => json!({"type": "string"}),
    };
    (schema["description"], schema["default"]) = (setting.help.into(), (setting.default)());
    if setting.immutable {
        let message = format!("{name} cannot change");
        schema["x-kubernetes-validations"] =
            json!([{"rule": "self == oldSelf", "message": message}]);
    }
    schema
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::crd::{Spec, SyncCluster};

    #[test]
    fn settings_pass_between_the_resource_and_the_model() {
        let mut written = json!(SyncCluster::example().spec);
        written["walLimitBytes"] = json!(20u64 << 30);
        written["websocketCompression"] = json!(false);
        written["mutate"]["allowedClientHeaders"] = json!(["x-a"]);
        written["workers"]["max"] = json!(1);
        let model = serde_json::from_value::<Spec>(written.clone()).unwrap().to_model();
        assert_eq!((model.wal_limit_bytes, model.websocket_compression), (20 << 30, false));
        assert_eq!(model.mutate_allowed_client_headers, ["x-a"]);
        assert_eq!(json!(Spec::from_model(model, Some("database".into()))), written);

        written["historyBytes"] = json!("1Gi");
        assert!(serde_json::from_value::<Spec>(written).is_err());
    }

    /// Kubernetes refuses a field that its CRD lacks, and Helm does not upgrade CRDs.
    #[test]
    fn a_later_setting_is_not_written_until_it_is_used() {
        let written = json!(PlainSettings::of(&ClusterSpec::default()));
        let names: Vec<_> = written.as_object().unwrap().keys().map(String::as_str).collect();
        let first_release =
            "appId historyHours mutate origins pauseAfterIdle publications query shardNum";
        assert_eq!(names.join(" "), first_release);
    }
}
