//! A cluster behind a guarding proxy, and short ways to ask about its volumes.

use lab::{Cluster, Node, Proxy, Reply, eventually};
use serde_json::Value;

use crate::{
    finish, items, proxy_with,
    schema::{MAP, Schema},
    text,
    volumes_command::volumes,
};

pub struct Scene {
    pub cluster: Cluster,
    pub nodes: Vec<Node>,
    pub proxy: Proxy,
    schema: Schema,
}

/// Such as `k[0] idle node-down`.
pub fn summary(map: &Value) -> String {
    let row = |row: &Value| {
        let problems = items(&row["Problems"])
            .iter()
            .map(|problem| text(&problem["Code"]));
        [text(&row["VolumeName"]), text(&row["Status"])]
            .into_iter()
            .chain(problems)
            .collect::<Vec<_>>()
            .join(" ")
    };
    items(&map["Volumes"])
        .iter()
        .map(row)
        .collect::<Vec<_>>()
        .join(", ")
}

/// The message of the first problem with this code.
pub fn problem<'a>(map: &'a Value, code: &str) -> &'a str {
    let mut problems = items(&map["Volumes"])
        .iter()
        .flat_map(|row| items(&row["Problems"]));
    text(
        &problems
            .find(|problem| problem["Code"] == code)
            .unwrap_or_else(|| panic!("no {code} in {map}"))["Message"],
    )
}

impl Scene {
    pub async fn with_nodes(count: usize) -> Self {
        let (cluster, nodes) = Cluster::with_nodes(count).await;
        Self {
            nodes,
            ..Self::around(cluster).await
        }
    }

    pub async fn around(cluster: Cluster) -> Self {
        let proxy = proxy_with(&cluster.url, &["--guard-volume-delete"]).await;
        Self {
            schema: Schema::of(&proxy).await,
            proxy,
            cluster,
            nodes: Vec::new(),
        }
    }

    pub async fn map(&self, query: &str) -> Value {
        self.map_as(&self.cluster.token, query).await
    }

    pub async fn map_as(&self, token: &str, query: &str) -> Value {
        let map = self
            .proxy
            .get(&format!("{MAP}?{query}"), token)
            .await
            .json();
        self.schema.assert_fits(MAP, &map);
        map
    }

    /// Waits until the map has this [`summary`], and returns it.
    pub async fn shows(&self, query: &str, expected: &str) -> Value {
        let mut last = String::new();
        eventually(expected, async || {
            let map = self.map(query).await;
            if last != summary(&map) {
                last = summary(&map);
                eprintln!("{query}: {last}");
            }
            (last == expected).then_some(map)
        })
        .await
    }

    pub async fn command(&self, arguments: &str) -> (i32, String, String) {
        self.command_as(&self.cluster.token, arguments).await
    }

    pub async fn command_as(&self, token: &str, arguments: &str) -> (i32, String, String) {
        let mut command = volumes(
            &self.cluster,
            &arguments.split_whitespace().collect::<Vec<_>>(),
        );
        command.env("NOMAD_TOKEN", token);
        finish(command).await
    }

    pub async fn with_file(&self, job: &Value, arguments: &str) -> (i32, String, String) {
        self.with_file_as(&self.cluster.token, job, arguments).await
    }

    pub async fn with_file_as(
        &self,
        token: &str,
        job: &Value,
        arguments: &str,
    ) -> (i32, String, String) {
        let file = self.cluster.directory.join("job.json");
        std::fs::write(&file, job.to_string()).unwrap();
        self.command_as(token, &format!("{arguments} --job-file {}", file.display()))
            .await
    }

    /// Through the guard.
    pub async fn delete(&self, volume: &Value) -> Reply {
        let url = format!("{}{}&force=true", self.proxy.url, path(volume));
        lab::send(
            lab::client()
                .delete(url)
                .header("x-nomad-token", &self.cluster.token),
        )
        .await
    }

    pub async fn delete_unguarded(&self, volume: &Value) {
        self.cluster.api("DELETE", &path(volume), Value::Null).await;
    }
}

fn path(volume: &Value) -> String {
    format!(
        "/v1/volume/host/{}?namespace={}",
        text(&volume["ID"]),
        text(&volume["Namespace"])
    )
}
