use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use syncline_api::{Api, Config, Keyring, locations};
use syncline_local_postgres::Postgres;
use syncline_model::Secret;
use tokio::net::TcpListener;

pub const UPSTREAM: &str = "postgres://app:marker-password@db.test/app";
pub const PASSWORD: &str = "marker-passphrase";
pub const CLUSTERS: &str = "/v1/orgs/acme/clusters";
pub const APP: &str = "/v1/orgs/acme/clusters/app";

/// One running copy of the API.
#[derive(Clone)]
pub struct Server {
    pub api: Api,
    pub url: String,
    http: reqwest::Client,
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
    pub async fn start(postgres: &Postgres, key: &Secret) -> Self {
        let config = Config {
            database_url: Secret::new(postgres.url("postgres")),
            keyring: Keyring::parse(key).unwrap(),
            check_upstream: |url| if url.is_empty() { Err("it is empty".into()) } else { Ok(()) },
        };
        let api = Api::start(config).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, api.router()).into_future());
        Self { api, url, http: reqwest::Client::builder().no_proxy().build().unwrap() }
    }

    /// A string body is sent as it is. Every error must be a problem document.
    pub async fn call(&self, method: &str, path: &str, token: &str, body: Value) -> (u16, Value) {
        let body = body.as_str().map_or_else(|| body.to_string(), String::from);
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let reply = request.bearer_auth(token).body(body).send().await.unwrap();
        let status = reply.status().as_u16();
        if status >= 400 {
            assert_eq!(reply.headers()["content-type"], "application/problem+json", "{path}");
        }
        (status, reply.json().await.unwrap_or_default())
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
        locations::register(&self.api, location, "https://{id}.sync.test").await.unwrap()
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

    pub async fn report(&self, agent: &Agent, id: &Value, observed: Value) {
        let body = json!({"clusters": [{"id": id, "observed": observed}]});
        assert_eq!(self.call("POST", "/v1/agent/report", &agent.token(), body).await.0, 204);
    }
}

impl World {
    pub async fn new() -> Self {
        let (postgres, key) = (Postgres::temporary(&[]).unwrap(), Keyring::generate_key());
        let server = Server::start(&postgres, &key).await;
        let (owner, agent) = (server.sign_up("acme").await, server.add_location("here").await);
        Self { server, postgres, key, owner, agent }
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

pub fn new_cluster(name: &str) -> Value {
    json!({
        "name": name,
        "location": "here",
        "upstream_url": UPSTREAM,
        "query_url": "https://app.test/query",
        "mutate_url": "https://app.test/mutate",
    })
}

/// The fields that a problem finds fault with.
pub fn fields(problem: &Value) -> Vec<&str> {
    let errors = problem["errors"].as_array().unwrap_or_else(|| panic!("{problem}"));
    errors.iter().map(|error| error["field"].as_str().unwrap()).collect()
}
