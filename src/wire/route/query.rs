//! Reads a query string exactly as Nomad does, so that we never act on a different request than
//! Nomad sees.

use std::time::Duration;

use http::Uri;
use percent_encoding::percent_decode_str;

#[derive(Clone, Copy)]
pub struct Query<'a>(&'a str);

impl<'a> Query<'a> {
    pub fn of(uri: &'a Uri) -> Self {
        Self(uri.query().unwrap_or_default())
    }

    pub fn as_str(self) -> &'a str {
        self.0
    }

    /// Each raw pair, with its name and value unless Go would drop it as malformed.
    pub fn pairs(self) -> impl Iterator<Item = (&'a str, Option<(String, String)>)> {
        self.0
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| {
                let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
                (pair, decode(name).zip(decode(value)))
            })
    }

    /// The first value of this name.
    pub fn get(self, wanted: &str) -> Option<String> {
        self.pairs()
            .find_map(|(_, pair)| pair.filter(|(name, _)| name == wanted))
            .map(|(_, value)| value)
    }

    /// As [`Query::get`], but an empty value counts as none.
    pub fn value(self, name: &str) -> Option<String> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// The query with `wait` replaced, and every other pair untouched.
    pub fn with_wait(self, wait: Duration) -> String {
        // Zero would mean Nomad's default of five minutes.
        let wait = format!("wait={}ms", wait.as_millis().max(1));
        let others = self
            .pairs()
            .filter(|(_, pair)| pair.as_ref().is_none_or(|(name, _)| name != "wait"));
        let mut pairs: Vec<&str> = others.map(|(raw, _)| raw).collect();
        pairs.push(&wait);
        pairs.join("&")
    }
}

fn decode(raw: &str) -> Option<String> {
    let is_escape = |rest: &str| {
        rest.as_bytes()
            .get(..2)
            .is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
    };
    let well_formed = !raw.contains(';') && raw.split('%').skip(1).all(is_escape);
    well_formed.then(|| {
        percent_decode_str(&raw.replace('+', " "))
            .decode_utf8_lossy()
            .into_owned()
    })
}

/// The spellings that Go's `ParseBool` accepts.
pub fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// A duration in Go's grammar, such as `1m30.5s`. A negative one is zero.
///
/// General parsers accept more, and would turn a wait that Nomad refuses into one it accepts.
pub fn go_duration(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanoseconds = 0.0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" | "μs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanoseconds += number.parse::<f64>().ok()? * scale;
        rest = after;
        if rest.is_empty() {
            let total = if text.starts_with('-') {
                0
            } else {
                nanoseconds as u64
            };
            return (nanoseconds < i64::MAX as f64).then(|| Duration::from_nanos(total));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_well_formed_pair_counts() {
        let query = Query("n=a;b&n=%zz&%6e=x+y%2B&n=last&flag");
        assert_eq!(query.get("n").unwrap(), "x y+");
        assert_eq!(query.get("flag").unwrap(), "");
        assert_eq!(query.value("flag"), None);
    }

    #[test]
    fn only_wait_is_rewritten() {
        let query = Query("filter=a%20b+c&w%61it=5m&index=7&x=%zz&wait=1s");
        assert_eq!(
            query.with_wait(Duration::from_secs(2)),
            "filter=a%20b+c&index=7&x=%zz&wait=2000ms"
        );
        assert_eq!(
            Query("index=7").with_wait(Duration::ZERO),
            "index=7&wait=1ms"
        );
    }

    #[test]
    fn durations_follow_go() {
        for (text, millis) in [
            ("1m30.5s", 90_500),
            ("300000ms", 300_000),
            (".5h", 1_800_000),
            ("0", 0),
            ("-3s", 0),
        ] {
            assert_eq!(
                go_duration(text),
                Some(Duration::from_millis(millis)),
                "{text}"
            );
        }
        for text in [
            "",
            "5",
            "s",
            "5 s",
            "1d",
            "1.2.3s",
            "1s2",
            "5min",
            "9999999999h",
        ] {
            assert_eq!(go_duration(text), None, "{text}");
        }
    }
}
