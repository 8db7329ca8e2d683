//! The script for Nomad's UI and the map's page.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

use crate::wire::{
    body::{self, Body},
    headers::{list_header, set},
};

pub const SCRIPT_TAG: &str = r#"<script src="/_enrich/ui.js" defer></script>"#;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

pub struct Asset {
    pub path: &'static str,
    content_type: &'static str,
    content: String,
}

macro_rules! script {
    ($path:literal: $($module:literal)*) => {
        Asset { path: $path, content_type: JAVASCRIPT, content: bundle(&[$(include_str!(concat!($module, ".js"))),*]) }
    };
}

/// A module comes after those that it imports.
pub static ASSETS: LazyLock<[Asset; 4]> = LazyLock::new(|| {
    [
        Asset {
            path: "/_enrich/",
            content_type: "text/html; charset=utf-8",
            content: include_str!("map/map.html").into(),
        },
        Asset {
            path: "/_enrich/map.css",
            content_type: "text/css; charset=utf-8",
            content: include_str!("map/map.css").into(),
        },
        script!("/_enrich/ui.js": "shared/dom" "shared/connections" "shared/nomad" "shared/feed" "links/parking"
            "links/markup" "links/patches" "links/visit" "links/allocation" "links/host-volume" "links/job-rows"
            "links/task-group" "links/job" "links/sign-in" "links/main"),
        script!("/_enrich/map.js": "shared/dom" "shared/connections" "shared/nomad" "shared/feed" "map/widgets"
            "map/sign-in" "map/filters" "map/search" "map/drain" "map/lines" "map/list" "map/details" "map/panel"
            "map/main"),
    ]
});

/// Joins modules into one script, because a browser may have only one connection free to load them.
/// No two modules may declare the same name, so a test lints the joined scripts.
fn bundle(modules: &[&str]) -> String {
    let mut lines = Vec::new();
    let mut is_in_import = false;
    for line in modules.iter().flat_map(|module| module.lines()) {
        if is_in_import || line.starts_with("import ") {
            is_in_import = !line.ends_with(';');
        } else {
            lines.push(line.strip_prefix("export ").unwrap_or(line));
        }
    }
    format!("(() => {{\n\"use strict\";\n{}\n}})();\n", lines.join("\n"))
}

impl Asset {
    /// Browsers ask again each time, so that an upgrade shows at once.
    pub fn respond(&'static self, request: &HeaderMap) -> Response<Body> {
        let mut hasher = DefaultHasher::new();
        self.content.hash(&mut hasher);
        let tag = format!("\"{:x}\"", hasher.finish());
        let is_current = list_header(request, header::IF_NONE_MATCH)
            .any(|known| known.ends_with(tag.as_bytes()));

        let mut response = body::typed(self.content_type, body::full(self.content.as_str()));
        if is_current {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            *response.body_mut() = Body::default();
        }
        let fixed = [
            (header::CACHE_CONTROL, "no-cache"),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        set(response.headers_mut(), fixed);
        response.headers_mut().extend(
            HeaderValue::try_from(tag)
                .ok()
                .map(|tag| (header::ETAG, tag)),
        );
        response
    }
}

/// Always longer by exactly the tag, so that HEAD can tell the length without the page.
pub fn with_script(page: &[u8]) -> Vec<u8> {
    let (before, after) =
        page.split_at(memchr::memmem::find(page, b"</head>").unwrap_or(page.len()));
    [before, SCRIPT_TAG.as_bytes(), after].concat()
}
