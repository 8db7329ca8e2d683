//! A Nomad cluster with ACLs, and the things that tests put into it. It starts as one agent.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    Certificates, Node, Reply,
    agent::{self, Agent, Role},
    csi, escape, eventually, install,
};

/// The same in every cluster of this process, so that one token works across federated regions.
static TOKEN: LazyLock<String> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/random/uuid")
        .unwrap()
        .trim()
        .into()
});

pub struct Options {
    pub nomad: Option<PathBuf>,
    pub region: &'static str,
    /// Static host volumes. Each holds a file `volume-id` with its name.
    pub host_volumes: Vec<&'static str>,
    /// Advertises a dead address, so that logs and exec cannot go around the proxy.
    pub hide_node: bool,
    /// Serves HTTPS and demands a client certificate.
    pub tls: Option<Arc<Certificates>>,
    pub extra_hcl: &'static str,
}

impl Default for Options {
    fn default() -> Self {
        let host_volumes = vec!["data[0]", "data[1]", "data[2]", "shared"];
        Self {
            nomad: None,
            region: "global",
            host_volumes,
            hide_node: false,
            tls: None,
            extra_hcl: "",
        }
    }
}

/// Mounts, and so CSI, need root. Without it this says that the test is skipped, or fails in CI.
pub fn has_root() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        let test = std::thread::current()
            .name()
            .unwrap_or("this test")
            .to_owned();
        assert!(
            std::env::var("CI").unwrap_or_default().is_empty(),
            "{test} needs root, and in CI a skip is a failure"
        );
        // Written directly, because the test runner hides what `eprintln!` prints.
        std::io::stderr()
            .write_all(format!("SKIPPED {test}: it needs root\n").as_bytes())
            .unwrap();
    }
    is_root
}

pub struct Cluster {
    pub url: String,
    /// The management token.
    pub token: String,
    pub node_id: String,
    pub directory: PathBuf,
    pub agent: Agent,
    version: Vec<u32>,
    client: reqwest::Client,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::with(Options::default()).await
    }

    pub async fn of_version(version: &str) -> Self {
        Self::with(Options {
            nomad: Some(crate::nomad(version)),
            ..Options::default()
        })
        .await
    }

    pub async fn with(options: Options) -> Self {
        let mut cluster = Self::around(Agent::start("main", Role::Both, &options), &options);
        // A client that registers before the server's keyring exists backs off for up to 30
        // seconds. Starting over is much quicker.
        for attempts_left in (0..6).rev() {
            if cluster.settle(attempts_left == 0).await {
                break;
            }
            cluster.agent.power_off();
            fs::remove_dir_all(cluster.directory.join("d")).unwrap();
            fs::remove_file(cluster.directory.join("agent.log")).unwrap();
            cluster.agent.revive();
        }
        cluster
    }

    pub(crate) fn around(agent: Agent, options: &Options) -> Self {
        let client = match &options.tls {
            Some(certificates) => certificates.trusting().identity(certificates.identity()),
            None => reqwest::Client::builder().no_proxy().tls_certs_only([]),
        };
        Self {
            url: agent.url.clone(),
            token: String::new(),
            node_id: String::new(),
            directory: agent.directory.clone(),
            version: install::version_of(&agent.nomad).unwrap(),
            // Idle connections would count against the same limit as the proxy's.
            client: client.pool_max_idle_per_host(1).build().unwrap(),
            agent,
        }
    }

    pub(crate) async fn bootstrap(&mut self) {
        self.token.clear();
        let bootstrap = eventually("a leader", async || {
            assert!(self.agent.is_running(), "Nomad exited:\n{}", self.log());
            self.try_api(
                "PUT",
                "/v1/acl/bootstrap",
                json!({ "BootstrapSecret": *TOKEN }),
            )
            .await
            .ok()
        });
        self.token = bootstrap.await["SecretID"].as_str().unwrap().into();
    }

    async fn settle(&mut self, is_patient: bool) -> bool {
        self.bootstrap().await;
        let node = eventually("a ready node", async || {
            let node = &self.try_api("GET", "/v1/nodes", Value::Null).await.ok()?[0];
            let gives_up = !is_patient && self.log().contains("client: error registering");
            if node["Status"] == "ready" {
                Some(node["ID"].as_str().map(String::from))
            } else {
                gives_up.then_some(None)
            }
        });
        self.node_id = node.await.unwrap_or_default();
        !self.node_id.is_empty()
    }

    /// Kills the agent and starts it again. Its state and its tasks survive.
    pub async fn restart(&mut self, downtime: Duration) {
        self.agent.kill();
        tokio::time::sleep(downtime).await;
        self.agent.revive();
        eventually("a leader", async || {
            self.try_api("GET", "/v1/jobs", Value::Null).await.ok()
        })
        .await;
    }

    /// Starts an empty region, `us`, that forwards to this one.
    pub async fn neighbour(&self) -> Self {
        let other = Self::with(Options {
            nomad: Some(self.agent.nomad.clone()),
            region: "us",
            ..Options::default()
        })
        .await;
        let port = &self.get("/v1/agent/members").await["Members"][0]["Port"];
        other
            .api(
                "PUT",
                &format!("/v1/agent/join?address=127.0.0.1:{port}"),
                Value::Null,
            )
            .await;
        eventually("two regions", async || {
            other.get("/v1/regions").await.get(1).map(drop)
        })
        .await;
        other
    }

    pub fn is_at_least(&self, major: u32, minor: u32) -> bool {
        self.version >= vec![major, minor]
    }

    pub fn log(&self) -> String {
        self.agent.log()
    }

    pub async fn try_api(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        let request = self
            .client
            .request(method.parse().unwrap(), format!("{}{path}", self.url))
            .header("x-nomad-token", &self.token);
        let request = if body.is_null() {
            request
        } else {
            request.json(&body)
        };
        let reply = Reply::read(
            request
                .timeout(crate::PATIENCE)
                .send()
                .await
                .map_err(|error| format!("{error:?}"))?,
        )
        .await;
        match reply.status {
            200 if reply.body.trim_ascii().is_empty() => Ok(Value::Null),
            200 => Ok(reply.json()),
            status => Err(format!("{method} {path}: {status} {}", reply.text())),
        }
    }

    /// Calls the agent directly, as the management token.
    pub async fn api(&self, method: &str, path: &str, body: Value) -> Value {
        self.try_api(method, path, body)
            .await
            .unwrap_or_else(|error| panic!("{error}"))
    }

    pub async fn get(&self, path: &str) -> Value {
        self.api("GET", path, Value::Null).await
    }

    /// The `nomad` CLI, pointed at `url`.
    pub fn cli(&self, url: &str) -> tokio::process::Command {
        let mut command =
            tokio::process::Command::from(agent::command(&self.agent.nomad, &self.directory));
        command
            .env("NOMAD_ADDR", url)
            .env("NOMAD_TOKEN", &self.token)
            .kill_on_drop(true);
        command
    }

    pub async fn namespace(&self, name: &str) {
        if name != "default" {
            self.api(
                "PUT",
                &format!("/v1/namespace/{name}"),
                json!({ "Name": name }),
            )
            .await;
        }
    }

    pub async fn set_policy(&self, name: &str, rules: &str) {
        self.api(
            "PUT",
            &format!("/v1/acl/policy/{name}"),
            json!({ "Name": name, "Rules": rules }),
        )
        .await;
    }

    /// A token with a new policy of this name.
    pub async fn token_with(&self, policy: &str, rules: &str) -> String {
        self.set_policy(policy, rules).await;
        let token = self
            .api(
                "PUT",
                "/v1/acl/token",
                json!({ "Type": "client", "Policies": [policy] }),
            )
            .await;
        token["SecretID"].as_str().unwrap().into()
    }

    pub async fn register(&self, job: &Value) {
        let namespace = job["Namespace"].as_str().unwrap();
        self.namespace(namespace).await;
        self.api(
            "PUT",
            &format!("/v1/jobs?namespace={namespace}"),
            json!({ "Job": job }),
        )
        .await;
    }

    /// Registers a job and waits until all of it runs. Returns the stubs, sorted by name.
    pub async fn run(&self, job: &Value) -> Vec<Value> {
        self.register(job).await;
        let count = job["TaskGroups"]
            .as_array()
            .unwrap()
            .iter()
            .map(|group| group["Count"].as_u64().unwrap())
            .sum::<u64>();
        self.running(
            job["Namespace"].as_str().unwrap(),
            job["ID"].as_str().unwrap(),
            count as usize,
        )
        .await
    }

    /// Waits until exactly `count` allocations are live, all running the job's latest version.
    pub async fn running(&self, namespace: &str, id: &str, count: usize) -> Vec<Value> {
        let path = |end: &str| format!("/v1/job/{}/{end}?namespace={namespace}", escape(id));
        eventually(&format!("{count} allocations of {id}"), async || {
            let version = &self.get(&path("versions")).await["Versions"][0]["Version"];
            let mut live = self.get(&path("allocations")).await.as_array()?.clone();
            live.retain(|stub| {
                stub["ClientStatus"] == "running" || stub["ClientStatus"] == "pending"
            });
            live.sort_by_key(|stub| stub["Name"].to_string());
            let is_settled = |stub: &Value| {
                stub["ClientStatus"] == "running"
                    && stub["DesiredStatus"] == "run"
                    && stub["JobVersion"] == *version
            };
            (live.len() == count && live.iter().all(is_settled)).then_some(live)
        })
        .await
    }

    pub async fn stop(&self, namespace: &str, id: &str) {
        self.api(
            "DELETE",
            &format!("/v1/job/{}?namespace={namespace}", escape(id)),
            Value::Null,
        )
        .await;
        self.running(namespace, id, 0).await;
    }

    pub async fn start_csi(&self) -> csi::Plugin {
        let (plugin, job) = csi::start(&self.directory, &self.node_id);
        self.register(&job).await;
        let path = format!("/v1/plugin/csi/{}", csi::PLUGIN_ID);
        let is_healthy =
            |plugin: &Value| plugin["NodesHealthy"] == 1 && plugin["ControllersHealthy"] == 1;
        eventually("the CSI plugin", async || {
            self.try_api("GET", &path, Value::Null)
                .await
                .ok()
                .filter(is_healthy)
        })
        .await;
        plugin
    }

    /// Starts the plugin on more nodes, after [`Cluster::start_csi`].
    pub async fn spread_csi(&self, nodes: &[Node]) {
        for node in nodes {
            let (_, job) = csi::start(&node.agent.directory, &node.id);
            let id = format!("{}-{}", csi::PLUGIN_ID, node.name);
            self.register(&crate::jobs::merged(job, json!({ "ID": id, "Name": id })))
                .await;
        }
        let path = format!("/v1/plugin/csi/{}", csi::PLUGIN_ID);
        eventually("the CSI plugins", async || {
            (self.get(&path).await["NodesHealthy"] == nodes.len() + 1).then_some(())
        })
        .await;
    }

    /// Once mounted, it holds a file `volume-id` with its ID. `extra` is merged into its
    /// definition.
    pub async fn csi_volume(&self, namespace: &str, id: &str, extra: Value) {
        self.namespace(namespace).await;
        let volume = json!({
            "ID": id, "Name": id, "ExternalID": id, "Namespace": namespace, "PluginID": csi::PLUGIN_ID,
            "RequestedCapabilities": capabilities("multi-node-multi-writer"),
        });
        let path = format!("/v1/volume/csi/{}?namespace={namespace}", escape(id));
        self.api(
            "PUT",
            &path,
            json!({ "Volumes": [crate::jobs::merged(volume, extra)] }),
        )
        .await;
    }

    /// Creates a dynamic host volume with a file `volume-id`, and returns it once it is ready.
    pub async fn host_volume(&self, namespace: &str, name: &str) -> Value {
        self.host_volume_on(&self.node_id, namespace, name).await
    }

    pub async fn host_volume_on(&self, node: &str, namespace: &str, name: &str) -> Value {
        self.host_volume_with(node, namespace, name, "single-node-multi-writer")
            .await
    }

    /// It has this access mode beside `single-node-writer`.
    pub async fn host_volume_with(
        &self,
        node: &str,
        namespace: &str,
        name: &str,
        mode: &str,
    ) -> Value {
        self.namespace(namespace).await;
        let volume = json!({
            "Name": name, "Namespace": namespace, "PluginID": "mkdir", "NodeID": node,
            "RequestedCapabilities": capabilities(mode),
        });
        let made = self
            .api(
                "PUT",
                &format!("/v1/volume/host/create?namespace={namespace}"),
                json!({ "Volume": volume }),
            )
            .await;
        let path = format!(
            "/v1/volume/host/{}?namespace={namespace}",
            made["Volume"]["ID"].as_str().unwrap()
        );
        let volume = eventually(name, async || {
            Some(self.get(&path).await).filter(|volume| volume["State"] == "ready")
        })
        .await;
        fs::write(
            format!("{}/volume-id", volume["HostPath"].as_str().unwrap()),
            name,
        )
        .unwrap();
        volume
    }

    /// What a running task really sees at `/mnt/<alias>`, read through its own mount namespace.
    pub fn mounted(&self, allocation: &str, alias: &str) -> String {
        let processes = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path());
        let marker = format!("NOMAD_ALLOC_ID={allocation}");
        let mut ours = processes.filter(|process| {
            String::from_utf8_lossy(&fs::read(process.join("environ")).unwrap_or_default())
                .contains(&marker)
        });
        let found = ours.find_map(|process| {
            fs::read_to_string(process.join(format!("root/mnt/{alias}/volume-id"))).ok()
        });
        found.unwrap_or_else(|| panic!("allocation {allocation} has nothing mounted as {alias}"))
    }
}

fn capabilities(shared_mode: &str) -> Value {
    ["single-node-writer", shared_mode]
        .map(|mode| json!({ "AccessMode": mode, "AttachmentMode": "file-system" }))
        .into()
}
