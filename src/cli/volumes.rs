//! The `volumes` command. Unlike the server, it acts for its user, with the `nomad` CLI's variables.

use std::{
    io::{IsTerminal, stdout},
    process::ExitCode,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::ArgMatches;
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use indicatif::ProgressBar;

use super::{Failure, check, flags, job_file, print, report, settings, sources::Sources, table};
use crate::{
    error::Error,
    lookup::Lookups,
    nomad::{Caller, Client, TOKEN},
    text::is_control,
    upstream::Upstreams,
    volumes::{Code, Mapper, Selection, VolumeMap},
};

const PROGRESS_AFTER: Duration = Duration::from_millis(400);

pub fn run(mut sources: Sources, arguments: &ArgMatches) -> Result<ExitCode, Failure> {
    let argument = |name| arguments.get_one::<String>(name).cloned();
    let upstream = settings::upstream_settings(&mut sources);
    let credentials = credentials(&mut sources, arguments);
    let colour =
        stdout().is_terminal() && sources.variable("NO_COLOR").is_none() && sources.variable("TERM") != Some("dumb");
    let mut region = sources.value(&flags::REGION);
    let mut selection = Selection {
        namespace: sources.value(&flags::NAMESPACE).unwrap_or_else(|| "default".into()),
        job: argument("job"),
        alloc: argument("alloc"),
        node: argument("node"),
        volume: argument("volume"),
    };
    sources.finish(())?;

    let proposal = argument("job-file").as_deref().map(job_file::read).transpose()?;
    if let Some(job) = &proposal {
        selection.job = job.id.clone();
        selection.namespace = job.namespace.clone().filter(|name| !name.is_empty()).unwrap_or(selection.namespace);
        // To Nomad, a job's "global" means whichever region it is sent to.
        region = job.region.clone().filter(|name| !name.is_empty() && name != "global").or(region);
        if selection.namespace == "*" {
            return Err("the job names no namespace, and * is none; give --namespace".to_owned().into());
        }
    }
    let is_proposal = proposal.is_some();
    let client = Client { upstreams: Upstreams::new(upstream)?, caller: Caller::new(&credentials, region) };
    let mapper = Mapper::new(Lookups::new());
    let map = super::runtime(1)?.block_on(with_progress(mapper.map(&client, &selection, proposal)));
    let map = map.map_err(|error| match error {
        Error::Forbidden(_) if !client.caller.has_token() => format!("{error}; set NOMAD_TOKEN"),
        Error::Forbidden(_) => format!("{error}; check NOMAD_TOKEN"),
        _ => error.to_string(),
    })?;

    let (unmatched, warnings): (Vec<_>, Vec<_>) =
        map.warnings.iter().partition(|warning| warning.code == Code::NoMatch);
    if is_proposal {
        let region =
            client.caller.region.as_ref().map_or("the agent's own region".into(), |name| format!("region {name:?}"));
        report(&format!(
            "checked job {:?} in namespace {:?} of {region}",
            selection.job.as_deref().unwrap_or_default(),
            selection.namespace
        ));
    }
    if unmatched.is_empty() {
        print(&if arguments.get_flag("json") {
            json(&map)
        } else {
            text(&map, &selection, colour, !arguments.get_flag("check"))
        })?;
    }
    warnings.iter().for_each(|warning| report(&format!("warning: {}", warning.message)));
    match unmatched.first() {
        Some(warning) => Err(warning.message.clone().into()),
        None if arguments.get_flag("check") => check::run(&map, is_proposal, arguments.get_flag("strict")),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn credentials(sources: &mut Sources, arguments: &ArgMatches) -> HeaderMap {
    let basic = sources.variable("NOMAD_HTTP_AUTH").map(|auth| {
        let (user, password) = auth.split_once(':').unwrap_or((auth, ""));
        format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
    });
    let mut headers = HeaderMap::new();
    headers.extend(basic.and_then(|basic| Some((AUTHORIZATION, HeaderValue::try_from(basic).ok()?))));
    match sources.variable("NOMAD_TOKEN").map(HeaderValue::try_from) {
        Some(Ok(token)) => _ = headers.insert(TOKEN, token),
        Some(Err(_)) => sources.complain("NOMAD_TOKEN holds a control character"),
        None => {}
    }
    let given = arguments.get_many::<String>("header").into_iter().flatten().map(|line| header(line));
    match given.collect::<Result<HeaderMap, String>>() {
        Ok(given) => headers.extend(given),
        Err(problem) => sources.complain(format!("--header: {problem}")),
    }
    headers
}

/// No message repeats the value.
fn header(line: &str) -> Result<(HeaderName, HeaderValue), String> {
    let (name, value) = line.split_once(':').ok_or("write it like 'Name: value'")?;
    let name = settings::credential_header(name.trim())?;
    let value = value.trim().parse().map_err(|_| format!("the value of {name} holds a control character"))?;
    Ok((name, value))
}

/// The spinner draws itself only on a terminal.
async fn with_progress<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(result) = tokio::time::timeout(PROGRESS_AFTER, &mut work).await {
        return result;
    }
    let spinner = ProgressBar::new_spinner().with_message("Reading jobs, allocations and volumes from Nomad");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let result = work.await;
    spinner.finish_and_clear();
    result
}

/// JSON escapes only some control characters itself.
fn json(map: &VolumeMap) -> String {
    let escape = |c: char| if is_control(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    map.to_json().chars().map(escape).chain(["\n".into()]).collect()
}

fn text(map: &VolumeMap, selection: &Selection, colour: bool, with_problems: bool) -> String {
    if map.volumes.is_empty() {
        return format!("No volumes to show in namespace {:?}.\n", selection.namespace);
    }
    let details: String = map.volumes.iter().filter(|_| selection.wants_details()).map(table::details).collect();
    table::table(map, colour) + &details + &table::footnotes(map, with_problems)
}
