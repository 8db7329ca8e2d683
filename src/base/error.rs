//! What can go wrong, and who is at fault for each.

use http::StatusCode;

/// The status with which something other than Nomad's ACLs refused a read of our own.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error(
    "something in front of Nomad refused the read with {0}; a gateway's header must be named with \
     --credential-header, or given to `volumes` with --header, and the Task API socket wants a token"
)]
pub struct GatewayRefusal(pub StatusCode);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Gateway(GatewayRefusal),
    #[error("{0}")]
    NotFound(String),
    #[error("this route answers only GET and HEAD")]
    MethodNotAllowed,
    #[error("{0}")]
    Conflict(String),
    #[error(
        "the {0} connections for streams are taken, or this caller has its share of them; to allow more, \
         raise Nomad's limits.http_max_conns_per_client, then --max-upstream-connections"
    )]
    TooManyStreams(usize),
    #[error(
        "this proxy has no room for another request of this caller; raise its limit on memory or on open files, or run another proxy"
    )]
    Full,
    #[error("waited {seconds} seconds in vain for {shortage}")]
    QueueTimeout {
        seconds: u64,
        shortage: &'static str,
    },
    #[error(
        "Nomad's answers are too large for the memory that this proxy has free; raise the container's limit or \
         --memory-limit, or use `nomad-enrich volumes`"
    )]
    ListsTooLarge,
    /// With each upstream that was tried, and why it gave no answer.
    #[error("cannot reach Nomad at {0}")]
    Unreachable(String),
    /// With what that is, and why.
    #[error("cannot read {0}: {1}")]
    Unreadable(String, String),
    #[error("{0}")]
    BadAnswer(String),
    #[error("not ready: {0}")]
    NotReady(String),
    #[error(
        "this request came back to the proxy that sent it: the upstream is the proxy itself, \
         probably from an exported NOMAD_ADDR; start it with --upstream set to Nomad's own address"
    )]
    Loop,
}

impl Error {
    pub fn broken_request(cause: &(dyn std::error::Error + 'static)) -> Self {
        Self::BadRequest(format!(
            "the request's body broke off: {}",
            with_causes(cause)
        ))
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Forbidden(_) | Self::Gateway(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::TooManyStreams(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::QueueTimeout { .. } | Self::ListsTooLarge | Self::Full | Self::NotReady(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            Self::Unreachable(_) | Self::Unreadable(..) | Self::BadAnswer(_) => {
                StatusCode::BAD_GATEWAY
            }
            Self::Loop => StatusCode::LOOP_DETECTED,
        }
    }

    /// The proxy itself lacks the room.
    pub fn is_overload(&self) -> bool {
        self.status() == StatusCode::SERVICE_UNAVAILABLE
    }

    /// Such errors are not logged: the operator cannot act on them, and their text may quote a
    /// query string.
    pub fn is_callers_fault(&self) -> bool {
        self.status().is_client_error() && !matches!(self, Self::TooManyStreams(_))
    }
}

/// An error followed by its causes.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let mut texts: Vec<String> = chain.map(ToString::to_string).collect();
    texts.dedup();
    texts.join(": ")
}
