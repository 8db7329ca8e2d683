//! The `volumes` command. Unlike the server, it acts for its user, with the `nomad` CLI's
//! variables.

use std::{
    io::{IsTerminal, stdout},
    process::ExitCode,
    time::Duration,
};

use bytesize::ByteSize;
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
    base::{error::Error, text::is_control},
    field::lookup::Lookups,
    limit::memory::Memory,
    nomad::{Caller, Client, Job},
    upstream::{Address, ForwardProxySettings, Upstreams},
    volumes::{
        self, Code, Connection, Filter, NamedPlugin, Proposal, Request, Status, VolumeMap, Wishes,
        prometheus, script,
    },
};

const PROGRESS_AFTER: Duration = Duration::from_millis(400);

pub fn run(mut sources: Sources, arguments: &ArgMatches) -> Result<ExitCode, Failure> {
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
        files: values(arguments, "var-file"),
        flags: values(arguments, "var"),
    };
    let credentials = credentials::read(&mut sources, arguments);
    let caller = Caller::new(credentials.headers.clone(), sources.value(&flags::REGION));
    let colour = has_colour(&sources);
    let mut request = request(&mut sources, arguments, &credentials);
    let wants_script = arguments.get_flag("commands");
    let expected = arguments
        .get_one::<String>("expect")
        .and_then(|text| one_status(&mut sources, text));
    sources.finish(())?;

    if wants_script && credentials.are_unknown_to_the_shell {
        report(
            "warning: the script holds no credentials; run it with NOMAD_TOKEN, and NOMAD_HTTP_AUTH if need be",
        );
    }
    let memory = Memory::unlimited();
    let lookups = Lookups::new(&memory);
    let mut client = Client::new(Upstreams::new(upstream, memory)?, caller);
    let runtime = super::runtime(1)?;

    if let Some(name) = arguments.get_one::<String>("job-file") {
        let file = runtime.block_on(job_file::read(
            name,
            &variables,
            &client,
            &request.filter.namespace,
        ))?;
        let document = file.document.clone();
        let preserves_counts = file.preserves_counts || arguments.get_flag("preserve-counts");
        request.job_file = Some(Proposal {
            job: select_job_of(file, &mut request.filter, &mut client.caller)?,
            document,
            preserves_counts,
            may_move_replicas: arguments.get_flag("allow-replicas-move"),
        });
    }

    let found = runtime
        .block_on(with_progress(volumes::map(&client, &lookups, &request)))
        .map_err(|error| match error {
            Error::Forbidden(_) if !client.caller.has_token() => {
                format!("{error}; set NOMAD_TOKEN")
            }
            Error::Forbidden(_) if arguments.contains_id("token") => {
                format!("{error}; check --token")
            }
            Error::Forbidden(_) => format!("{error}; check NOMAD_TOKEN"),
            _ => error.to_string(),
        })?;

    let map = &found.map;
    let (unmatched, warnings): (Vec<_>, Vec<_>) = map
        .warnings
        .iter()
        .partition(|warning| warning.code == Code::NoMatch);
    if unmatched.is_empty() {
        let output = if arguments.get_flag("json") {
            json(map)
        } else if arguments.get_flag("prometheus") {
            prometheus::encode(&found)
        } else if wants_script {
            script::encode(&found)
        } else {
            text(map, &request.filter, colour, !arguments.get_flag("check"))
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
        return check::expect(&found, expected, arguments.get_flag("strict"));
    }
    match unmatched.first() {
        Some(warning) => Err(warning.message.clone().into()),
        None if arguments.get_flag("check") => check::run(&found, arguments.get_flag("strict")),
        None => check::drain(&found, arguments.get_flag("strict")),
    }
}

/// This also gives a switch's value, as text.
fn values(arguments: &ArgMatches, name: &str) -> Vec<String> {
    let raw = arguments.get_raw(name).into_iter().flatten();
    raw.map(|value| value.to_string_lossy().into()).collect()
}

fn request(sources: &mut Sources, arguments: &ArgMatches, credentials: &Credentials) -> Request {
    let all = |name: &str| values(arguments, name);
    let argument = |name| all(name).pop();
    let filter = Filter::parse(sources.value(&flags::NAMESPACE), all);
    let filter = filter
        .map_err(|problem| sources.complain(format!("--status: {problem}")))
        .unwrap_or_default();
    let plugin = argument("plugin").map(|id| NamedPlugin {
        id,
        capacity: argument("capacity"),
    });
    let is_size = |text: &str| text.trim().parse().is_ok_and(|size: ByteSize| size.0 > 0);
    if let Some(size) = argument("capacity").filter(|size| !is_size(size)) {
        sources.complain(format!(
            "--capacity: {size:?} is not a size; write it like 500MB or 10GiB"
        ));
    }
    let wants_script = arguments.get_flag("commands");
    match filter.statuses[..] {
        [Status::Unused] if plugin.is_some() => sources.complain("--plugin needs --status missing"),
        _ if !wants_script => {}
        [] | [Status::Missing] => {}
        [Status::Unused] if filter.names_a_job_or_volume() => {}
        [Status::Unused] => sources
            .complain("--commands with --status unused needs --job or --volume, so that it cannot sweep a cluster"),
        _ => sources.complain("--commands needs either --status missing or --status unused"),
    }
    // Metrics are written again and again, and a plan is too costly for that.
    let asks_scheduler =
        arguments.get_flag("strict") || (filter.is_drain && !arguments.get_flag("prometheus"));
    let has_subject = filter.names_a_job_or_volume() || arguments.contains_id("job-file");
    let commands = (wants_script || (arguments.get_flag("json") && has_subject)).then(|| Wishes {
        connection: Connection {
            is_direct: true,
            address: None,
            tls_flags: tls_flags(sources),
            has_login: credentials.has_login_in_nomad_addr,
        },
        plugin,
        plans_nodes: wants_script || asks_scheduler,
    });
    Request {
        filter,
        job_file: None,
        asks_scheduler,
        commands,
    }
}

fn one_status(sources: &mut Sources, text: &str) -> Option<Status> {
    match volumes::parse_statuses(text).as_deref() {
        Ok(&[status]) => return Some(status),
        Ok(_) => sources.complain("--expect takes one status"),
        Err(problem) => sources.complain(format!("--expect: {problem}")),
    }
    None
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
    filter: &mut Filter,
    caller: &mut Caller,
) -> Result<Job, String> {
    let id = file.id.clone();
    let mut others = file.regions();
    filter.namespace = file.namespace.clone().unwrap_or(filter.namespace.clone());
    if filter.namespace == "*" {
        return Err("the job names no namespace, and * is none; give --namespace".into());
    }
    for alias in file.untyped() {
        report(&format!(
            "warning: volume {alias:?} is checked as a host volume, but Nomad drops it unless it has a Type"
        ));
    }
    let (region, job) = file.in_region(caller.region.take());
    let region_name = region
        .as_ref()
        .map_or("the agent's own region".into(), |name| {
            format!("region {name:?}")
        });
    report(&format!(
        "checking job {id:?} in namespace {:?} of {region_name}",
        filter.namespace
    ));
    others.retain(|name| Some(name) != region.as_ref());
    if !others.is_empty() {
        report(&format!(
            "warning: the job also runs in {}; check each with --region",
            others.join(", ")
        ));
    }
    filter.job = Some(id);
    caller.region = region;
    Ok(job)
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
    // Its keys are all strings, so this cannot fail.
    serde_json::to_string(map)
        .unwrap_or_default()
        .chars()
        .map(escape)
        .chain(["\n".into()])
        .collect()
}

fn text(map: &VolumeMap, filter: &Filter, colour: bool, with_problems: bool) -> String {
    if map.volumes.is_empty() {
        return format!("No volumes to show in namespace {:?}.\n", filter.namespace);
    }
    let mut text = table::table(map, colour);
    if filter.wants_details() {
        text.extend(map.volumes.iter().map(table::details));
    }
    text + &table::footnotes(map, with_problems)
}
