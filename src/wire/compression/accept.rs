//! Reads `Accept-Encoding` (RFC 9110, section 12.5.3).

use http::{HeaderMap, header::ACCEPT_ENCODING};

use crate::wire::headers::list_header;

/// The encodings that a caller may be sent, by its `q` values. Plain text is always allowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accepted {
    pub gzip: bool,
    /// It accepts zstd, and likes no other encoding better.
    pub prefers_zstd: bool,
}

impl Accepted {
    pub fn of(headers: &HeaderMap) -> Self {
        let gzip = weight(headers, "gzip")
            .or_else(|| weight(headers, "*"))
            .unwrap_or(0.0);
        // It has to be named, because many clients that send `*` cannot read it.
        let zstd = weight(headers, "zstd").unwrap_or(0.0);
        let plain = weight(headers, "identity").unwrap_or(0.0);
        let is_wanted = |weight: f32| weight > 0.0 && weight >= plain;
        Self {
            gzip: is_wanted(gzip),
            prefers_zstd: is_wanted(zstd) && zstd >= gzip,
        }
    }
}

/// The `q` value of a coding, if the caller names it. One that cannot be read counts as 0.
fn weight(headers: &HeaderMap, wanted: &str) -> Option<f32> {
    let (_, parameter) = list_header(headers, ACCEPT_ENCODING)
        .filter_map(|element| str::from_utf8(element).ok())
        .map(|element| element.split_once(';').unwrap_or((element, "q=1")))
        .find(|(coding, _)| coding.trim().eq_ignore_ascii_case(wanted))?;
    let (_, number) = parameter.split_once('=').unwrap_or_default();
    Some(number.trim().parse().unwrap_or(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_wildcard_and_weights_decide() {
        let neither = [
            "",
            "deflate",
            "identity",
            "gzip;q=0",
            "*, gzip;q=0.000",
            "gzipped",
            "zstd;q=0",
            "zstd;q=x",
        ];
        let gzip_alone = [
            "gzip",
            "deflate, GZIP",
            "br;q=1, gzip ; q=0.5",
            "*",
            "zstd;q=0.5, gzip",
            "zstd;q=0, *",
        ];
        for (values, gzip, zstd) in [
            (neither.as_slice(), false, false),
            (&["zstd;q=0.5, gzip;q=0.3, identity"], false, false),
            (&gzip_alone, true, false),
            (
                &[
                    "zstd",
                    "ZSTD; Q=0.1",
                    "gzip;q=0, zstd",
                    "identity;q=0, zstd",
                ],
                false,
                true,
            ),
            (
                &[
                    "gzip, deflate, br, zstd",
                    "gzip;q=0.8, zstd;q=0.9",
                    "zstd, *;q=0.1",
                ],
                true,
                true,
            ),
        ] {
            for value in values {
                let headers = HeaderMap::from_iter([(ACCEPT_ENCODING, value.parse().unwrap())]);
                assert_eq!(
                    Accepted::of(&headers),
                    Accepted {
                        gzip,
                        prefers_zstd: zstd
                    },
                    "{value}"
                );
            }
        }
    }
}
