//! The credentials of the `volumes` command, from the same places as the `nomad` CLI's.

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::ArgMatches;
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use percent_encoding::percent_decode_str;

use super::{flags, settings, sources::Sources};
use crate::{nomad::TOKEN, upstream::Address};

pub struct Credentials {
    pub headers: HeaderMap,
    /// `NOMAD_ADDR` holds a user and password, so a script can take them from there.
    pub has_login_in_nomad_addr: bool,
    /// Some came from a flag or the config file, where a script cannot find them.
    pub are_unknown_to_the_shell: bool,
}

pub fn read(sources: &mut Sources, arguments: &ArgMatches) -> Credentials {
    let mut headers = HeaderMap::new();
    let login = login_in_address(sources);
    let is_own_address = sources.own_text(&flags::UPSTREAM).is_some();
    let from_variable = sources
        .variable("NOMAD_HTTP_AUTH")
        .map(|login| with_colon(login).into_bytes());
    headers.extend(
        login
            .as_ref()
            .or(from_variable.as_ref())
            .and_then(|login| basic(login)),
    );

    let flag = arguments
        .get_one::<String>("token")
        .map(|token| token.trim());
    match flag
        .or(sources.variable("NOMAD_TOKEN"))
        .map(HeaderValue::try_from)
    {
        Some(Ok(token)) => _ = headers.insert(TOKEN, token),
        Some(Err(_)) if flag.is_some() => sources.complain("--token holds a control character"),
        Some(Err(_)) => sources.complain("NOMAD_TOKEN holds a control character"),
        None => {}
    }
    let given = arguments
        .get_many::<String>("header")
        .into_iter()
        .flatten()
        .map(|line| header(line));
    match given.collect::<Result<HeaderMap, String>>() {
        Ok(given) => headers.extend(given),
        Err(problem) => sources.complain(format!("--header: {problem}")),
    }
    let has_other_token = flag.is_some() && flag != sources.variable("NOMAD_TOKEN");
    Credentials {
        headers,
        has_login_in_nomad_addr: login.is_some() && !is_own_address,
        are_unknown_to_the_shell: has_other_token || (login.is_some() && is_own_address),
    }
}

/// As `user:password`. Every upstream gets the same credentials, so all addresses must agree.
fn login_in_address(sources: &mut Sources) -> Option<Vec<u8>> {
    let decode = |login: &str| percent_decode_str(&with_colon(login)).collect::<Vec<u8>>();
    let mut logins: Vec<_> = sources
        .texts(&flags::UPSTREAM)
        .map(|text| Address::split_login(text).0.map(decode))
        .collect();
    logins.dedup();
    if logins.len() > 1 {
        sources.complain(
            "the upstreams' addresses differ in their user or password; give all the same",
        );
    }
    logins.pop().flatten()
}

fn with_colon(login: &str) -> String {
    if login.contains(':') {
        login.into()
    } else {
        format!("{login}:")
    }
}

fn basic(login: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let value = format!("Basic {}", BASE64_STANDARD.encode(login));
    Some((AUTHORIZATION, value.try_into().ok()?))
}

/// No message repeats the value.
fn header(line: &str) -> Result<(HeaderName, HeaderValue), String> {
    let (name, value) = line.split_once(':').ok_or("write it like 'Name: value'")?;
    let name = settings::credential_header(name.trim())?;
    let value = value
        .trim()
        .parse()
        .map_err(|_| format!("the value of {name} holds a control character"))?;
    Ok((name, value))
}
