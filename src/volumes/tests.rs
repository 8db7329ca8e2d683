//! The join, on clusters too odd to build for real.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    inventory::{Inventory, Live, Sight},
    *,
};
use crate::nomad::{AllocationStub, CsiVolumeStub, DynamicHostVolume};

const ALL: Sight = Sight { jobs: true, allocations: true, csi: true, dynamic: true };

fn cluster(nodes: Value) -> Inventory {
    Inventory {
        view: BTreeMap::from([("ns".into(), ALL)]),
        nodes: serde_json::from_value(nodes).unwrap(),
        ..Inventory::default()
    }
}

fn group(count: u64, kind: &str, source: &str, per_alloc: bool) -> Value {
    json!({ "Name": "g", "Count": count, "Volumes": { "v": { "Type": kind, "Source": source, "PerAlloc": per_alloc } } })
}

impl Inventory {
    fn csi(mut self, namespace: &str, ids: &[&str]) -> Self {
        self.csi.extend(ids.iter().map(|&id| CsiVolumeStub {
            id: id.into(),
            namespace: namespace.into(),
            ..Default::default()
        }));
        self
    }

    fn dynamic(mut self, namespace: &str, name: &str, node: &str, state: &str) -> Self {
        let [id, name, namespace, node_id, state] =
            [&format!("{name}@{node}"), name, namespace, node, state].map(String::from);
        self.dynamic.push(DynamicHostVolume { id, name, namespace, node_id, state });
        self
    }

    fn job(mut self, id: &str, is_active: bool, group: Value) -> Self {
        let job = serde_json::from_value(json!({ "TaskGroups": [group] })).unwrap();
        self.jobs.push(Demand { namespace: "ns".into(), id: id.into(), is_active, job });
        self
    }

    fn user(mut self, namespace: &str, name: &str, node: &str, group: Value) -> Self {
        let [name, namespace, node_id, job_id] = [name, namespace, node, &name[..1]].map(String::from);
        let stub = AllocationStub { name, namespace, node_id, job_id, ..Default::default() };
        self.live.push(Live { stub, group: serde_json::from_value(group).unwrap() });
        self
    }

    fn rows(&self) -> Vec<Row> {
        join::join(self, None).0
    }

    fn summary(&self) -> Vec<String> {
        let line = |row: &Row| {
            format!(
                "{}{} {:?}",
                row.volume_name,
                row.node_id.as_ref().map_or(String::new(), |node| format!("@{node}")),
                row.status
            )
        };
        self.rows().iter().map(line).collect()
    }
}

#[test]
fn rows_are_in_numeric_order_with_static_volumes_last() {
    let inventory = cluster(json!([{ "ID": "n", "HostVolumes": { "a": {}, "unasked": {} } }]));
    let inventory = inventory.csi("ns", &["x[10]", "x[2]", "x"]).job("j", true, group(1, "host", "a", false));
    assert_eq!(inventory.summary(), ["x Unused", "x[2] Unused", "x[10] Unused", "a@n Idle"]);
}

#[test]
fn a_stopped_job_wants_but_does_not_need() {
    let inventory = |is_active, count| {
        cluster(json!([])).csi("ns", &["x[0]", "x[5]"]).job("j", is_active, group(count, "csi", "x", true))
    };
    assert_eq!(inventory(true, 2).summary(), ["x[0] Idle", "x[1] Missing", "x[5] Unused"]);
    assert_eq!(inventory(false, 2).summary(), ["x[0] Idle", "x[5] Unused"]);
    assert_eq!(inventory(true, 0).summary(), ["x[0] Idle", "x[5] Idle"]);
}

#[test]
fn host_volumes_are_matched_by_node_and_name() {
    let wants = group(1, "host", "d", false);
    let inventory = cluster(json!([]))
        .dynamic("ns", "d", "n1", "ready")
        .dynamic("ns", "d", "n2", "ready")
        .dynamic("ns", "d", "n3", "pending");
    let inventory = inventory
        .job("j", true, wants.clone())
        .user("ns", "j.g[0]", "n1", wants.clone())
        .user("ns", "j.g[1]", "n4", wants);
    assert_eq!(inventory.summary(), ["d Missing", "d@n1 InUse", "d@n2 Idle", "d@n3 Unknown"]);
    assert_eq!(join::join(&inventory, None).1[0].code, Code::VolumeNotReady);
}

#[test]
fn a_host_volume_can_be_in_use_across_namespaces() {
    let wants = group(1, "host", "d", false);
    let ours = cluster(json!([])).dynamic("ns", "d", "n", "ready").user("other", "j.g[0]", "n", wants.clone());
    assert_eq!(ours.summary(), ["d@n InUse"]);
    let theirs = cluster(json!([]))
        .dynamic("other", "d", "n", "ready")
        .job("j", true, wants.clone())
        .user("ns", "j.g[0]", "n", wants);
    assert_eq!(theirs.summary(), ["d@n InUse"]);
}

#[test]
fn a_borrowed_volume_that_the_token_cannot_see_is_not_missing() {
    let summary = |is_sticky: bool| {
        let mut wants = group(1, "host", "d", false);
        wants["Volumes"]["v"]["Sticky"] = json!(is_sticky);
        cluster(json!([{ "ID": "n", "HostVolumes": { "d": { "ID": "x" } } }]))
            .user("ns", "j.g[0]", "n", wants)
            .summary()
    };
    assert_eq!([summary(true), summary(false)], [["d Unknown"], ["d Missing"]]);
}

#[test]
fn an_absurd_count_gives_a_bounded_map_with_a_warning() {
    let huge = |source| group(u64::MAX, "csi", source, true);
    let (rows, warnings) = join::join(&cluster(json!([])).job("a", true, huge("x")).job("b", true, huge("y")), None);
    assert_eq!((rows.len() as u64, warnings.len()), (MAX_COUNT, 1));
}

#[test]
fn a_claim_is_a_use_and_an_unread_allocation_might_be() {
    let mut inventory =
        cluster(json!([])).csi("ns", &["a", "b"]).dynamic("ns", "d", "n1", "ready").dynamic("ns", "d", "n2", "ready");
    inventory.csi[0].current_writers = 1;
    inventory.unresolved.push(AllocationStub { namespace: "ns".into(), node_id: "n1".into(), ..Default::default() });
    assert_eq!(inventory.summary(), ["a InUse", "b Unknown", "d@n1 Unknown", "d@n2 Unused"]);
}

#[test]
fn the_usual_mistakes_get_a_hint() {
    let hint = |namespace, exists, per_alloc| {
        let rows = cluster(json!([])).csi(namespace, &[exists]).job("j", true, group(1, "csi", "x", per_alloc)).rows();
        rows.into_iter().find(|row| row.status == Status::Missing).unwrap().hint
    };
    assert!(hint("ns", "x", true).unwrap().starts_with("x exists without an index"));
    assert_eq!(hint("prod", "x[0]", true).unwrap(), "x[0] exists in namespace prod, but the job is in ns.");
    assert!(hint("ns", "x[0]", false).unwrap().ends_with("may lack per_alloc = true."));
    assert_eq!((hint("ns", "x[1]", true), hint("prod", "x", true)), (None, None));
}
