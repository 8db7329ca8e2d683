//! The answers that the proxy gives in its own name.

use http::{HeaderValue, Response, header};

use super::body::{self, Body};
use crate::base::{
    error::{Error, with_causes},
    text::printable,
};

impl Error {
    /// Plain text like Nomad's errors, with the proxy's name in front. The error is also put into
    /// the extensions, where the request log finds it.
    pub fn into_response(self) -> Response<Body> {
        let text = format!("nomad-enrich: {}\n", printable(&with_causes(&self)));
        let mut response = Response::new(body::full(text));
        *response.status_mut() = self.status();
        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("text/plain; charset=utf-8"),
        );
        headers.insert(
            header::X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        );
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if matches!(
            self,
            Self::TooManyStreams(_) | Self::QueueTimeout { .. } | Self::Full
        ) {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("2"));
        }
        if matches!(self, Self::Full) {
            // Otherwise a refused caller would keep the memory of its connection.
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response.extensions_mut().insert(self);
        response
    }
}
