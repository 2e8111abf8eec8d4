use std::time::{Duration, Instant};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use syncline_api::locations::{self, NewLocation};
use syncline_api::{Api, Config, Keyring, Mailer, Parsers, Upstream, accounts};
use syncline_local_postgres::Postgres;
use syncline_model::Secret;
use syncline_model::location::LocationKind;
use tokio::net::TcpListener;

use crate::peers::Mailpit;

pub const UPSTREAM: &str = "postgres://app:marker-password@db.test/app";
pub const PASSWORD: &str = "marker-passphrase";
pub const ORG: &str = "/v1/orgs/acme";
pub const CLUSTERS: &str = "/v1/orgs/acme/clusters";
pub const APP: &str = "/v1/orgs/acme/clusters/app";

/// The binary's tests use the engine's own.
const PARSERS: Parsers = Parsers {
    upstream: |text| {
        let url = url::Url::parse(text).map_err(|_| "it is no URL")?;
        let host = url.host_str().unwrap_or_default().to_owned();
        Ok(Upstream { target: Secret::new(format!("{host}{}", url.path())), hosts: vec![host] })
    },
    url_pattern: |text| if text.contains("://") { Ok(()) } else { Err("is no pattern".into()) },
};

/// One running copy of the API.
#[derive(Clone)]
pub struct Server {
    pub api: Api,
    pub url: String,
    pub http: reqwest::Client,
}

/// A control plane with the location `here` and the organisation `acme`.
pub struct World {
    pub server: Server,
    pub postgres: Postgres,
    pub key: Secret,
    /// The token of acme's owner.
    pub owner: String,
    pub agent: Agent,
}

pub struct Agent(Ed25519KeyPair);

impl Server {
    /// It does no background work, so it calls nobody.
    pub async fn start(
        postgres: &Postgres,
        keys: &Secret,
        adjust: impl FnOnce(&mut Config),
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut config = config(postgres, keys, &url);
        adjust(&mut config);
        let api = Api::start(config).await.unwrap();
        tokio::spawn(axum::serve(listener, api.router()).into_future());
        Self { api, url, http: http() }
    }

    /// A string body is sent as it is. Every error must be a problem document.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        token: &str,
        body: Value,
        headers: &[(&str, &str)],
    ) -> (u16, Value, HeaderMap) {
        let body = body.as_str().map_or_else(|| body.to_string(), String::from);
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let reply = request.bearer_auth(token).body(body).send().await.unwrap();
        let (status, headers) = (reply.status().as_u16(), reply.headers().clone());
        let text = reply.text().await.unwrap();
        let mut body = serde_json::from_str(&text).unwrap_or(Value::String(text));
        if status >= 400 {
            assert_eq!(headers["content-type"], "application/problem+json", "{path}");
            let id = body.as_object_mut().unwrap().remove("request_id").unwrap();
            assert_eq!(headers["x-request-id"], id.as_str().unwrap());
        }
        (status, body, headers)
    }

    pub async fn call(&self, method: &str, path: &str, token: &str, body: Value) -> (u16, Value) {
        let (status, body, _) = self.send(method, path, token, body, &[]).await;
        (status, body)
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.call("POST", path, "", body).await
    }

    pub async fn staff(&self) -> String {
        accounts::add_staff(&self.api, "staff@service.test").await.unwrap().token.expose().into()
    }

    pub async fn get(&self, path: &str, token: &str) -> (u16, Value) {
        self.call("GET", path, token, json!("")).await
    }

    pub async fn sign_up(&self, org: &str) -> String {
        let body = json!({"email": format!("me@{org}.test"), "password": PASSWORD, "org": org});
        let (status, session) = self.call("POST", "/v1/signup", "", body).await;
        assert_eq!(status, 201, "{session}");
        session["token"].as_str().unwrap().into()
    }

    pub async fn enrolment_token(&self, location: &str) -> Secret {
        let new: NewLocation = serde_json::from_value(new_location(location)).unwrap();
        locations::register(&self.api, LocationKind::Region, new).await.unwrap().enrolment_token
    }

    pub async fn enrol(&self, token: &Secret, agent: &Agent) -> u16 {
        let body = json!({"token": token, "public_key": agent.public_key()});
        self.call("POST", "/v1/agent/enrol", "", body).await.0
    }

    pub async fn add_location(&self, name: &str) -> Agent {
        let agent = Agent::new();
        assert_eq!(self.enrol(&self.enrolment_token(name).await, &agent).await, 204);
        agent
    }

    pub async fn desired(&self, agent: &Agent, after: &Value, wait: u32) -> Value {
        let path = format!("/v1/agent/desired?after={after}&wait_seconds={wait}");
        let (status, state) = self.get(&path, &agent.token()).await;
        assert_eq!(status, 200, "{state}");
        state
    }

    /// Reports the key with which the agent's location is linked to others.
    pub async fn report_key(&self, agent: &Agent, key: &str) {
        let body = json!({"location": {"public_key": key}});
        assert_eq!(self.call("POST", "/v1/agent/report", &agent.token(), body).await.0, 204);
    }

    /// A region, and its agent, that can be a read location of the clusters in `home`'s.
    pub async fn link(&self, home: &Agent, name: &str) -> Agent {
        let agent = self.add_location(name).await;
        for agent in [home, &agent] {
            self.report_key(agent, &agent.public_key()).await;
        }
        agent
    }

    pub async fn report(&self, agent: &Agent, id: &Value, observed: Value) {
        let body = json!({"clusters": [{"id": id, "observed": observed}]});
        assert_eq!(self.call("POST", "/v1/agent/report", &agent.token(), body).await.0, 204);
    }
}

impl World {
    pub async fn new() -> Self {
        Self::with(|_| {}).await
    }

    /// With background work, which sends mail to a real SMTP server and webhooks to loopback.
    pub async fn with_mail() -> (Self, Mailpit) {
        let mailpit = Mailpit::start().await;
        let world =
            Self::with(|config| (config.mailer, config.webhook_guard) = (mailpit.mailer(), None))
                .await;
        world.server.api.start_background_work().unwrap();
        (world, mailpit)
    }

    pub async fn with(adjust: impl FnOnce(&mut Config)) -> Self {
        let (postgres, key) = (Postgres::temporary(&[]).unwrap(), Keyring::generate_key());
        let server = Server::start(&postgres, &key, adjust).await;
        let (owner, agent) = (server.sign_up("acme").await, server.add_location("here").await);
        Self { server, postgres, key, owner, agent }
    }

    pub async fn copy(&self, adjust: impl FnOnce(&mut Config)) -> Server {
        Server::start(&self.postgres, &self.key, adjust).await
    }

    /// The token of a new member of acme, whose address is `<name>@acme.test`.
    pub async fn member(&self, name: &str, role: &str) -> String {
        let account = json!({"email": format!("{name}@acme.test"), "password": PASSWORD});
        let (_, session) = self.server.post("/v1/signup", account).await;
        self.sql(&format!(
            "INSERT INTO members SELECT orgs.id, users.id, '{role}' FROM orgs, users
             WHERE name = 'acme' AND email = '{name}@acme.test'"
        ));
        text(&session["token"])
    }

    pub async fn report(&self, cluster: &Value, phase: &str) {
        let status = json!({"phase": phase, "observed_generation": cluster["generation"]});
        self.server.report(&self.agent, &cluster["id"], json!({"status": status})).await;
    }

    /// What the agent of `here` is told about the first cluster.
    pub async fn desired(&self) -> Value {
        self.server.desired(&self.agent, &json!(0), 0).await["clusters"][0].clone()
    }

    pub async fn as_owner(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        self.server.call(method, path, &self.owner, body).await
    }

    pub async fn read(&self, path: &str) -> (u16, Value) {
        self.server.get(path, &self.owner).await
    }

    pub async fn create(&self, name: &str) -> Value {
        let (status, cluster) = self.as_owner("POST", CLUSTERS, new_cluster(name)).await;
        assert_eq!(status, 201, "{cluster}");
        cluster
    }

    /// A location of acme's own, and its agent.
    pub async fn add_vpc(&self, name: &str) -> Agent {
        let (agent, locations) = (Agent::new(), format!("{ORG}/locations"));
        let token =
            &self.as_owner("POST", &locations, new_location(name)).await.1["enrolment_token"];
        assert_eq!(self.server.enrol(&Secret::new(text(token)), &agent).await, 204);
        agent
    }

    pub fn run(&self, program: &str, args: &[&str]) -> String {
        let output = self.postgres.command(program).args(args).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub fn sql(&self, sql: &str) -> String {
        self.run("psql", &["-XAtc", sql])
    }
}

impl Agent {
    pub fn new() -> Self {
        Self(Ed25519KeyPair::generate().unwrap())
    }

    pub fn public_key(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.0.public_key())
    }

    pub fn token(&self) -> String {
        self.sign(&self.public_key(), "syncline-agent", 60)
    }

    pub fn sign(&self, kid: &str, audience: &str, seconds: i64) -> String {
        let mut header = Header::new(Algorithm::EdDSA);
        header.kid = Some(kid.into());
        let exp = jsonwebtoken::get_current_timestamp() as i64 + seconds;
        let key = EncodingKey::from_ed_der(self.0.to_pkcs8().unwrap().as_ref());
        jsonwebtoken::encode(&header, &json!({"aud": audience, "exp": exp}), &key).unwrap()
    }
}

pub fn config(postgres: &Postgres, keys: &Secret, url: &str) -> Config {
    let (database, keyring) =
        (Secret::new(postgres.url("postgres")), Keyring::parse(keys).unwrap());
    Config { open_signup: true, ..Config::new(database, url, keyring, PARSERS, Mailer::Stdout) }
}

pub fn http() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(found) = attempt().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).into()
}

/// One field of each of a list's items.
pub fn column(list: &Value, field: &str) -> Vec<String> {
    let items = list["items"].as_array().unwrap_or_else(|| panic!("{list}"));
    items.iter().map(|item| text(&item[field])).collect()
}

pub fn new_location(name: &str) -> Value {
    json!({"name": name, "jurisdiction": "eu", "url_template": "https://{id}.sync.test"})
}

pub fn new_cluster(name: &str) -> Value {
    json!({
        "name": name,
        "location": "here",
        "upstream_url": UPSTREAM,
        "query_url": "https://app.test/query",
        "mutate_url": "https://app.test/mutate",
    })
}

pub fn new_release(version: &str, channel: &str) -> Value {
    json!({"version": version, "digest": "0".repeat(64), "channel": channel})
}

/// The fields that a problem finds fault with.
pub fn fields(problem: &Value) -> Vec<&str> {
    let errors = problem["errors"].as_array().unwrap_or_else(|| panic!("{problem}"));
    errors.iter().map(|error| error["field"].as_str().unwrap()).collect()
}
