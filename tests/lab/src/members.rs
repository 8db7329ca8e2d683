//! Clusters of several agents, and what operators do to their nodes.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    Cluster, Options,
    agent::{Agent, Role},
    eventually,
};

/// A silent node is down within ten seconds, and a busy machine still has time to answer.
const QUICK_HEARTBEATS: &str = "server {\nmin_heartbeat_ttl = \"2s\"\nheartbeat_grace = \"6s\"\n}";

/// A client in a process of its own.
pub struct Node {
    pub id: String,
    pub name: String,
    pub agent: Agent,
}

impl Cluster {
    /// The usual agent, whose node is called `main`, and more clients called `node-1` and so on.
    /// None has a static host volume.
    pub async fn with_nodes(count: usize) -> (Self, Vec<Node>) {
        let cluster = Self::with(Options {
            host_volumes: Vec::new(),
            extra_hcl: QUICK_HEARTBEATS,
            ..Options::default()
        })
        .await;
        let names: Vec<String> = (1..=count).map(|number| format!("node-{number}")).collect();
        let nodes = join_all(names.iter().map(|name| cluster.add_node(name, &[]))).await;
        (cluster, nodes)
    }

    /// Servers and no client. The cluster talks to the first, and the others come beside it.
    pub async fn of_servers(count: usize) -> (Self, Vec<Agent>) {
        let options = Options::default();
        let mut cluster = Self::around(
            Agent::start("server-0", Role::Server(count, None), &options),
            &options,
        );
        let role = Role::Server(count, Some(cluster.agent.ports));
        let others = (1..count)
            .map(|number| Agent::start(&format!("server-{number}"), role, &options))
            .collect();
        cluster.bootstrap().await;
        (cluster, others)
    }

    /// A server that waits for two others for ever, and so has no leader.
    pub async fn leaderless_server() -> Agent {
        let agent = Agent::start("alone", Role::Server(3, None), &Options::default());
        eventually("its port", async || {
            std::net::TcpStream::connect(("127.0.0.1", agent.ports.http)).ok()
        })
        .await;
        agent
    }

    pub async fn add_node(&self, name: &str, host_volumes: &[&'static str]) -> Node {
        let options = Options {
            nomad: Some(self.agent.nomad.clone()),
            host_volumes: host_volumes.into(),
            ..Options::default()
        };
        let agent = Agent::start(name, Role::Client(self.agent.ports), &options);
        let id = eventually(name, async || {
            let nodes = self.get("/v1/nodes").await;
            let node = nodes
                .as_array()?
                .iter()
                .find(|node| node["Name"] == name && node["Status"] == "ready")?;
            node["ID"].as_str().map(String::from)
        });
        Node {
            id: id.await,
            name: name.into(),
            agent,
        }
    }

    pub async fn node_becomes(&self, node: &str, status: &str) {
        let path = format!("/v1/node/{node}");
        eventually(&format!("a node that is {status}"), async || {
            (self.get(&path).await["Status"] == status).then_some(())
        })
        .await;
    }

    pub async fn set_eligible(&self, node: &str, is_eligible: bool) {
        let eligibility = if is_eligible {
            "eligible"
        } else {
            "ineligible"
        };
        self.api(
            "PUT",
            &format!("/v1/node/{node}/eligibility"),
            json!({ "Eligibility": eligibility }),
        )
        .await;
    }

    /// Starts a drain with a deadline in seconds, or with `None` ends it and opens the node again.
    pub async fn drain(&self, node: &str, deadline: Option<i64>) {
        let spec = deadline.map(|seconds| json!({ "Deadline": seconds * 1_000_000_000 }));
        let request = json!({ "DrainSpec": spec, "MarkEligible": deadline.is_none() });
        self.api("PUT", &format!("/v1/node/{node}/drain"), request)
            .await;
    }

    /// While it is paused, Nomad notes what happens and acts on none of it.
    pub async fn pause_scheduler(&self, is_paused: bool) {
        self.api(
            "PUT",
            "/v1/operator/scheduler/configuration",
            json!({ "PauseEvalBroker": is_paused }),
        )
        .await;
    }

    /// Kills an allocation's task, and waits until it has failed. See [`crate::jobs::fragile`].
    pub async fn crash(&self, allocation: &Value) {
        let id = allocation["ID"].as_str().unwrap();
        self.api(
            "PUT",
            &format!("/v1/client/allocation/{id}/signal"),
            json!({ "Signal": "SIGKILL" }),
        )
        .await;
        let path = format!("/v1/allocation/{id}");
        eventually("the crash", async || {
            (self.get(&path).await["ClientStatus"] == "failed").then_some(())
        })
        .await;
    }
}
