//! What each command costs Nomad, in requests, from a made-up upstream.

use lab::{Mock, Proxy, Seen, synthetic::Synthetic};
use serde_json::json;

use crate::{Goal, Table};

/// Each job has one allocation on one node, and a CSI volume. Those of `job-0` are missing.
async fn serve(jobs: usize) -> Mock {
    let cluster = Synthetic {
        jobs,
        allocations: jobs,
    };
    Mock::start(move |request: Seen| {
        let path = request.path.as_str();
        let spare = json!({ "ID": "spare", "Name": "spare", "Namespace": "default", "NodeID": "11111111-1111-1111-1111-111111111111", "State": "ready" });
        let volume = |number| json!({ "ID": cluster.volume_name(number), "Namespace": "default" });
        std::future::ready(match path {
            "/v1/acl/token/self" => lab::json(&json!({ "AccessorID": "a", "Type": "management" })),
            "/v1/volume/host/spare" => lab::json(&spare),
            "/v1/volumes" if request.parameter("type") == Some("csi") => lab::json(&(1..jobs).map(volume).collect()),
            _ if path.ends_with("/plan") => lab::json(&json!({ "FailedTGAllocs": null })),
            _ if path.starts_with("/v1/volume/csi/") => lab::json(&json!({})),
            _ => cluster.answer(&request),
        })
    })
    .await
}

/// `None` is a delete through the guard.
async fn count(jobs: usize, arguments: Option<&str>) -> usize {
    let nomad = serve(jobs).await;
    let mut ours = crate::ours(&nomad.url);
    if let Some(arguments) = arguments {
        let mut command = tokio::process::Command::from(ours);
        let output = command
            .arg("volumes")
            .args(arguments.split(' '))
            .output()
            .await
            .unwrap();
        assert!(
            !output.stdout.is_empty() && output.status.success(),
            "{output:?}"
        );
    } else {
        let proxy = Proxy::start(ours.arg("--guard-volume-delete")).await;
        let delete = lab::client().delete(format!("{}/v1/volume/host/spare", proxy.url));
        assert_eq!(lab::send(delete).await.status, 200);
    }
    nomad.take_seen().len()
}

pub async fn measure(table: &mut Table) {
    for (work, arguments) in [
        ("the gate", Some("--job job-1 --check --strict")),
        (
            "the create script",
            Some("--job job-0 --status missing --commands"),
        ),
        ("`--drain` of a node with all of them", Some("--drain 1111")),
        ("the guard, on a node with all of them", None),
    ] {
        let detail = format!("{} with 10 jobs", count(10, arguments).await);
        let work = format!("Requests with 1,000 jobs: {work}");
        table.add(
            &work,
            count(1000, arguments).await as f64,
            "",
            Goal::None,
            detail,
        );
    }
}
