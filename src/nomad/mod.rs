//! Typed, paginated reads from Nomad, with the caller's credentials and no others.

mod caller;
mod scheduler_types;
mod timestamp;
mod types;
mod volume_request;
mod volume_types;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, FuturesUnordered},
};
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

pub use self::{
    caller::{Caller, Scope, TOKEN, caller_id},
    scheduler_types::*,
    timestamp::Timestamp,
    types::*,
    volume_request::*,
    volume_types::*,
};
use crate::{
    base::error::{Error, GatewayRefusal, with_causes},
    limit::{CallerId, memory},
    upstream::{Delivery, Sending, Upstreams, Use},
    wire::body::{self, Body},
};

/// About half a million allocations.
const MAX_PAGE: usize = 512 << 20;
/// Nomad warns about a job of 512 KiB, so this is far above real use.
const MAX_OBJECT: usize = 10 << 20;
/// What a read is counted as before its answer comes.
const USUAL_READ: usize = 16 << 10;
/// What a volume, allocation or job takes while a map is made, as measured on 10,000 of the first
/// two.
pub const BYTES_PER_ENTRY: usize = 3 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// The pauses before each retry of a document that was only just created, in milliseconds. Together
/// they stay well within the second for which an event line waits.
const PAUSES_FOR_A_NEW_DOCUMENT: [u64; 5] = [2, 8, 30, 80, 200];

pub type Parameters<'a> = &'a [(&'a str, &'a str)];

/// How many reads [`read_each`] runs at once.
const READS_AT_ONCE: usize = 8;

enum Read<'a> {
    Object,
    List,
    /// A POST with this JSON, which changes nothing.
    Question(String),
    /// With [`Sending::is_at_nomad`].
    Lookup(&'a AtomicBool),
}

#[derive(Clone, Debug)]
pub enum ReadError {
    /// Denied by this gateway, or else by Nomad's ACLs.
    Denied(Option<GatewayRefusal>),
    /// With the answer's text.
    NotFound(String),
    /// This version of Nomad has no such thing.
    Unsupported,
    /// A gateway may let only GET through.
    NotAllowed,
    Failed(Error),
}

impl ReadError {
    /// For a warning. `capability` is what a denied read needs.
    pub fn cause(&self, capability: &str) -> String {
        match self {
            Self::Denied(Some(refusal)) => refusal.to_string(),
            Self::Denied(None) => format!("this token lacks {capability}"),
            Self::NotFound(_) => "the answer was 404".into(),
            Self::Unsupported => "this Nomad is too old for that".into(),
            Self::NotAllowed => "the answer was 405".into(),
            Self::Failed(error) => error.to_string(),
        }
    }
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Clone)]
pub struct Client {
    pub upstreams: Arc<Upstreams>,
    pub caller: Caller,
    /// It grows with each list that is read for a map.
    pub map_memory: Option<Arc<Mutex<memory::Permit>>>,
    agents_region: OnceCell<Option<String>>,
}

impl Client {
    pub fn new(upstreams: Arc<Upstreams>, caller: Caller) -> Self {
        Self {
            upstreams,
            caller,
            map_memory: None,
            agents_region: OnceCell::new(),
        }
    }

    /// A client with the credentials of this request.
    pub fn of(upstreams: &Arc<Upstreams>, uri: &Uri, headers: &HeaderMap, id: CallerId) -> Self {
        Self::new(
            upstreams.clone(),
            Caller::of(uri, headers, &upstreams.credential_headers, id),
        )
    }

    /// `path` is below `/v1/`, and already escaped.
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        parameters: Parameters<'_>,
    ) -> Result<T, ReadError> {
        parse(path, &self.read(path, parameters, Read::Object).await?)
    }

    /// For a question that needs a body. Nomad takes it as a POST, and changes nothing.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        parameters: Parameters<'_>,
        json: String,
    ) -> Result<T, ReadError> {
        let response = self.read(path, parameters, Read::Question(json)).await?;
        if response.status() == StatusCode::METHOD_NOT_ALLOWED {
            return Err(ReadError::NotAllowed);
        }
        parse(path, &response)
    }

    /// A read that a response waits for.
    ///
    /// `announced_at` is the index at which an event says that the document was created. Nomad
    /// publishes an event a few milliseconds before its document can be read, and a 404 with a
    /// lower index shows that.
    pub async fn look_up<T: DeserializeOwned>(
        &self,
        path: &str,
        namespace: &str,
        announced_at: Option<u64>,
        is_at_nomad: &AtomicBool,
    ) -> Result<T, ReadError> {
        let mut pauses = PAUSES_FOR_A_NEW_DOCUMENT.into_iter();
        loop {
            let response = self
                .read(path, &[("namespace", namespace)], Read::Lookup(is_at_nomad))
                .await?;
            let is_behind =
                index(response.headers()).is_some_and(|index| Some(index) < announced_at);
            match pauses.next() {
                Some(millis) if is_behind && response.status() == StatusCode::NOT_FOUND => {
                    tokio::time::sleep(Duration::from_millis(millis)).await;
                }
                _ => return parse(path, &response),
            }
        }
    }

    /// Whatever region the caller has named.
    pub async fn agents_region(&self) -> Option<String> {
        self.agents_region
            .get_or_init(|| self.find_agents_region())
            .await
            .clone()
    }

    async fn find_agents_region(&self) -> Option<String> {
        let mut client = self.clone();
        client.caller.region = None;
        let mut regions: Vec<String> = client.get("regions", &[]).await.ok()?;
        if regions.len() == 1 {
            return regions.pop();
        }
        // Any token may ask for a leader, and the agent's own region is the one with the agent's leader.
        let own: String = client.get("status/leader", &[]).await.ok()?;
        let leader_of = async |region: String| {
            let leader = client
                .get::<String>("status/leader", &[("region", &region)])
                .await;
            (leader, region)
        };
        let mut answers: FuturesUnordered<_> = regions.into_iter().map(&leader_of).collect();
        while let Some((leader, region)) = answers.next().await {
            if leader.is_ok_and(|leader| leader == own) {
                return Some(region);
            }
        }
        None
    }

    /// A list's `X-Nomad-Index`, at the cost of one entry.
    pub async fn index_of(
        &self,
        path: &str,
        parameters: Parameters<'_>,
    ) -> Result<Option<u64>, ReadError> {
        let parameters = [parameters, &[("per_page", "1")]].concat();
        let page = self.read(path, &parameters, Read::List).await?;
        check_status(path, &page)?;
        Ok(index(page.headers()))
    }

    /// Follows page tokens, but asks for no page size: pages are not one snapshot, and an entry
    /// that slipped between two could make a volume look unused.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<T>, ReadError> {
        let mut entries = Vec::new();
        let mut tokens: Vec<String> = Vec::new();
        loop {
            let mut parameters = parameters.to_vec();
            parameters.extend(tokens.last().map(|token| ("next_token", token.as_str())));
            let response = self.read(path, &parameters, Read::List).await?;
            check_status(path, &response)?;
            // A Nomad without dynamic host volumes answers their list with no body at all.
            if response.body().is_empty() && parameters.contains(&("type", HOST)) {
                return Err(ReadError::Unsupported);
            }
            let page = parse::<Option<Vec<T>>>(path, &response)?.unwrap_or_default();
            self.count_entries(page.len())?;
            entries.extend(page);
            let token = response
                .headers()
                .get("x-nomad-nexttoken")
                .filter(|next| !next.is_empty());
            match token.map(|token| String::from_utf8_lossy(token.as_bytes()).into_owned()) {
                None => return Ok(entries),
                Some(token) if tokens.contains(&token) => {
                    return Err(failed(path, "its pages run in a circle"));
                }
                Some(token) => tokens.push(token),
            }
        }
    }

    pub async fn volume<T: DeserializeOwned>(
        &self,
        kind: Kind,
        namespace: &str,
        id: &str,
    ) -> Result<T, ReadError> {
        let path = format!("volume/{}/{}", kind.name(), escape(id));
        self.get(&path, &[("namespace", namespace)]).await
    }

    /// `None` where Nomad itself says that it has no such volume. A gateway's 404 is an error.
    pub async fn host_volume<T: DeserializeOwned>(
        &self,
        namespace: &str,
        id: &str,
    ) -> Result<Option<T>, ReadError> {
        match self.volume(Kind::Host, namespace, id).await {
            Err(ReadError::NotFound(text)) if text == "volume not found" => Ok(None),
            read => read.map(Some),
        }
    }

    /// A map that cannot fit into the memory limit is given up while it is still small.
    pub fn count_entries(&self, entries: usize) -> Result<(), Error> {
        let Some(mut permit) = self.map_memory.as_ref().map(|permit| permit.lock()) else {
            return Ok(());
        };
        let bytes = permit.claim().amount + entries * BYTES_PER_ENTRY;
        permit
            .try_resize(bytes)
            .then_some(())
            .ok_or(Error::ListsTooLarge)
    }

    /// Reads the whole answer, whatever its status.
    async fn read(
        &self,
        path: &str,
        parameters: Parameters<'_>,
        kind: Read<'_>,
    ) -> Result<Response<Vec<u8>>, ReadError> {
        let region = self
            .caller
            .region
            .as_deref()
            .map(|region| ("region", region));
        let all = parameters
            .iter()
            .copied()
            .chain(region)
            .chain(self.caller.stale.then_some(("stale", "true")));
        let query: Vec<String> = all
            .map(|(name, value)| format!("{name}={}", escape(value)))
            .collect();
        let target = format!(
            "/v1/{path}{}{}",
            if query.is_empty() { "" } else { "?" },
            query.join("&")
        );
        let caller = self.caller.id;
        let max_bytes = if matches!(kind, Read::List) {
            MAX_PAGE
        } else {
            MAX_OBJECT
        };
        let mut request = Request::get(target)
            .body(Body::default())
            .map_err(|error| failed(path, error))?;
        *request.headers_mut() = self.caller.headers.clone();
        let mut sending = Sending::new(Use::Short, caller, Delivery::READ);
        match kind {
            Read::Question(json) => {
                *request.method_mut() = Method::POST;
                *request.body_mut() = body::full(json);
                sending.delivery = Delivery::Once;
            }
            Read::Lookup(is_at_nomad) => {
                sending.usage = Use::Own;
                sending.is_at_nomad = Some(is_at_nomad);
            }
            Read::Object | Read::List => {}
        }
        let reading = async {
            let mut permit = self
                .upstreams
                .memory
                .limiter
                .take(memory::Use::Read, caller, USUAL_READ)
                .await?;
            let (head, mut answer) = self
                .upstreams
                .send(&mut request, sending)
                .await?
                .into_parts();
            let mut body = Vec::new();
            while let Some(frame) = answer.frame().await {
                let data = frame
                    .map_err(|error| failed(path, with_causes(&error)))?
                    .into_data()
                    .unwrap_or_default();
                let length = body.len() + data.len();
                if length > max_bytes {
                    return Err(failed(
                        path,
                        format!("it is larger than {} MB", max_bytes >> 20),
                    ));
                }
                // The buffer doubles as it grows.
                if 2 * length > permit.claim().amount && !permit.try_resize(2 * length) {
                    return Err(Error::ListsTooLarge.into());
                }
                body.extend_from_slice(&data);
            }
            Ok(Response::from_parts(head, body))
        };
        tokio::time::timeout(READ_TIMEOUT, reading)
            .await
            .map_err(|_| failed(path, "it timed out"))?
    }
}

/// Runs a few reads at a time, and gives their outcomes in order.
pub fn read_each<'a, T: Send + 'a>(
    reads: impl Iterator<Item: Future<Output = T> + Send> + Send + 'a,
) -> BoxFuture<'a, Vec<T>> {
    stream::iter(reads)
        .buffered(READS_AT_ONCE)
        .collect()
        .boxed()
}

/// An answer's `X-Nomad-Index`.
pub fn index(headers: &HeaderMap) -> Option<u64> {
    headers.get("x-nomad-index")?.to_str().ok()?.parse().ok()
}

/// Escapes one path segment or query value.
pub fn escape(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

/// The path of a job, below `/v1/`.
pub fn job_path(id: &str) -> String {
    // A job may be called `..`, which Nomad would redirect.
    format!(
        "job/{}",
        if matches!(id, "." | "..") {
            id.replace('.', "%2E")
        } else {
            escape(id).to_string()
        }
    )
}

fn check_status(path: &str, response: &Response<Vec<u8>>) -> Result<(), ReadError> {
    if response.status() == StatusCode::OK {
        return Ok(());
    }
    let text: String = String::from_utf8_lossy(response.body())
        .trim()
        .chars()
        .take(500)
        .collect();
    // Nomad hides a forbidden allocation behind a 500, and old versions other denials too.
    let means_denied = [
        "Unknown allocation",
        "Permission denied",
        "ACL token not found",
        "ACL token expired",
    ];
    // Nomad's ACLs answer in plain text, and never with 401 or a redirect to a sign-in page.
    let by_gateway = ReadError::Denied(Some(GatewayRefusal(response.status())));
    let is_page = response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    Err(match response.status().as_u16() {
        302 | 303 | 401 => by_gateway,
        403 if is_page => by_gateway,
        403 => ReadError::Denied(None),
        500 if means_denied.iter().any(|phrase| text.contains(phrase)) => ReadError::Denied(None),
        404 => ReadError::NotFound(text),
        status => failed(path, format!("Nomad answered {status} {text}")),
    })
}

/// serde's own message may quote the document, which is not ours to log.
fn parse<T: DeserializeOwned>(path: &str, response: &Response<Vec<u8>>) -> Result<T, ReadError> {
    check_status(path, response)?;
    serde_json::from_slice(response.body())
        .map_err(|_| failed(path, "the answer is not what Nomad sends"))
}

fn failed(path: &str, why: impl ToString) -> ReadError {
    Error::Unreadable(format!("/v1/{path}"), why.to_string()).into()
}
