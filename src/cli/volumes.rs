//! The `volumes` command. Unlike the server, it acts for its user, with the `nomad` CLI's
//! variables.

use std::{
    io::{IsTerminal, stdout},
    process::ExitCode,
    time::Duration,
};

use clap::ArgMatches;
use indicatif::ProgressBar;

use super::{
    Failure, check,
    credentials::{self, Credentials},
    flags, job_file, print, report, settings,
    sources::{self, Sources},
    table,
};
use crate::{
    base::{
        error::{Error, with_causes},
        text::is_control,
    },
    field::lookup::Lookups,
    nomad::{Caller, Client},
    upstream::{Address, ForwardProxySettings, Upstreams},
    volumes::{
        self, Code, Connection, Kind, Mapper, NamedPlugin, Proposal, Selection, Status, VolumeMap,
        prometheus,
    },
};

const PROGRESS_AFTER: Duration = Duration::from_millis(400);

pub fn run(mut sources: Sources, arguments: &ArgMatches) -> Result<ExitCode, Failure> {
    let all = |name| {
        arguments
            .get_many::<String>(name)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    };
    let mut upstream =
        settings::upstream_settings(&mut sources, |text| Address::split_login(text).1);
    let either_case = |name: &str| {
        sources
            .variable(name)
            .or(sources.variable(&name.to_lowercase()))
            .unwrap_or_default()
            .into()
    };
    upstream.forward_proxies =
        ForwardProxySettings(["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].map(either_case));
    let variables = job_file::Variables {
        environment: sources.variables_with("NOMAD_VAR_"),
        files: all("var-file"),
        flags: all("var"),
    };
    let credentials = credentials::read(&mut sources, arguments);
    let caller = Caller::new(&credentials.headers, sources.value(&flags::REGION));
    let colour = has_colour(&sources);
    let mut selection = selection(&mut sources, arguments, &credentials);
    let expected = arguments
        .get_one::<String>("expect")
        .and_then(|text| one_status(&mut sources, text));
    sources.finish(())?;

    if selection.has_commands && credentials.are_unknown_to_the_shell {
        report(
            "warning: the script holds no credentials; run it with NOMAD_TOKEN, and NOMAD_HTTP_AUTH if need be",
        );
    }
    let mut client = Client::new(Upstreams::new(upstream)?, caller);
    let runtime = super::runtime(1)?;
    let mut proposal = None;
    if let Some(name) = arguments.get_one::<String>("job-file") {
        let file = runtime.block_on(job_file::read(
            name,
            &variables,
            &client,
            &selection.namespace,
        ))?;
        proposal = Some(select_job_of(file, &mut selection, &mut client.caller)?);
    }
    let is_proposal = proposal.is_some();
    let mapper = Mapper::new(Lookups::new());
    let map = runtime
        .block_on(with_progress(mapper.map(&client, &selection, proposal)))
        .map_err(|error| match error {
            Error::Forbidden(_) if !client.caller.has_token() => {
                format!("{error}; set NOMAD_TOKEN")
            }
            Error::Forbidden(_) if arguments.contains_id("token") => {
                format!("{error}; check --token")
            }
            Error::Forbidden(_) => format!("{error}; check NOMAD_TOKEN"),
            _ => with_causes(&error),
        })?;

    let (unmatched, warnings): (Vec<_>, Vec<_>) = map
        .warnings
        .iter()
        .partition(|warning| warning.code == Code::NoMatch);
    if unmatched.is_empty() {
        let output = if arguments.get_flag("json") {
            json(&map)
        } else if arguments.get_flag("prometheus") {
            prometheus::encode(&map)
        } else if selection.has_commands {
            volumes::script(&map)
        } else {
            text(&map, &selection, colour, !arguments.get_flag("check"))
        };
        print(&output)?;
    }
    warnings
        .iter()
        .for_each(|warning| report(&format!("warning: {}", warning.message)));
    if let Some(expected) = expected {
        unmatched
            .iter()
            .for_each(|warning| report(&warning.message));
        return check::expect(&map, expected, arguments.get_flag("strict"));
    }
    match unmatched.first() {
        Some(warning) => Err(warning.message.clone().into()),
        None if selection.is_drain => check::drain(&map, arguments.get_flag("strict")),
        None if arguments.get_flag("check") => {
            check::run(&map, is_proposal, arguments.get_flag("strict"))
        }
        None => Ok(ExitCode::SUCCESS),
    }
}

fn selection(
    sources: &mut Sources,
    arguments: &ArgMatches,
    credentials: &Credentials,
) -> Selection {
    let argument = |name| arguments.get_one::<String>(name).cloned();
    let statuses = argument("status")
        .as_deref()
        .map_or(Ok(Vec::new()), volumes::parse_statuses);
    let selection = Selection {
        namespace: sources
            .value(&flags::NAMESPACE)
            .unwrap_or_else(|| "default".into()),
        job: argument("job"),
        alloc: argument("alloc"),
        node: argument("node"),
        volume: argument("volume"),
        is_exact: arguments.get_flag("exact"),
        kind: argument("type").as_deref().and_then(Kind::parse),
        plugin: argument("plugin").map(|id| NamedPlugin {
            id,
            capacity: argument("capacity"),
        }),
        connection: Connection::Direct {
            tls_flags: tls_flags(sources),
            has_login: credentials.has_login_in_nomad_addr,
        },
        statuses: statuses
            .map_err(|problem| sources.complain(format!("--status: {problem}")))
            .unwrap_or_default(),
        has_commands: arguments.get_flag("commands"),
        // Metrics are written again and again, and a plan is too costly for that.
        asks_scheduler: arguments.get_flag("strict")
            || (arguments.contains_id("drain") && !arguments.get_flag("prometheus")),
        ..Selection::default()
    };
    if let Some(size) = argument("capacity").filter(|size| !is_size(size)) {
        sources.complain(format!(
            "--capacity: {size:?} is not a size; write it like 500MB or 10GiB"
        ));
    }
    match selection.statuses[..] {
        [Status::Unused] if selection.plugin.is_some() => sources.complain("--plugin needs --status missing"),
        _ if !selection.has_commands => {}
        [] | [Status::Missing] => {}
        [Status::Unused] if selection.job.is_some() || selection.volume.is_some() => {}
        [Status::Unused] => sources
            .complain("--commands with --status unused needs --job or --volume, so that it cannot sweep a cluster"),
        _ => sources.complain("--commands needs either --status missing or --status unused"),
    }
    selection.with_drain_of(argument("drain"))
}

fn one_status(sources: &mut Sources, text: &str) -> Option<Status> {
    match volumes::parse_statuses(text).as_deref() {
        Ok(&[status]) => return Some(status),
        Ok(_) => sources.complain("--expect takes one status"),
        Err(problem) => sources.complain(format!("--expect: {problem}")),
    }
    None
}

/// As Nomad spells sizes.
fn is_size(text: &str) -> bool {
    let text = text.trim().to_lowercase();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - unit.len()];
    let prefix = unit.trim_start();
    let prefix = prefix.strip_suffix('b').unwrap_or(prefix);
    let prefixes = ["", "k", "m", "g", "t", "p", "ki", "mi", "gi", "ti", "pi"];
    number.parse().is_ok_and(|number: f64| number > 0.0) && prefixes.contains(&prefix)
}

/// The TLS settings that the `nomad` CLI would not find in its own variables, as flags without
/// their dashes.
fn tls_flags(sources: &Sources) -> Vec<String> {
    let mut words = Vec::new();
    for flag in flags::TLS_FILES {
        // A script may run in another folder.
        let path = sources
            .own_text(flag)
            .and_then(|path| std::path::absolute(path).ok());
        words.extend(path.map(|path| {
            format!(
                "{}={}",
                flag.name,
                volumes::shell_word(&path.to_string_lossy())
            )
        }));
    }
    let name = sources.own_text(&flags::TLS_SERVER_NAME);
    words.extend(name.map(|name| {
        format!(
            "{}={}",
            flags::TLS_SERVER_NAME.name,
            volumes::shell_word(name)
        )
    }));
    if sources
        .own_text(&flags::TLS_SKIP_VERIFY)
        .and_then(sources::boolean)
        == Some(true)
    {
        words.push(flags::TLS_SKIP_VERIFY.name.into());
    }
    words
}

/// Selects the file's job, namespace and region, and reports which they are.
fn select_job_of(
    file: job_file::JobFile,
    selection: &mut Selection,
    caller: &mut Caller,
) -> Result<Proposal, String> {
    let id = file.id.clone();
    let mut others = file.regions();
    selection.namespace = file
        .namespace
        .clone()
        .unwrap_or(selection.namespace.clone());
    if selection.namespace == "*" {
        return Err("the job names no namespace, and * is none; give --namespace".into());
    }
    for alias in file.untyped() {
        report(&format!(
            "warning: volume {alias:?} is checked as a host volume, but Nomad drops it unless it has a Type"
        ));
    }
    let document = file.document.clone();
    let (region, job) = file.in_region(caller.region.take());
    let region_name = region
        .as_ref()
        .map_or("the agent's own region".into(), |name| {
            format!("region {name:?}")
        });
    report(&format!(
        "checking job {id:?} in namespace {:?} of {region_name}",
        selection.namespace
    ));
    others.retain(|name| Some(name) != region.as_ref());
    if !others.is_empty() {
        report(&format!(
            "warning: the job also runs in {}; check each with --region",
            others.join(", ")
        ));
    }
    selection.job = Some(id);
    caller.region = region;
    Ok(Proposal { job, document })
}

fn has_colour(sources: &Sources) -> bool {
    let is_set = |name| sources.variable(name).is_some();
    let suits =
        stdout().is_terminal() && !is_set("NO_COLOR") && sources.variable("TERM") != Some("dumb");
    !is_set("NOMAD_CLI_NO_COLOR") && (suits || is_set("NOMAD_CLI_FORCE_COLOR"))
}

/// The spinner draws itself only on a terminal.
async fn with_progress<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(result) = tokio::time::timeout(PROGRESS_AFTER, &mut work).await {
        return result;
    }
    let spinner =
        ProgressBar::new_spinner().with_message("Reading jobs, allocations and volumes from Nomad");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let result = work.await;
    spinner.finish_and_clear();
    result
}

/// JSON escapes only some control characters itself.
fn json(map: &VolumeMap) -> String {
    let escape = |c: char| {
        if is_control(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    map.to_json()
        .chars()
        .map(escape)
        .chain(["\n".into()])
        .collect()
}

fn text(map: &VolumeMap, selection: &Selection, colour: bool, with_problems: bool) -> String {
    if map.volumes.is_empty() {
        return format!(
            "No volumes to show in namespace {:?}.\n",
            selection.namespace
        );
    }
    let mut text = table::table(map, colour);
    if selection.wants_details() {
        text.extend(map.volumes.iter().map(table::details));
    }
    text + &table::footnotes(map, with_problems)
}
