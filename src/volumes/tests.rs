//! The join, on clusters too odd to build for real.

use serde_json::{Value, json};

use super::{
    coverage::List,
    inventory::{JobState, ResolvedAllocation},
    problems::Evidence,
    *,
};
use crate::nomad::{AllocationStub, CsiVolumeStub, DynamicHostVolume, Node};

fn cluster(nodes: Value) -> Inventory {
    let nodes: Vec<Node> = serde_json::from_value(nodes).unwrap();
    let nodes = Some(
        nodes
            .into_iter()
            .map(|node| (node.id.clone(), node))
            .collect(),
    );
    let mut inventory = Inventory {
        nodes,
        ..Inventory::default()
    };
    inventory.coverage.knows_every_namespace = true;
    inventory.coverage.has_nodes = true;
    for namespace in ["default", "ns"] {
        let lists = vec![
            List::Jobs,
            List::Allocations,
            List::CsiVolumes,
            List::HostVolumes,
        ];
        inventory.coverage.add_namespace(namespace, lists);
    }
    inventory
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
            [&format!("{name}@{node}"), name, namespace, node, state].map(Into::into);
        self.dynamic.push(DynamicHostVolume {
            id,
            name,
            namespace,
            node_id,
            state,
            ..Default::default()
        });
        self
    }

    fn job(mut self, id: &str, is_active: bool, group: Value) -> Self {
        let job = serde_json::from_value(json!({ "TaskGroups": [group] })).unwrap();
        self.jobs.push(JobState {
            namespace: "ns".into(),
            id: id.into(),
            is_stopped: !is_active,
            spec: job,
            ..JobState::default()
        });
        self
    }

    fn user(mut self, namespace: &str, name: &str, node: &str, group: Value) -> Self {
        let [name, namespace, node_id, job_id] =
            [name, namespace, node, &name[..1]].map(Into::into);
        let stub = AllocationStub {
            name,
            namespace,
            node_id,
            job_id,
            ..Default::default()
        };
        self.live.push(ResolvedAllocation {
            stub: stub.into(),
            group: serde_json::from_value(group).unwrap(),
        });
        self
    }

    fn map(&self) -> VolumeMap {
        let selection = Selection {
            namespace: "ns".into(),
            ..Selection::default()
        };
        let mut map = view::select(join::join(self, None), self, &selection);
        problems::add(
            &mut map.volumes,
            self,
            &Locations::new(self),
            &Evidence::default(),
            &[],
        );
        map
    }

    fn rows(&self) -> Vec<Row> {
        self.map().volumes
    }

    fn summary(&self) -> Vec<String> {
        let line = |row: &Row| {
            format!(
                "{}{} {:?}",
                row.volume_name,
                row.node_id
                    .as_ref()
                    .map_or(String::new(), |node| format!("@{node}")),
                row.status()
            )
        };
        self.rows().iter().map(line).collect()
    }
}

#[test]
fn rows_are_in_numeric_order_with_static_volumes_last() {
    let inventory = cluster(json!([{ "ID": "n", "HostVolumes": { "a": {}, "unasked": {} } }]));
    let inventory =
        inventory
            .csi("ns", &["x[10]", "x[2]", "x"])
            .job("j", true, group(1, "host", "a", false));
    assert_eq!(
        inventory.summary(),
        ["x Unused", "x[2] Unused", "x[10] Unused", "a@n Idle"]
    );
}

#[test]
fn a_stopped_job_wants_but_does_not_need() {
    let inventory = |is_active, count| {
        cluster(json!([])).csi("ns", &["x[0]", "x[5]"]).job(
            "j",
            is_active,
            group(count, "csi", "x", true),
        )
    };
    assert_eq!(
        inventory(true, 2).summary(),
        ["x[0] Idle", "x[1] Missing", "x[5] Unused"]
    );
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
    assert_eq!(
        inventory.summary(),
        ["d Missing", "d@n1 InUse", "d@n2 Idle", "d@n3 Unknown"]
    );
    assert_eq!(inventory.map().warnings[0].code, Code::VolumeNotReady);
}

#[test]
fn a_host_volume_can_be_in_use_across_namespaces() {
    let wants = group(1, "host", "d", false);
    let ours = cluster(json!([])).dynamic("ns", "d", "n", "ready").user(
        "other",
        "j.g[0]",
        "n",
        wants.clone(),
    );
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
    assert_eq!(
        [summary(true), summary(false)],
        [["d Unknown"], ["d Missing"]]
    );
}

#[test]
fn an_absurd_count_gives_a_bounded_map_with_a_warning() {
    let huge = |source| group(u64::MAX, "csi", source, true);
    let VolumeMap {
        volumes: rows,
        warnings,
        ..
    } = cluster(json!([]))
        .job("a", true, huge("x"))
        .job("b", true, huge("y"))
        .map();
    assert_eq!((rows.len() as u64, warnings.len()), (MAX_COUNT, 1));
}

#[test]
fn a_claim_is_a_use_and_an_unread_allocation_might_be() {
    let mut inventory = cluster(json!([]))
        .csi("ns", &["a", "b"])
        .dynamic("ns", "d", "n1", "ready")
        .dynamic("ns", "d", "n2", "ready");
    inventory.csi[0].current_writers = 1;
    inventory.coverage.add_unresolved(&AllocationStub {
        namespace: "ns".into(),
        node_id: "n1".into(),
        ..Default::default()
    });
    assert_eq!(
        inventory.summary(),
        ["a InUse", "b Unknown", "d@n1 Unknown", "d@n2 Unused"]
    );
}

#[test]
fn the_usual_mistakes_get_a_hint() {
    let hint = |namespace, exists, per_alloc| {
        let rows = cluster(json!([]))
            .csi(namespace, &[exists])
            .job("j", true, group(1, "csi", "x", per_alloc))
            .rows();
        rows.into_iter()
            .find(|row| row.status() == Status::Missing)
            .unwrap()
            .hint
    };
    assert!(
        hint("ns", "x", true)
            .unwrap()
            .starts_with("x exists without an index")
    );
    assert_eq!(
        hint("prod", "x[0]", true).unwrap(),
        "x[0] exists in namespace prod, but the job is in ns."
    );
    assert!(
        hint("ns", "x[0]", false)
            .unwrap()
            .ends_with("may lack per_alloc = true.")
    );
    assert!(
        hint("ns", "x-0", true)
            .unwrap()
            .starts_with("x-0 exists, but with per_alloc Nomad asks for x[0]")
    );
    assert_eq!(
        (hint("ns", "x[1]", true), hint("prod", "x", true)),
        (None, None)
    );
}

#[test]
fn more_mistakes_get_a_hint() {
    let hint = |inventory: Inventory, kind, source| {
        let rows = inventory
            .job("j", true, group(1, kind, source, false))
            .rows();
        rows.into_iter()
            .find(|row| row.status() == Status::Missing)
            .unwrap()
            .hint
            .unwrap()
    };
    assert!(
        hint(cluster(json!([])), "csi", "x[${NOMAD_ALLOC_INDEX}]")
            .ends_with("plain source with per_alloc = true.")
    );
    assert_eq!(
        hint(cluster(json!([])).csi("ns", &["x"]), "host", "x"),
        "x exists as a csi volume, but the job asks for type = \"host\"."
    );
    let mut renamed = cluster(json!([])).csi("ns", &["vol-1"]);
    renamed.csi[0].name = "x".into();
    assert!(hint(renamed, "csi", "x").starts_with("CSI volume vol-1 has the name x"));
    let forgotten =
        cluster(json!([{ "ID": "n", "Name": "one", "HostVolumes": { "x": { "ID": "u" } } }]));
    assert!(
        hint(forgotten, "host", "x")
            .starts_with("Node one (n) still reports x, but the servers don't know it;")
    );
}

#[test]
fn a_node_that_takes_no_work_matters_only_without_another() {
    let codes = |second: Value| {
        let inventory = cluster(json!([{ "ID": "a", "Drain": true }, second]))
            .dynamic("ns", "d", "a", "ready")
            .dynamic("ns", "d", "b", "ready");
        let rows = inventory
            .job("j", true, group(1, "host", "d", false))
            .rows();
        rows.iter()
            .map(|row| {
                row.problems
                    .first()
                    .map_or("", |problem| problem.code.name())
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(codes(json!({ "ID": "b" })), ["", ""]);
    assert_eq!(
        codes(json!({ "ID": "b", "SchedulingEligibility": "ineligible" })),
        ["node-draining", "node-ineligible"]
    );
    assert_eq!(
        codes(json!({ "ID": "b", "Status": "disconnected" })),
        ["node-draining", "node-down"]
    );
    assert_eq!(
        codes(json!({ "ID": "another" })),
        ["node-draining", "node-down"]
    );
}

#[test]
fn sharing_takes_a_writer_and_two_families() {
    let is_shared = |read_only: [bool; 2], parent: &str| {
        let mut inventory = cluster(json!([])).csi("ns", &["x[0]"]);
        for (id, read_only) in ["a", "b"].into_iter().zip(read_only) {
            let mut wants = group(1, "csi", "x", true);
            wants["Volumes"]["v"]["ReadOnly"] = json!(read_only);
            inventory = inventory.job(id, true, wants);
        }
        inventory.jobs[1].parent_id = parent.into();
        !inventory.rows()[0].problems.is_empty()
    };
    assert_eq!(
        [
            is_shared([true, false], ""),
            is_shared([true, true], ""),
            is_shared([false, false], "a")
        ],
        [true, false, false]
    );
}

#[test]
fn no_namespace_at_all_proves_nothing() {
    let mut inventory = cluster(json!([{ "ID": "n", "HostVolumes": { "a": {} } }]));
    let status = |inventory: &Inventory| join::join(inventory, None).rows[0].status();
    assert_eq!(status(&inventory), Status::Unused);
    inventory.coverage = Default::default();
    inventory.coverage.knows_every_namespace = true;
    assert_eq!(status(&inventory), Status::Unknown);
}

#[test]
fn one_folder_under_two_names_is_a_problem_once_one_could_be_removed() {
    let codes = |sources: &[&str]| {
        let volumes =
            json!({ "a": { "Path": "/d" }, "b": { "Path": "/d/" }, "c": { "Path": "/e" } });
        let mut inventory = cluster(json!([{ "ID": "n", "HostVolumes": volumes }]));
        for source in sources {
            inventory = inventory.job(source, true, group(1, "host", source, false));
        }
        let mut rows = join::join(&inventory, None).rows;
        problems::add(
            &mut rows,
            &inventory,
            &Locations::new(&inventory),
            &Evidence::default(),
            &[],
        );
        rows.iter()
            .map(|row| {
                row.problems
                    .first()
                    .map_or("", |problem| problem.code.name())
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(
        [codes(&["a"]), codes(&["a", "b"])],
        [["", "same-disk", ""], ["", "", ""]]
    );
}
