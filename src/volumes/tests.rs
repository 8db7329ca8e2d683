//! The join, on clusters too odd to build for real.

use serde_json::{Value, json};

use super::{
    explain::problems::{self, Evidence},
    join::Volume,
    read::{Gap, JobState, Part, ResolvedAllocation, Scope, Snapshot, allocations},
    *,
};
use crate::nomad::{AllocationStub, CsiVolumeStub, DynamicHostVolume, Node};

fn cluster(nodes: Value) -> Snapshot {
    let nodes: Vec<Node> = serde_json::from_value(nodes).unwrap();
    Snapshot {
        nodes: nodes
            .into_iter()
            .map(|node| (node.id.clone(), node))
            .collect(),
        ..Snapshot::default()
    }
}

fn group(count: u64, kind: &str, source: &str, per_alloc: bool) -> Value {
    json!({ "Name": "g", "Count": count, "Volumes": { "v": { "Type": kind, "Source": source, "PerAlloc": per_alloc } } })
}

impl Snapshot {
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
            job: Default::default(),
            group: serde_json::from_value(group).unwrap(),
        });
        self
    }

    fn shown<T>(&self, look: impl FnOnce(choose::Shown) -> T) -> T {
        let filter = Filter {
            namespace: "ns".into(),
            ..Filter::default()
        };
        look(choose::choose(
            join::join(self, usize::MAX),
            self,
            &filter,
            Past::default(),
            false,
        ))
    }

    fn gaps(&self) -> Vec<Part> {
        self.shown(|shown| shown.gaps.iter().map(|gap| gap.part).collect())
    }

    fn hint(&self) -> Option<String> {
        let volumes = join::join(self, usize::MAX).volumes;
        volumes
            .into_iter()
            .find(|volume| volume.status == Status::Missing)
            .unwrap()
            .hint
    }

    /// The first problem of each volume, in all namespaces.
    fn codes(&self) -> Vec<&'static str> {
        let volumes = join::join(self, usize::MAX).volumes;
        let all = problems::find(
            &volumes,
            self,
            &Locations::new(self),
            &Evidence::default(),
            &[],
        );
        all.iter()
            .map(|problems| problems.first().map_or("", |problem| problem.code.name()))
            .collect()
    }

    fn summary(&self) -> Vec<String> {
        let line = |volume: &Volume| {
            let node = volume
                .node_id
                .map(|node| format!("@{node}"))
                .unwrap_or_default();
            format!("{}{node} {:?}", volume.name, volume.status)
        };
        self.shown(|shown| shown.volumes.iter().map(line).collect())
    }
}

#[test]
fn rows_are_in_numeric_order_with_static_volumes_last() {
    let snapshot = cluster(json!([{ "ID": "n", "HostVolumes": { "a": {}, "unasked": {} } }]));
    let snapshot =
        snapshot
            .csi("ns", &["x[10]", "x[2]", "x"])
            .job("j", true, group(1, "host", "a", false));
    assert_eq!(
        snapshot.summary(),
        ["x Unused", "x[2] Unused", "x[10] Unused", "a@n Idle"]
    );
}

#[test]
fn a_stopped_job_wants_but_does_not_need() {
    let snapshot = |is_active, count| {
        cluster(json!([])).csi("ns", &["x[0]", "x[5]"]).job(
            "j",
            is_active,
            group(count, "csi", "x", true),
        )
    };
    assert_eq!(
        snapshot(true, 2).summary(),
        ["x[0] Idle", "x[1] Missing", "x[5] Unused"]
    );
    assert_eq!(snapshot(false, 2).summary(), ["x[0] Idle", "x[5] Unused"]);
    assert_eq!(snapshot(true, 0).summary(), ["x[0] Idle", "x[5] Idle"]);
}

#[test]
fn host_volumes_are_matched_by_node_and_name() {
    let wants = group(1, "host", "d", false);
    let snapshot = cluster(json!([]))
        .dynamic("ns", "d", "n1", "ready")
        .dynamic("ns", "d", "n2", "ready")
        .dynamic("ns", "d", "n3", "pending");
    let snapshot = snapshot
        .job("j", true, wants.clone())
        .user("ns", "j.g[0]", "n1", wants.clone())
        .user("ns", "j.g[1]", "n4", wants);
    assert_eq!(
        snapshot.summary(),
        ["d Missing", "d@n1 InUse", "d@n2 Idle", "d@n3 Unknown"]
    );
    assert_eq!(snapshot.gaps(), [Part::Readiness]);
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
    let snapshot = cluster(json!([]))
        .job("a", true, huge("x"))
        .job("b", true, huge("y"));
    snapshot.shown(|shown| {
        assert_eq!(shown.volumes.len() as u64, MAX_COUNT);
        assert!(shown.may_hide_missing && shown.gaps[0].part == Part::AbsentVolumes);
    });
}

#[test]
fn a_claim_is_a_use_and_an_unread_allocation_might_be() {
    let mut snapshot = cluster(json!([]))
        .csi("ns", &["a", "b"])
        .dynamic("ns", "d", "n1", "ready")
        .dynamic("ns", "d", "n2", "ready");
    snapshot.csi[0].current_writers = 1;
    snapshot.gaps.add(allocations::gap(&AllocationStub {
        namespace: "ns".into(),
        node_id: "n1".into(),
        ..Default::default()
    }));
    assert_eq!(
        snapshot.summary(),
        ["a InUse", "b Unknown", "d@n1 Unknown", "d@n2 Unused"]
    );
}

#[test]
fn the_usual_mistakes_get_a_hint() {
    let hint = |namespace, exists, per_alloc| {
        cluster(json!([]))
            .csi(namespace, &[exists])
            .job("j", true, group(1, "csi", "x", per_alloc))
            .hint()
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
    let hint = |snapshot: Snapshot, kind, source| {
        snapshot
            .job("j", true, group(1, kind, source, false))
            .hint()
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
        let snapshot = cluster(json!([{ "ID": "a", "Drain": true }, second]))
            .dynamic("ns", "d", "a", "ready")
            .dynamic("ns", "d", "b", "ready");
        snapshot
            .job("j", true, group(1, "host", "d", false))
            .codes()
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
        let mut snapshot = cluster(json!([])).csi("ns", &["x[0]"]);
        for (id, read_only) in ["a", "b"].into_iter().zip(read_only) {
            let mut wants = group(1, "csi", "x", true);
            wants["Volumes"]["v"]["ReadOnly"] = json!(read_only);
            snapshot = snapshot.job(id, true, wants);
        }
        snapshot.jobs[1].parent_id = parent.into();
        snapshot.codes() == ["shared"]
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
fn a_hidden_namespace_leaves_host_volumes_in_doubt_unless_their_node_lends_none() {
    for (version, dynamic) in [
        ("1.11.3", "Unknown"),
        ("2.0.4-rc1", "Unknown"),
        ("", "Unknown"),
        ("2.0.4+ent", "Unused"),
        ("2.1.0", "Unused"),
    ] {
        let nodes = json!([{ "ID": "n", "Version": version, "HostVolumes": { "s": {} } }]);
        let mut snapshot = cluster(nodes)
            .csi("ns", &["c"])
            .dynamic("ns", "d", "n", "ready");
        snapshot
            .gaps
            .add(Gap::new(Part::HiddenNamespaces, Scope::CLUSTER, ""));
        assert_eq!(
            snapshot.summary(),
            ["c Unused".into(), format!("d@n {dynamic}")],
            "{version}"
        );
        assert_eq!(
            join::join(&snapshot, usize::MAX).volumes[2].status,
            Status::Unknown
        );
        assert_eq!(snapshot.gaps(), []);
    }
}

#[test]
fn a_sticky_group_wants_what_it_could_borrow_and_still_misses_its_own() {
    let summary = |version: &str, is_sticky: bool| {
        let mut wants = group(1, "host", "d", true);
        wants["Volumes"]["w"] = json!({ "Type": "host", "Source": "own", "Sticky": is_sticky });
        cluster(json!([{ "ID": "n", "Version": version }, { "ID": "far", "Version": version }]))
            .dynamic("ns", "own", "n", "ready")
            .dynamic("other", "d[0]", "n", "ready")
            .dynamic("other", "d[0]", "far", "ready")
            .job("j", true, wants)
            .summary()
            .join(", ")
    };
    assert_eq!(
        summary("1.11.3", true),
        "d[0] Missing, own@n Idle, d[0]@far Unused, d[0]@n Idle"
    );
    for (version, is_sticky) in [("1.11.3", false), ("2.0.4", true)] {
        assert_eq!(summary(version, is_sticky), "d[0] Missing, own@n Idle");
    }
}

#[test]
fn one_folder_under_two_names_is_a_problem_once_one_could_be_removed() {
    let codes = |sources: &[&str]| {
        let volumes =
            json!({ "a": { "Path": "/d" }, "b": { "Path": "/d/" }, "c": { "Path": "/e" } });
        let mut snapshot = cluster(json!([{ "ID": "n", "HostVolumes": volumes }]));
        for source in sources {
            snapshot = snapshot.job(source, true, group(1, "host", source, false));
        }
        snapshot.codes()
    };
    assert_eq!(
        [codes(&["a"]), codes(&["a", "b"])],
        [["", "same-disk", ""], ["", "", ""]]
    );
}
