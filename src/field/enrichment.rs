//! Picks the compression on each side of an enriched route, and puts the pipeline between them.

use std::sync::Arc;

use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING},
};
use http_body::Body as _;

use super::{
    Enriched,
    lookup::{Lookups, Session},
    pipeline,
    splice::Framing,
    values::Fields,
};
use crate::{
    limit::{CallerId, memory::Use},
    nomad::Client,
    upstream::Upstreams,
    wire::{
        body::Body,
        compression::{Accepted, Codec, compress, gunzip},
        headers::describe_encoding,
    },
};

pub struct Enrichment {
    route: &'static Enriched,
    client: Client,
    accepted: Accepted,
}

impl Enrichment {
    /// Notes what the answer will need, and asks Nomad for the encoding that suits us.
    pub fn prepare(
        route: &'static Enriched,
        request: &mut Request<Body>,
        upstreams: &Arc<Upstreams>,
        caller: CallerId,
    ) -> Self {
        let accepted = Accepted::of(request.headers());
        let ask_for_gzip = match route.framing {
            Framing::Lines => accepted.gzip,
            // Nomad's gzip is slow, so it pays only across a network.
            Framing::Document => !upstreams.are_local,
        };
        if ask_for_gzip {
            request
                .headers_mut()
                .insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        } else {
            request.headers_mut().remove(ACCEPT_ENCODING);
        }
        let mut client = Client::of(upstreams, request.uri(), request.headers(), caller);
        client.caller.take_staleness_of(request.uri());
        Self {
            route,
            client,
            accepted,
        }
    }

    pub async fn apply(self, response: Response<Body>, lookups: &Arc<Lookups>) -> Response<Body> {
        let (mut head, mut body) = response.into_parts();
        let is_ok = head.status == StatusCode::OK;
        let encoding = head
            .headers
            .get(CONTENT_ENCODING)
            .map_or(b"identity".as_slice(), HeaderValue::as_bytes);
        let is_gzip = encoding.eq_ignore_ascii_case(b"gzip");
        // Any other status needs only to be in an encoding that the caller accepts.
        if !is_ok && (self.accepted.gzip || !is_gzip) {
            return Response::from_parts(head, body);
        }

        let mut problem = None;
        if body.is_end_stream() {
            problem = Some("it is empty");
        } else if !is_gzip && !encoding.eq_ignore_ascii_case(b"identity") {
            problem = Some("it has an encoding that was not asked for");
        } else if is_gzip && self.route.framing == Framing::Document {
            // The event stream is not checked, because its head must not wait for its first event.
            let is_valid;
            (body, is_valid) = gunzip::check_start(body).await;
            problem = (!is_valid).then_some("it is not valid gzip");
        }
        if let Some(problem) = problem {
            if is_ok {
                pipeline::warn_not_understood(problem);
            }
            return Response::from_parts(head, body);
        }

        let codec = self.choose_codec(is_gzip);
        describe_encoding(&mut head.headers, codec.as_ref());
        if is_gzip {
            body = gunzip::inflate(body);
        }
        if is_ok {
            body = self.enrich(body, lookups);
        }
        if let Some(codec) = codec {
            body = compress(body, codec);
        }
        Response::from_parts(head, body)
    }

    fn choose_codec(&self, nomad_sent_gzip: bool) -> Option<Codec> {
        match self.route.framing {
            Framing::Document => Codec::choose(
                self.accepted,
                &self.client.upstreams.memory,
                self.client.caller.id,
            ),
            // An encoder takes far more memory than a quiet stream, and would be held for days. So
            // the stream is compressed only where Nomad compresses it, which is before 1.11.2.
            Framing::Lines => (nomad_sent_gzip && self.accepted.gzip).then_some(Codec::Gzip),
        }
    }

    fn enrich(self, body: Body, lookups: &Arc<Lookups>) -> Body {
        let Self { route, client, .. } = self;
        let window = client
            .upstreams
            .memory
            .limiter
            .empty(Use::Window, client.caller.id);
        let session = Session::new(lookups.clone(), client, route.proves_read_job);
        pipeline::enrich(body, route, Fields::new(session), window)
    }
}
