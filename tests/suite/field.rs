//! The field of a full allocation, on a real cluster.

use lab::{
    Cluster, Options,
    jobs::{self, per_alloc, shared},
};
use serde_json::{Value, json};

use crate::{data_volume, items, proxy, text};

#[tokio::test]
async fn the_field_names_what_is_really_mounted() {
    if !lab::has_root() {
        return;
    }
    let cluster = Cluster::with(Options {
        region: "eu",
        ..Options::default()
    })
    .await;
    cluster.start_csi().await;
    for id in ["webdata[0]", "webdata[1]", "für alle", "other[0]"] {
        cluster.csi_volume("prod", id, Value::Null).await;
    }
    for name in ["dyn[0]", "dyn[1]", "common"] {
        cluster.host_volume("prod", name).await;
    }
    let secret =
        json!({ "Name": "not-the-alias", "MountOptions": { "MountFlags": ["password=hunter2"] } });
    let mut job = jobs::job(
        "prod",
        "br[7]é",
        2,
        json!({
            "data": jobs::merged(per_alloc("csi", "webdata"), secret), "csi": shared("csi", "für alle"),
            "static": per_alloc("host", "data"), "shared": jobs::merged(shared("host", "shared"), json!({ "ReadOnly": true })),
            "dynamic": per_alloc("host", "dyn"), "common": shared("host", "common"),
        }),
    );
    let groups = job["TaskGroups"].as_array_mut().unwrap();
    groups.extend([
        jobs::group("g[9]", 1, json!({ "data": per_alloc("csi", "other") })),
        jobs::group("none", 1, json!({})),
    ]);
    let stubs = cluster.run(&job).await;
    let proxy = proxy(&cluster.url).await;

    let on_node = proxy
        .get(
            &format!("/v1/node/{}/allocations?region=eu", cluster.node_id),
            &cluster.token,
        )
        .await
        .json();
    let mut fields = Vec::new();
    for id in stubs.iter().map(|stub| text(&stub["ID"])) {
        let field = proxy
            .get(&format!("/v1/allocation/{id}?region=eu"), &cluster.token)
            .await
            .json()["ResolvedVolumes"]
            .take();
        for (alias, volume) in field.as_object().unwrap() {
            assert_eq!(volume["VolumeName"], cluster.mounted(id, alias));
        }
        assert_eq!(
            items(&on_node)
                .iter()
                .find(|allocation| allocation["ID"] == id)
                .unwrap()["ResolvedVolumes"],
            field
        );
        fields.push(field);
    }
    assert_eq!(
        fields
            .iter()
            .map(|field| field.as_object().unwrap().len())
            .collect::<Vec<_>>(),
        [6, 6, 1, 0]
    );
    let csi = json!({
        "VolumeName": "webdata[1]", "Source": "webdata", "Type": "csi", "PerAlloc": true, "ReadOnly": false,
        "Namespace": "prod", "UIPath": "/ui/csi/volumes/webdata%5B1%5D@prod?region=eu",
    });
    let host = json!({
        "VolumeName": "shared", "Source": "shared", "Type": "host", "PerAlloc": false, "ReadOnly": true,
        "Namespace": "prod", "UIPath": format!("/ui/clients/{}?region=eu", cluster.node_id),
    });
    assert_eq!((&fields[1]["data"], &fields[1]["shared"]), (&csi, &host));
}

#[tokio::test]
async fn dispatched_jobs_and_deleted_volumes_have_their_names() {
    let cluster = Cluster::start().await;
    let proxy = proxy(&cluster.url).await;
    let volume = cluster.host_volume("default", "work[0]").await;
    let job = jobs::job(
        "default",
        "task",
        1,
        json!({ "data": per_alloc("host", "work") }),
    );
    cluster
        .register(&jobs::batch(job, json!({ "ParameterizedJob": {} })))
        .await;
    let child =
        cluster.api("PUT", "/v1/job/task/dispatch", json!({})).await["DispatchedJobID"].take();
    let stub = cluster.running("default", text(&child), 1).await.remove(0);
    cluster.stop("default", text(&child)).await;
    cluster
        .api(
            "DELETE",
            &format!("/v1/volume/host/{}", text(&volume["ID"])),
            Value::Null,
        )
        .await;

    let full = proxy
        .get(
            &format!("/v1/allocation/{}", text(&stub["ID"])),
            &cluster.token,
        )
        .await
        .json();
    let listed = proxy
        .get(
            &format!("/v1/job/{}/allocations", text(&child)),
            &cluster.token,
        )
        .await
        .json();
    assert_eq!(
        [data_volume(&full), data_volume(&listed[0])],
        ["work[0]"; 2]
    );
}
