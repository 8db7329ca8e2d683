//! The answers that the proxy gives in its own name.

use http::{Response, header::*};

use super::{
    body::{self, Body, PLAIN_TEXT, typed},
    headers::set,
};
use crate::base::{error::Error, text::printable};

impl Error {
    /// Plain text like Nomad's errors, with the proxy's name in front. The error is also put into
    /// the extensions, where the request log finds it.
    pub fn into_response(self) -> Response<Body> {
        let text = format!("nomad-enrich: {}\n", printable(&self.to_string()));
        let mut response = typed(PLAIN_TEXT, body::full(text));
        *response.status_mut() = self.status();
        let headers = response.headers_mut();
        set(
            headers,
            [
                (X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (CACHE_CONTROL, "no-store"),
            ],
        );
        match self {
            Self::MethodNotAllowed => set(headers, [(ALLOW, "GET,HEAD")]),
            Self::TooManyStreams(_) | Self::QueueTimeout { .. } => {
                set(headers, [(RETRY_AFTER, "2")])
            }
            // Otherwise a refused caller would keep the memory of its connection.
            Self::Full => set(headers, [(RETRY_AFTER, "2"), (CONNECTION, "close")]),
            _ => {}
        }
        response.extensions_mut().insert(self);
        response
    }
}
