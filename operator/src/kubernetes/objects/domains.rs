//! The objects that lead a cluster's own domains to the gateway.
//!
//! Each domain has its own, because cert-manager would overwrite a supplied Secret that shared an
//! object with one that it issues. They all have the name of the Secret that it issues.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::kind::GATEWAY_API;
use super::revision::hash;
use super::{Kind, Object, Plan, name};
use crate::kubernetes::crd::Domain;
use crate::kubernetes::settings::{GatewayApi, Ingress};

const ISSUER: &str = "cert-manager.io/cluster-issuer";

fn object_name(cluster: &str, domain: &Domain) -> String {
    name(cluster, &hash(&json!(domain.name)))
}

/// The Secret that has a domain's certificate, whether it is supplied or issued.
pub fn certificate_secret(cluster: &str, domain: &Domain) -> String {
    domain.tls_secret.clone().unwrap_or_else(|| object_name(cluster, domain))
}

pub fn objects(plan: &Plan<'_>, domain: &Domain) -> Vec<Object> {
    let (id, settings) = (plan.cluster.name_any(), plan.settings);
    let name = object_name(&id, domain);
    let (gateway_api, tls) = (settings.gateway_api.as_ref(), settings.gateway_tls.as_ref());
    let mut bodies = Vec::new();
    let mut certificate = Certificate { secret: domain.tls_secret.as_deref(), issuer: None };
    if gateway_api.is_none_or(|api| api.beside_ingress) && tls.is_none_or(|tls| tls.beside_ingress)
    {
        certificate = certificate.or_issued(&name, settings.ingress.cluster_issuer.as_deref());
        bodies.push((Kind::Ingress, ingress(&settings.ingress, &domain.name, certificate)));
    }
    if let Some(api) = gateway_api {
        let issuer = api.cluster_issuer.as_deref().filter(|_| api.listener_sets);
        certificate = certificate.or_issued(&name, issuer);
        let mut parent = api.parent_ref.clone();
        if api.listener_sets && certificate.secret.is_some() {
            bodies.push((Kind::ListenerSet, listener_set(api, &domain.name, certificate)));
            parent = json!({"group": GATEWAY_API, "kind": "ListenerSet", "name": name});
        }
        let route = json!({
            "metadata": {"annotations": api.annotations},
            "spec": {"parentRefs": [parent], "hostnames": [domain.name], "rules": api.rules},
        });
        bodies.push((Kind::HttpRoute, route));
    }
    if let Some(tls) = tls {
        if let Some(issuer) = certificate.or_issued(&name, tls.cluster_issuer.as_deref()).issuer {
            let issuer = json!({"kind": "ClusterIssuer", "name": issuer});
            let spec = json!({"secretName": name, "dnsNames": [domain.name], "issuerRef": issuer});
            bodies.push((Kind::Certificate, json!({"spec": spec})));
        }
        let account = json!({"kind": "ServiceAccount", "name": tls.service_account, "namespace": settings.namespace});
        bodies.extend(read_access(&name, account, &certificate_secret(&id, domain)));
    }
    let object = |(kind, body)| Object::new(kind, &id, &settings.namespace, name.clone(), body);
    bodies.into_iter().map(object).collect()
}

#[derive(Clone, Copy)]
struct Certificate<'a> {
    secret: Option<&'a str>,
    /// The issuer that this object asks to fill the Secret.
    issuer: Option<&'a str>,
}

impl<'a> Certificate<'a> {
    /// Asks the issuer, unless the Secret is supplied or another object has asked for it.
    fn or_issued(self, name: &'a str, issuer: Option<&'a str>) -> Self {
        let issuer = issuer.filter(|_| self.secret.is_none());
        Self { secret: self.secret.or(issuer.and(Some(name))), issuer }
    }
}

/// Lets an account read one Secret.
fn read_access(name: &str, account: Value, secret: &str) -> [(Kind, Value); 2] {
    let rule = json!({
        "apiGroups": [""],
        "resources": ["secrets"],
        "resourceNames": [secret],
        "verbs": ["list", "watch"],
    });
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name});
    let binding = json!({"roleRef": role, "subjects": [account]});
    [(Kind::Role, json!({"rules": [rule]})), (Kind::RoleBinding, binding)]
}

fn ingress(ingress: &Ingress, host: &str, certificate: Certificate<'_>) -> Value {
    let mut annotations = json!(ingress.annotations);
    annotations[ISSUER] = json!(certificate.issuer);
    let backend = json!({"service": {"name": ingress.gateway_service, "port": {"name": "http"}}});
    json!({
        "metadata": {"annotations": annotations},
        "spec": {
            "ingressClassName": ingress.class_name,
            "tls": [{"hosts": [host], "secretName": certificate.secret}],
            "rules": [{
                "host": host,
                "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]},
            }],
        },
    })
}

fn listener_set(api: &GatewayApi, host: &str, certificate: Certificate<'_>) -> Value {
    let mut annotations = json!(api.annotations);
    annotations[ISSUER] = json!(certificate.issuer);
    json!({
        "metadata": {"annotations": annotations},
        "spec": {
            "parentRef": {"name": api.parent_ref["name"], "namespace": api.parent_ref["namespace"]},
            "listeners": [{
                "name": "https",
                "hostname": host,
                "port": api.port,
                "protocol": "HTTPS",
                "tls": {"mode": "Terminate", "certificateRefs": [{"name": certificate.secret}]},
            }],
        },
    })
}
