use syncline_model::cluster::{ClusterSecrets, Size};

use super::*;
use crate::kubernetes::crd::Domain;

fn inputs(password: &str) -> Inputs {
    let upstream_url = Some(Secret::new(format!("postgres://app:{password}@db.test/app")));
    Inputs {
        secrets: ClusterSecrets { upstream_url, ..Default::default() },
        database: database_mark("db.test/app"),
        cluster_key: Secret::new("key"),
        admin_password: Secret::new("admin"),
        home_key: None,
        kept: Vec::new(),
    }
}

fn template(
    cluster: &SyncCluster,
    inputs: &Inputs,
    role: Role,
    live: Option<Revision>,
) -> Template {
    let id = cluster.id().unwrap();
    Template::new(&Settings::example(true), (&id, cluster), inputs, role, live)
}

fn objects(cluster: &SyncCluster, region: bool) -> Vec<Object> {
    objects_with(cluster, region, None)
}

fn objects_with(cluster: &SyncCluster, region: bool, fallback: Option<&Release>) -> Vec<Object> {
    objects_in(&Settings::example(region), cluster, fallback)
}

fn objects_in(
    settings: &Settings,
    cluster: &SyncCluster,
    fallback: Option<&Release>,
) -> Vec<Object> {
    let inputs = &inputs("hunter2");
    build(&Plan {
        settings,
        cluster,
        pinned: &Pinned {
            version: "1.2.0".into(),
            digest: Some("sha256:ab".into()),
            storage_class: None,
            first_storage_gib: 10,
        },
        fallback,
        inputs,
        coordinator: &template(cluster, inputs, Role::Coordinator, None),
        worker: &template(cluster, inputs, Role::Worker, None),
        coordinators: 0..1,
        workers: 2,
        grown_gib: 20,
        admin_jwks: "{}",
        referenced: &referenced(settings),
    })
}

/// What the operator's namespace holds of the objects that [`customised`] refers to.
fn referenced(settings: &Settings) -> Vec<(Kind, Arc<DynamicObject>)> {
    let object = |Reference { kind, name, .. }| {
        let data = json!({"token": "dA==", "ca.pem": "PEM", "unread": "dQ=="});
        let secret_type = (kind == Kind::Secret).then_some("kubernetes.io/dockerconfigjson");
        let object = json!({"metadata": {"name": name}, "type": secret_type, "data": data});
        (kind, Arc::new(serde_json::from_value(object).unwrap()))
    };
    references(settings).into_iter().map(object).collect()
}

fn of_kind(objects: &[Object], kind: Kind) -> Vec<&Value> {
    objects.iter().filter(|object| object.kind == kind).map(|object| &object.body).collect()
}

#[test]
fn only_a_region_confines_a_cluster_and_gives_the_control_plane_admin_access() {
    let (region, vpc) =
        (objects(&SyncCluster::example(), true), objects(&SyncCluster::example(), false));
    for kind in [Kind::Namespace, Kind::ResourceQuota, Kind::ConfigMap] {
        assert_eq!((of_kind(&region, kind).len(), of_kind(&vpc, kind).len()), (1, 0), "{kind:?}");
    }
    assert!(region.iter().all(|object| object.namespace == "sync-shop"));
    assert!(vpc.iter().all(|object| object.namespace == "syncline"));
    let egress = |objects| of_kind(objects, Kind::NetworkPolicy)[0]["spec"]["egress"].clone();
    let outside = &egress(&region)[1]["to"];
    assert!(outside[0]["ipBlock"]["except"].to_string().contains("169.254.0.0/16"));
    assert_eq!(outside[1]["ipBlock"]["cidr"], "10.1.0.0/16");
    assert_eq!(egress(&vpc), Value::Null);
}

fn denying(ranges: &str) -> Settings {
    let mut settings = Settings::example(true);
    settings.region.as_mut().unwrap().denied_ranges = ranges.parse().unwrap();
    settings
}

#[test]
fn denied_ranges_are_cut_out_of_the_network_policy() {
    let egress = |settings: &Settings| {
        let objects = objects_in(settings, &SyncCluster::example(), None);
        of_kind(&objects, Kind::NetworkPolicy)[0]["spec"]["egress"].clone()
    };
    let blocks = egress(&denying("2600:1::7/56, fd00::/8, 11.1.0.0/16"))[1]["to"].clone();
    assert_eq!(blocks[0]["ipBlock"]["except"].as_array().unwrap().last().unwrap(), "11.1.0.0/16");
    assert_eq!(blocks[1]["ipBlock"], json!({"cidr": "2000::/3", "except": ["2600:1::/56"]}));
    assert_eq!(egress(&denying("fd00::/8"))[1]["to"][1]["ipBlock"], json!({"cidr": "2000::/3"}));
    for ranges in ["", "11.1.0.0/16", "::/0", "2000::/3"] {
        assert!(!egress(&denying(ranges)).to_string().contains("2000::"), "{ranges}");
    }
    let mut shut = denying("0.0.0.0/0 ::/0");
    shut.region.as_mut().unwrap().allowed_ranges.clear();
    assert_eq!(egress(&shut).as_array().unwrap().len(), 2);
}

#[test]
fn denied_ranges_reach_the_nodes_guard_by_replacing_them() {
    let (cluster, inputs) = (SyncCluster::example(), inputs("old"));
    for role in Role::BOTH {
        let before = template(&cluster, &inputs, role, None);
        assert!(!before.env.contains_key("SYNCLINE_DENIED_RANGES"));
        let (id, live) = (cluster.id().unwrap(), Some(before.revision.clone()));
        let after = Template::new(&denying("2600:1::/56"), (&id, &cluster), &inputs, role, live);
        assert_eq!(after.env["SYNCLINE_DENIED_RANGES"].expose(), "2600:1::/56");
        assert_ne!(after.revision.name, before.revision.name);
    }
}

#[test]
fn probes_name_their_cluster() {
    for set in of_kind(&objects(&SyncCluster::example(), false), Kind::StatefulSet) {
        for probe in ["readinessProbe", "livenessProbe"] {
            let request = &set["spec"]["template"]["spec"]["containers"][0][probe]["httpGet"];
            assert_eq!(
                request["httpHeaders"],
                json!([{"name": "syncline-cluster", "value": "shop"}])
            );
        }
    }
}

#[test]
fn only_the_coordinators_secret_holds_the_connection_string() {
    let url = inputs("hunter2").secrets.upstream_url.unwrap();
    let forms = ["hunter2".to_owned(), BASE64_STANDARD.encode(url.expose())];
    let holders: Vec<_> = objects(&SyncCluster::example(), true)
        .into_iter()
        .filter(|object| forms.iter().any(|form| object.body.to_string().contains(form)))
        .map(|object| (object.kind, object.name))
        .collect();
    assert_eq!(holders, [(Kind::Secret, "sync-shop-coordinator".to_owned())]);
}

fn set(cluster: &mut SyncCluster, field: &str, value: Value) {
    let mut spec = json!(cluster.spec);
    spec[field] = value;
    cluster.spec = serde_json::from_value(spec).unwrap();
}

#[test]
fn a_change_gives_a_new_revision_only_to_the_roles_that_it_concerns() {
    let before = SyncCluster::example();
    let rolled = |change: fn(&mut SyncCluster), password| {
        let mut after = before.clone();
        change(&mut after);
        after.metadata.generation = Some(2);
        Role::BOTH.map(|role| {
            let live = template(&before, &inputs("old"), role, None).revision;
            template(&after, &inputs(password), role, Some(live.clone())).revision.name != live.name
        })
    };
    assert_eq!(rolled(|_| {}, "new"), [true, false]);
    assert_eq!(rolled(|c| set(c, "query", json!({"url": "http://b.test"})), "old"), [false, true]);
    assert_eq!(rolled(|c| set(c, "walLimitBytes", json!(1 << 30)), "old"), [true, false]);
    // Kubernetes fills in a new field's default once the CRD has been upgraded.
    assert_eq!(rolled(|c| set(c, "historyBytes", json!(1 << 30)), "old"), [false; 2]);
    assert_eq!(rolled(|c| c.spec.size = Size::Large, "old"), [true, true]);
    assert_eq!(
        rolled(|c| (c.spec.workers.min, c.spec.storage_gib) = (3, Some(99)), "old"),
        [false; 2]
    );
}

#[test]
fn a_revision_that_another_operator_named_stays_while_its_inputs_do() {
    let (cluster, inputs) = (SyncCluster::example(), inputs("old"));
    let ours = template(&cluster, &inputs, Role::Worker, None).revision;
    let theirs = Revision { name: "theirs".into(), ..ours };
    assert_eq!(template(&cluster, &inputs, Role::Worker, Some(theirs.clone())).revision, theirs);
}

#[test]
fn claims_grow_while_their_template_stays() {
    let mut cluster = SyncCluster::example();
    cluster.spec.storage_gib = Some(25);
    let objects = objects(&cluster, false);
    let size = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"].clone();
    let claims = of_kind(&objects, Kind::PersistentVolumeClaim);
    assert_eq!(claims.into_iter().map(size).collect::<Vec<_>>(), ["25Gi"; 3]);
    for set in of_kind(&objects, Kind::StatefulSet) {
        assert_eq!(size(&set["spec"]["volumeClaimTemplates"][0]), "10Gi");
    }
}

#[test]
fn pods_run_the_digest_from_the_locations_repository_on_volumes_that_have_grown() {
    let objects = objects(&SyncCluster::example(), false);
    for set in of_kind(&objects, Kind::StatefulSet) {
        assert_eq!(set["spec"]["template"]["spec"]["containers"][0]["image"], "syncline@sha256:ab");
    }
    for claim in of_kind(&objects, Kind::PersistentVolumeClaim) {
        assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "20Gi");
    }
}

#[test]
fn cert_manager_is_asked_only_where_no_certificate_is_supplied() {
    let mut cluster = SyncCluster::example();
    cluster.spec.domains = vec![
        Domain { name: "a.app.test".into(), tls_secret: None },
        Domain { name: "b.app.test".into(), tls_secret: Some("mine".into()) },
    ];
    let objects = objects(&cluster, true);
    let [issued, supplied] = of_kind(&objects, Kind::Ingress)[..] else { panic!("two are due") };
    assert_eq!(
        issued["metadata"]["annotations"],
        json!({"cert-manager.io/cluster-issuer": "acme"})
    );
    assert_eq!(issued["spec"]["tls"][0]["secretName"], issued["metadata"]["name"]);
    assert_eq!(supplied["metadata"]["annotations"], json!({}));
    assert_eq!(supplied["spec"]["tls"], json!([{"hosts": ["b.app.test"], "secretName": "mine"}]));
}

#[test]
fn only_workers_start_on_a_fallback() {
    let fallback = Release { version: "1.1.0".into(), digest: None };
    let objects = objects_with(&SyncCluster::example(), false, Some(&fallback));
    let runs = |set: &Value| {
        let pod = &set["spec"]["template"];
        let notes = &pod["metadata"]["annotations"];
        json!([pod["spec"]["containers"][0]["image"], notes[VERSION], notes[DIGEST]])
    };
    assert_eq!(
        of_kind(&objects, Kind::StatefulSet).into_iter().map(runs).collect::<Vec<_>>(),
        [
            json!(["syncline@sha256:ab", "1.2.0", "sha256:ab"]),
            json!(["syncline:1.1.0", "1.1.0", null])
        ]
    );
}

fn customised(region: bool) -> Settings {
    let mut settings = Settings::example(region);
    let pods = json!({
        "podLabels": {"team": "data", ROLE: "other"},
        "podAnnotations": {"note": "$(x)", REVISION: "other"},
        "extraEnv": [
            {"name": "ZERO_LOG_FORMAT", "value": "text"},
            {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "otlp", "key": "token"}}},
        ],
        "resources": {"small": {"requests": {"cpu": "250m"}}, "large": {"requests": {"cpu": 3}}},
        "caBundle": {"name": "roots", "key": "ca.pem"},
        "serviceAccountAnnotations": {"role": "reader"},
        "metricsPort": true,
    });
    settings.pods = serde_json::from_value(pods).unwrap();
    settings.image.pull_secrets = vec!["registry".into()];
    settings.affinity = Some(json!({"nodeAffinity": {}}));
    settings.priority_class_name = Some("high".into());
    settings.extra_egress = vec![json!({"ports": [{"port": 4318}]})];
    settings
}

#[test]
fn the_chart_adds_to_every_pod_but_cannot_relabel_it() {
    let objects = objects_in(&customised(true), &SyncCluster::example(), None);
    for set in of_kind(&objects, Kind::StatefulSet) {
        let (metadata, pod) =
            (&set["spec"]["template"]["metadata"], &set["spec"]["template"]["spec"]);
        assert_eq!(metadata["labels"]["team"], "data");
        assert_eq!(metadata["labels"][ROLE], set["spec"]["selector"]["matchLabels"][ROLE]);
        assert_eq!(metadata["annotations"]["note"], "$(x)");
        assert_eq!(metadata["annotations"][REVISION], set["metadata"]["annotations"][REVISION]);
        assert_eq!(
            json!([pod["affinity"], pod["priorityClassName"], pod["serviceAccountName"]]),
            json!([{"nodeAffinity": {}}, "high", "sync-shop-nodes"])
        );
        let container = &pod["containers"][0];
        let values = |name: &str| {
            let named = container["env"].as_array().unwrap().iter().filter(|it| it["name"] == name);
            named.map(|it| it["value"].clone()).collect::<Vec<_>>()
        };
        assert_eq!(values("ZERO_LOG_FORMAT"), ["text"]);
        assert_eq!(values("SSL_CERT_DIR"), ["/etc/ssl/certs:/etc/syncline-ca"]);
        assert_eq!(values("SYNCLINE_NODE_METRICS_LISTEN"), ["[::]:9464"]);
        assert_eq!(container["resources"]["requests"], json!({"cpu": "250m", "memory": "1Gi"}));
    }
    let account = of_kind(&objects, Kind::ServiceAccount)[0];
    assert_eq!(account["metadata"]["annotations"], json!({"role": "reader"}));
    let policy = &of_kind(&objects, Kind::NetworkPolicy)[0]["spec"];
    assert_eq!(policy["ingress"][0]["ports"], json!([{"port": 4848}, {"port": 9464}]));
    assert_eq!(policy["egress"][3], json!({"ports": [{"port": 4318}]}));
}

#[test]
fn a_tenants_namespace_gets_only_the_keys_that_its_pods_read() {
    let copies = |region| {
        let objects = objects_in(&customised(region), &SyncCluster::example(), None);
        let copies = objects.into_iter().filter(|object| !object.name.contains("sync-"));
        copies.map(|it| json!([it.name, it.body["type"], it.body["data"]])).collect::<Vec<_>>()
    };
    let whole = json!({"token": "dA==", "ca.pem": "PEM", "unread": "dQ=="});
    assert_eq!(
        copies(true),
        [
            json!(["otlp", null, {"token": "dA=="}]),
            json!(["roots", null, {"ca.pem": "PEM"}]),
            json!(["registry", "kubernetes.io/dockerconfigjson", whole]),
        ]
    );
    assert!(copies(false).is_empty());
}

#[test]
fn pods_are_replaced_for_what_they_run_with_and_not_for_where_they_run() {
    let (cluster, inputs) = (SyncCluster::example(), inputs("old"));
    let revision = |settings: &Settings, live: Option<&Revision>| {
        let cluster = (&cluster.id().unwrap(), &cluster);
        Template::new(settings, cluster, &inputs, Role::Worker, live.cloned()).revision
    };
    let plain = revision(&Settings::example(true), None);
    let changed = revision(&customised(true), Some(&plain));
    assert_ne!(changed.name, plain.name);

    let mut placed = Settings { pods: Default::default(), ..customised(true) };
    placed.pods.resources.insert("large".into(), Default::default());
    assert_eq!(revision(&placed, Some(&changed)), plain);
}

/// Another value would replace every pod when the operator is upgraded.
#[test]
fn a_default_chart_hashes_the_inputs_as_the_first_release_did() {
    let (cluster, inputs) = (SyncCluster::example(), inputs("old"));
    let first = json!([
        ["postgres://app:old@db.test/app", null, null, null],
        ["key", "admin"],
        "10.1.0.0/16",
        cluster.metadata.generation,
    ]);
    assert_eq!(template(&cluster, &inputs, Role::Worker, None).revision.inputs, hash(&first));
}

#[test]
fn the_charts_digest_is_only_for_the_charts_version() {
    let mut settings = Settings::example(false);
    settings.image.digest = Some("sha256:cd".into());
    let of = |version: &str, digest: Option<&str>| {
        image(&settings, &Release { version: version.into(), digest: digest.map(String::from) })
    };
    assert_eq!(of("1.2.0", None), "syncline@sha256:cd");
    assert_eq!(of("1.2.0", Some("sha256:ab")), "syncline@sha256:ab");
    assert_eq!(of("1.1.0", None), "syncline:1.1.0");
}

/// The objects of one domain, as their kind, the issuer that they ask and their parent.
fn routing(api: Value, tls_secret: Option<&str>) -> Vec<Value> {
    let mut fields = json!({
        "parentRef": {"name": "public", "namespace": "edge", "port": 443},
        "port": 443,
        "listenerSets": true,
        "clusterIssuer": "acme",
        "annotations": {},
        "rules": [],
        "besideIngress": false,
    });
    fields.as_object_mut().unwrap().extend(api.as_object().unwrap().clone());
    let gateway_api = serde_json::from_value(fields).unwrap();
    let mut cluster = SyncCluster::example();
    let tls_secret = tls_secret.map(String::from);
    cluster.spec.domains = vec![Domain { name: "a.app.test".into(), tls_secret }];
    let objects = objects_in(&Settings { gateway_api, ..Settings::example(true) }, &cluster, None);
    let summary = |Object { body, namespace, .. }: &Object| {
        assert_eq!(namespace, "syncline");
        let issuer = &body["metadata"]["annotations"]["cert-manager.io/cluster-issuer"];
        let parent = body["spec"].get("parentRef").unwrap_or(&body["spec"]["parentRefs"][0]);
        json!([body["kind"], issuer, parent.get("kind").unwrap_or(&parent["name"])])
    };
    objects.iter().filter(|it| Kind::ROUTING.contains(&it.kind)).map(summary).collect()
}

#[test]
fn a_domain_gets_a_listener_for_its_certificate_which_is_asked_for_once() {
    let listener = |issuer: Option<&str>| json!(["ListenerSet", issuer, "public"]);
    let route = |parent| json!(["HTTPRoute", null, parent]);
    assert_eq!(routing(json!({}), None), [listener(Some("acme")), route("ListenerSet")]);
    assert_eq!(routing(json!({}), Some("mine")), [listener(None), route("ListenerSet")]);
    assert_eq!(routing(json!({"clusterIssuer": null}), None), [route("public")]);
    assert_eq!(routing(json!({"listenerSets": false}), None), [route("public")]);
    assert_eq!(
        routing(json!({"besideIngress": true}), None),
        [json!(["Ingress", "acme", null]), listener(None), route("ListenerSet")]
    );
}

#[test]
fn a_gateway_that_ends_tls_may_read_each_domains_certificate_and_no_other_secret() {
    let objects = |tls_secret: Option<&str>, beside_ingress: bool| {
        let tls = json!({"serviceAccount": "gateway", "clusterIssuer": "own", "besideIngress": beside_ingress});
        let gateway_tls = serde_json::from_value(tls).unwrap();
        let mut cluster = SyncCluster::example();
        let domain = Domain { name: "a.app.test".into(), tls_secret: tls_secret.map(String::from) };
        let secret = certificate_secret(&cluster.name_any(), &domain);
        cluster.spec.domains = vec![domain];
        let settings = Settings { gateway_tls, ..Settings::example(true) };
        let mut objects = objects_in(&settings, &cluster, None);
        objects.retain(|it| Kind::ROUTING.contains(&it.kind));
        for Object { kind, body, .. } in &objects {
            match kind {
                Kind::Role => assert_eq!(body["rules"][0]["resourceNames"], json!([secret])),
                Kind::Certificate => assert_eq!(body["spec"]["secretName"], secret),
                _ => {}
            }
        }
        objects.iter().map(|it| it.kind).collect::<Vec<_>>()
    };
    assert_eq!(objects(None, false), [Kind::Certificate, Kind::Role, Kind::RoleBinding]);
    assert_eq!(objects(Some("mine"), false), [Kind::Role, Kind::RoleBinding]);
    assert_eq!(objects(None, true), [Kind::Ingress, Kind::Role, Kind::RoleBinding]);
}
