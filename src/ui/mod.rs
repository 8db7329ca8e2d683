//! The script for Nomad's UI and the map's page, embedded as they are written.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

use crate::{
    body::{self, Body},
    headers::list_header,
};

pub const SCRIPT_TAG: &str = r#"<script src="/_enrich/ui.js" defer></script>"#;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

pub struct Asset {
    pub path: &'static str,
    content_type: &'static str,
    content: &'static str,
}

macro_rules! asset {
    ($file:literal, $content_type:expr) => {
        Asset { path: concat!("/_enrich/", $file), content_type: $content_type, content: include_str!($file) }
    };
}

pub static ASSETS: [Asset; 7] = [
    Asset { path: "/_enrich/", ..asset!("map.html", "text/html; charset=utf-8") },
    asset!("ui.js", JAVASCRIPT),
    asset!("map.js", JAVASCRIPT),
    asset!("map-list.js", JAVASCRIPT),
    asset!("map-details.js", JAVASCRIPT),
    asset!("map-dom.js", JAVASCRIPT),
    asset!("map.css", "text/css; charset=utf-8"),
];

impl Asset {
    /// Browsers ask again each time, so that an upgrade shows at once.
    pub fn respond(&self, request: &HeaderMap) -> Response<Body> {
        let mut hasher = DefaultHasher::new();
        self.content.hash(&mut hasher);
        let tag = format!("\"{:x}\"", hasher.finish());
        let is_current = list_header(request, header::IF_NONE_MATCH).any(|known| known.ends_with(tag.as_bytes()));

        let mut response = Response::new(if is_current { body::empty() } else { body::full(self.content) });
        if is_current {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
        }
        let fixed = [
            (header::CONTENT_TYPE, self.content_type),
            (header::CACHE_CONTROL, "no-cache"),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response.headers_mut().extend(HeaderValue::try_from(tag).ok().map(|tag| (header::ETAG, tag)));
        response
    }
}

/// Always longer by exactly the tag, so that HEAD can tell the length without the page.
pub fn with_script(page: &[u8]) -> Vec<u8> {
    let (before, after) = page.split_at(memchr::memmem::find(page, b"</head>").unwrap_or(page.len()));
    [before, SCRIPT_TAG.as_bytes(), after].concat()
}
