//! The one body type that crosses module boundaries.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Full, combinators::UnsyncBoxBody};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn empty() -> Body {
    Body::new(Empty::new().map_err(|never| match never {}))
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Body::new(Full::new(bytes.into()).map_err(|never| match never {}))
}

/// Keeps a guard, such as a permit, for as long as the body lives.
pub fn holding(body: Body, guard: impl Send + 'static) -> Body {
    Body::new(body.map_frame(move |frame| {
        let _owned_by_this_closure = &guard;
        frame
    }))
}
