//! Picks the compression on each side of an enriched route, and lays the pipeline between.

use std::sync::Arc;

use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING},
};
use http_body::Body as _;

use super::{fields::Fields, gzip, headers, pipeline};
use crate::{
    body::Body,
    limit::CallerId,
    lookup::{Lookups, Session, Terms},
    nomad::Client,
    route::{Enriched, Query},
    upstream::Upstreams,
};

/// How an answer is compressed and looked up.
#[derive(Clone, Copy)]
pub struct Manner {
    /// It may be quiet for long. So it is compressed only if Nomad compresses it, and its head waits for nothing.
    pub is_endless: bool,
    pub terms: Terms,
}

impl Manner {
    pub const DOCUMENT: Self = Self { is_endless: false, terms: Terms::LIST };
}

pub struct Enrichment {
    manner: Manner,
    route: &'static Enriched,
    region: Option<String>,
    /// `None` where the route needs no lookups.
    client: Option<Client>,
    accepts_gzip: bool,
}

impl Enrichment {
    /// Notes what the answer will need, and asks Nomad for the encoding that suits us.
    pub fn prepare(
        route: &'static Enriched,
        manner: Manner,
        request: &mut Request<Body>,
        upstreams: &Arc<Upstreams>,
        caller: CallerId,
    ) -> Self {
        let accepts_gzip = headers::accepts_gzip(request.headers());
        // Nomad's gzip is slower than ours, so it pays only across a network.
        let ask_for_gzip = if manner.is_endless { accepts_gzip } else { !upstreams.are_local() };
        if ask_for_gzip {
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        } else {
            request.headers_mut().remove(ACCEPT_ENCODING);
        }
        let client = route.has_stubs().then(|| {
            let mut client = Client::of(upstreams, request.uri(), request.headers(), caller);
            client.caller.take_staleness_of(request.uri());
            client
        });
        let region = Query::of(request.uri()).value("region").map(Into::into);
        Self { route, manner, region, client, accepts_gzip }
    }

    pub async fn apply(self, response: Response<Body>, lookups: &Arc<Lookups>) -> Response<Body> {
        let (mut head, mut body) = response.into_parts();
        let (is_ok, is_stream) = (head.status == StatusCode::OK, self.manner.is_endless);
        let encoding = head.headers.get(CONTENT_ENCODING).map_or(b"identity".as_slice(), HeaderValue::as_bytes);
        let is_gzip = encoding.eq_ignore_ascii_case(b"gzip");
        // Any other status needs only to be in an encoding that the caller accepts.
        if !is_ok && (self.accepts_gzip || !is_gzip) {
            return Response::from_parts(head, body);
        }

        let mut problem = None;
        if body.is_end_stream() {
            problem = Some("it is empty");
        } else if !is_gzip && !encoding.eq_ignore_ascii_case(b"identity") {
            problem = Some("it has an encoding that was not asked for");
        } else if is_gzip && !is_stream {
            let is_sound;
            (body, is_sound) = Box::pin(gzip::try_start(body)).await;
            problem = (!is_sound).then_some("it is not valid gzip");
        }
        if let Some(problem) = problem {
            if is_ok {
                pipeline::warn_not_understood(problem);
            }
            return Response::from_parts(head, body);
        }

        if is_gzip {
            body = gzip::inflate(body);
        }
        if is_ok {
            let start =
                |client| Box::new(Session::new(lookups.clone(), client, self.manner.terms, self.route.proves_read_job));
            body = pipeline::enrich(body, self.route, Fields::new(self.region, self.client.map(start)));
        }
        let compress = self.accepts_gzip && (is_gzip || !is_stream);
        headers::describe_encoding(&mut head.headers, compress);
        Response::from_parts(head, if compress { gzip::deflate(body) } else { body })
    }
}
