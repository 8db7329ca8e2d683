//! Classifies a request, once. Pure, and it never changes the target that is forwarded.

mod query;

#[cfg(test)]
mod tests;

use std::{borrow::Cow, time::Duration};

use http::{Method, Request, Uri, Version, header};
use percent_encoding::percent_decode_str;

pub use self::query::{Query, go_bool};
use super::headers::list_header;
use crate::base::telemetry::RouteKind;

/// Nomad's default and longest wait, before its jitter of up to a sixteenth.
pub const NOMAD_MAX_WAIT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Route {
    pub treatment: Treatment,
    pub hold: Hold,
    /// A GET or HEAD that changes nothing, so that it may be sent twice.
    pub is_read: bool,
}

/// What the proxy does besides forwarding.
#[derive(Clone, Debug)]
pub enum Treatment {
    None,
    /// Under `/_enrich/`, and never forwarded.
    Own,

    /// A path where Nomad serves the UI's HTML page.
    UiPage,
    DeleteHostVolume {
        id: Box<str>,
    },
}

/// How long the request keeps its connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Brief,
    /// A blocking query.
    Watch(Watch),
    /// A snapshot or a profile, which may take minutes.
    Transfer,
    /// A file of an allocation.
    Download(Download),
    Stream,
    /// The event stream, which only some versions of Nomad count.
    Events,
    Tunnel,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Download {
    Whole,
    /// It has no end.
    Followed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Watch {
    pub index: u64,
    pub wait: Duration,
    pub probing: Probing,
}

/// Whether a watcher's turn may ask for only the first entry of its list. That costs Nomad little,
/// and still gives the index of the whole list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probing {
    Never,
    /// Only with a short wait, because a change to another entry may not end the wait.
    Briefly,
    Always,
}

impl Hold {
    pub fn is_endless(self) -> bool {
        matches!(
            self,
            Self::Stream | Self::Events | Self::Download(Download::Followed)
        )
    }
}

impl Route {
    pub fn of<B>(request: &Request<B>) -> Self {
        let method = request.method();
        let raw_path = request.uri().path();
        if raw_path
            .strip_prefix("/_enrich")
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            return Self {
                treatment: Treatment::Own,
                hold: Hold::Brief,
                is_read: false,
            };
        }
        let path = decoded_path(request.uri());
        let api_path = path.strip_prefix("/v1/").unwrap_or_default();
        let query = Query::of(request.uri());
        let reads = matches!(*method, Method::GET | Method::HEAD) && !is_action(api_path);

        let hold = if is_upgrade(request) {
            Hold::Tunnel
        } else if api_path == "event/stream" {
            Hold::Events
        } else if let Some(download) = download(api_path, query) {
            Hold::Download(download)
        } else if is_stream(api_path, query) {
            Hold::Stream
        } else if is_transfer(api_path) {
            Hold::Transfer
        } else if (reads && method == Method::GET)
            || (method == Method::POST && api_path == "jobs/statuses")
        {
            watch(api_path, query).map_or(Hold::Brief, Hold::Watch)
        } else {
            Hold::Brief
        };
        let treatment = if let Some(id) = deleted_host_volume(method, api_path) {
            Treatment::DeleteHostVolume { id: id.into() }
        } else if reads && is_ui_page(&path) {
            Treatment::UiPage
        } else {
            Treatment::None
        };
        Self {
            treatment,
            hold,
            is_read: reads && hold != Hold::Tunnel,
        }
    }

    pub fn kind(&self, is_enriched: bool) -> RouteKind {
        match (self.hold, &self.treatment) {
            (Hold::Tunnel, _) => RouteKind::Tunnel,
            (hold, _) if hold.is_endless() => RouteKind::Stream,
            (Hold::Watch(_), _) => RouteKind::Blocking,
            (_, Treatment::Own) => RouteKind::Own,
            _ if is_enriched => RouteKind::Enriched,
            (_, Treatment::UiPage) => RouteKind::UiPage,
            (_, Treatment::None | Treatment::DeleteHostVolume { .. }) => RouteKind::Passthrough,
        }
    }
}

/// Nomad routes by the percent-decoded path.
pub fn decoded_path(uri: &Uri) -> Cow<'_, str> {
    percent_decode_str(uri.path()).decode_utf8_lossy()
}

/// Some clients offer `h2c` with every request. Nomad never takes it, so it makes no tunnel.
fn is_upgrade<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_11
        && list_header(request.headers(), header::UPGRADE)
            .any(|protocol| !protocol.eq_ignore_ascii_case(b"h2c"))
        && list_header(request.headers(), header::CONNECTION)
            .any(|option| option.eq_ignore_ascii_case(b"upgrade"))
}

/// Streams are known by path, because Nomad types them like any other JSON.
fn is_stream(path: &str, query: Query) -> bool {
    matches!(path, "agent/monitor" | "agent/monitor/export")
        || (path.starts_with("client/fs/logs/") && follow(query) == Some(true))
}

fn download(path: &str, query: Query) -> Option<Download> {
    match path.strip_prefix("client/fs/")?.split_once('/')?.0 {
        "stream" if follow(query) != Some(false) => Some(Download::Followed),
        "stream" | "cat" | "readat" => Some(Download::Whole),
        _ => None,
    }
}

fn follow(query: Query) -> Option<bool> {
    go_bool(&query.get("follow")?)
}

/// Routes that are slow before their answer's head. Any other large answer is recognized by its
/// head.
fn is_transfer(path: &str) -> bool {
    path == "operator/snapshot"
        || path.starts_with("agent/pprof/")
        || (path.starts_with("client/allocation/") && path.ends_with("/snapshot"))
}

/// Routes where Nomad acts whatever the method is.
fn is_action(path: &str) -> bool {
    let on_allocation = path.strip_prefix("client/allocation/");
    path == "client/gc"
        || on_allocation.is_some_and(|rest| !rest.ends_with("/stats") && !rest.ends_with("/checks"))
        || (path.starts_with("job/") && path.ends_with("/action"))
}

/// `None` also for a `wait` that Nomad will refuse at once.
fn watch(path: &str, query: Query) -> Option<Watch> {
    let index = query
        .get("index")
        .filter(|digits| !digits.starts_with('+'))?
        .parse()
        .ok()
        .filter(|&index| index > 0)?;
    let wait = query
        .value("wait")
        .map_or(Some(Duration::ZERO), |wait| query::go_duration(&wait))?;
    let probing = match path {
        "allocations" | "evaluations" | "deployments" | "nodes" => Probing::Always,
        // Nomad watches only the summaries of the jobs that it lists.
        "jobs" => Probing::Briefly,
        _ => Probing::Never,
    };
    Some(Watch {
        probing,
        index,
        wait: if wait.is_zero() {
            NOMAD_MAX_WAIT
        } else {
            wait.min(NOMAD_MAX_WAIT)
        },
    })
}

/// Nomad takes the first segment that isn't empty, and ignores the rest.
fn deleted_host_volume<'a>(method: &Method, path: &'a str) -> Option<&'a str> {
    if method != Method::DELETE {
        return None;
    }
    let rest = path.strip_prefix("volume/host/")?;
    rest.split('/').find(|segment| !segment.is_empty())
}

fn is_ui_page(path: &str) -> bool {
    let is_file = |rest: &str| {
        ["assets/", "fonts/", "images/", "favicon.", "robots.txt"]
            .iter()
            .any(|start| rest.starts_with(start))
    };
    path.strip_prefix("/ui/").is_some_and(|rest| !is_file(rest))
}
