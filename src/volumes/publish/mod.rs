//! From all that the stages found to the document, the script or the metrics. Pure.

mod document;
pub mod prometheus;
pub mod script;

use smol_str::SmolStr;

use self::document::CsiDetails;
pub use self::document::{Code, Row, VolumeMap, Warning};
use super::{
    advise::{Advice, Step},
    choose::Shown,
    explain::{Findings, host_path},
    join::{Form, Status, Volume, Want, distinct},
    read::{Gap, Part, Snapshot},
};
use crate::{
    base::text::known,
    field::resolve::Page,
    nomad::{Kind, VolumeDetails},
};

/// The document, and what scripts, metrics and checks need beside it.
#[derive(Default)]
pub struct Report {
    pub map: VolumeMap,
    /// Those that bear on the map. Each is one of its warnings.
    gaps: Vec<Gap>,
    /// A volume may be missing, though none reads so.
    pub may_hide_missing: bool,
    /// Why the job file must not be submitted, whatever its volumes are.
    pub refusal: Option<String>,
    steps: Vec<(SmolStr, Step)>,
    /// Those that the map was asked for.
    namespaces: Vec<SmolStr>,
    /// A CSI volume has more claims than users, so one may become stale by time alone.
    pub has_loose_claim: bool,
}

impl Report {
    pub fn may_hide_problems(&self) -> bool {
        self.gaps.iter().any(|gap| gap.part.hides_problems())
    }

    pub fn may_lack_anything(&self) -> bool {
        self.gaps.iter().any(|gap| gap.part.hides_anything())
    }
}

pub fn publish(
    snapshot: &Snapshot,
    mut shown: Shown,
    mut findings: Findings,
    mut advice: Advice,
    region: Option<&str>,
) -> Report {
    let gaps = [std::mem::take(&mut shown.gaps), findings.gaps, advice.gaps].concat();
    let mut warnings: Vec<Warning> = gaps.iter().map(Warning::of).collect();
    warnings.extend(
        shown
            .unmatched
            .take()
            .map(|message| Warning::new(Code::NoMatch, None, message)),
    );
    let home = snapshot.proposed().map(|job| &*job.namespace);
    warnings.extend(
        findings
            .moves
            .map(|message| Warning::new(Code::ReplicasMove, home, message)),
    );
    warnings.sort();
    warnings.dedup();

    let node_names = snapshot.node_names();
    let mut report = Report {
        gaps,
        may_hide_missing: shown.may_hide_missing,
        namespaces: snapshot
            .namespaces
            .iter()
            .filter(|name| shown.includes(name))
            .cloned()
            .collect(),
        ..Report::default()
    };
    let mut rows = Vec::with_capacity(shown.selected().count());
    for (position, volume) in std::mem::take(&mut shown.volumes).into_iter().enumerate() {
        if !shown.is_selected[position] {
            continue;
        }
        let details = findings.details.get(&position);
        let step = advice.steps.remove(&position);
        let problems = std::mem::take(&mut findings.problems[position]);
        report.has_loose_claim |=
            volume.claims() > distinct(&volume.users).count() as u64 && problems.is_empty();
        let node = volume.node_id.and_then(|id| snapshot.node(id));
        rows.push(Row {
            problems,
            csi: details
                .filter(|_| shown.has_details() && volume.kind == Kind::Csi)
                .map(csi_details),
            node_name: volume.node_id.and_then(|id| known(node_names.get(id)?)),
            node_ui_path: node.map(|node| Page::Node { id: &node.id }.path(region)),
            last_user: findings.last_users.remove(&position),
            left_by: shown.left_by(&volume).cloned(),
            drain_strands: findings.drain_strands[position],
            command: step.as_ref().map(Step::command),
            is_judged: volume.is_judged(snapshot.proposed().is_some()),
            ..row(volume, details, region)
        });
        report
            .steps
            .extend(rows.last().map(|row| row.volume_name.clone()).zip(step));
    }
    report.map = VolumeMap {
        volumes: rows,
        warnings,
        namespaces_may_be_hidden: snapshot.gaps.of_namespaces().is_some(),
        drain: findings.drain,
    };
    report
}

/// What the volume and its own document say.
fn row(volume: Volume, details: Option<&VolumeDetails>, region: Option<&str>) -> Row {
    let namespace = volume.namespace();
    let (page, capacity) = match volume.form {
        Form::Csi(csi) => (
            Some(Page::Csi {
                id: &csi.id,
                namespace,
            }),
            0,
        ),
        Form::Dynamic(dynamic, _) => (
            Some(Page::DynamicHostVolume {
                id: &dynamic.id,
                namespace,
            }),
            dynamic.capacity_bytes,
        ),
        Form::Static(node, _) => (Some(Page::Node { id: &node.id }), 0),
        Form::Forgotten(..) | Form::Absent { .. } => (None, 0),
    };
    let strongest = volume.wants.iter().min_by_key(|want| !want.is_standby());
    let is_only_kept = volume.status == Status::Idle && !volume.is_needed();
    Row {
        ui_path: page.map(|page| page.path(region)),
        host_path: host_path(&volume, details).map(Into::into),
        name: volume.csi().and_then(|csi| known(&csi.name)),
        external_id: volume.csi().and_then(|csi| known(&csi.external_id)),
        capacity_bytes: Some(details.map_or(capacity, |details| details.capacity))
            .filter(|&bytes| bytes > 0),
        kept_because: strongest.filter(|_| is_only_kept).and_then(Want::why_kept),
        created_at: volume.created_at(),
        doubt: volume.doubt.as_ref().map(|gap| gap.cause.clone()),
        may_have_hidden_user: volume
            .doubt
            .is_some_and(|gap| gap.part == Part::HiddenNamespaces),
        kind: volume.kind,
        volume_name: volume.name,
        source: volume.source,
        index: volume.index,
        namespace: volume.namespace,
        volume_id: volume.id.map(Into::into),
        node_id: volume.node_id.map(Into::into),
        status: volume.status,
        hint: volume.hint,
        allocations: volume.users,
        wanted_by: volume.wants,
        ..Row::default()
    }
}

fn csi_details(details: &VolumeDetails) -> CsiDetails {
    CsiDetails {
        plugin_id: details.plugin_id.clone(),
        external_id: details.external_id.clone(),
        schedulable: details.schedulable,
        context: details.context.clone(),
    }
}
