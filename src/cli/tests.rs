//! Settings, from made-up command lines, variables and files.

use std::time::Duration;

use super::*;

fn read(arguments: &str, variables: &[(&str, &str)], file: &[u8]) -> Result<Settings, String> {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file).unwrap();
    let mut environment: Environment = variables
        .iter()
        .map(|&(name, value)| (name.into(), value.into()))
        .collect();
    environment.insert(
        "NOMAD_ENRICH_CONFIG".into(),
        path.path().display().to_string(),
    );
    let matches = flags::command()
        .try_get_matches_from(
            ["nomad-enrich"]
                .into_iter()
                .chain(arguments.split_whitespace()),
        )
        .unwrap();
    Settings::read(Sources::new(&matches, &environment)).map_err(|problems| problems.join("\n"))
}

fn upstreams(arguments: &str, variables: &[(&str, &str)], file: &str) -> String {
    let addresses = read(arguments, variables, file.as_bytes())
        .unwrap()
        .upstream
        .addresses;
    addresses
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_flag_beats_its_variable_the_file_nomads_variable_and_the_default() {
    let variables = [
        ("NOMAD_ADDR", "nomad:1"),
        ("NOMAD_ENRICH_UPSTREAM", "a:1, b:1,a:1"),
    ];
    let file = "upstream = ['file:1']";
    assert_eq!(
        upstreams(
            "serve --upstream flag:1 --upstream flag:2",
            &variables,
            file
        ),
        "http://flag:1 http://flag:2"
    );
    assert_eq!(
        upstreams("--upstream flag:1 serve", &variables, file),
        "http://flag:1"
    );
    assert_eq!(upstreams("", &variables, file), "http://a:1 http://b:1");
    assert_eq!(
        upstreams("", &[variables[0], ("NOMAD_ENRICH_UPSTREAM", "")], file),
        "http://file:1"
    );
    assert_eq!(upstreams("", &variables[..1], ""), "http://nomad:1");
    assert_eq!(
        upstreams("", &[("NOMAD_ADDR", " ")], ""),
        "http://127.0.0.1:4646"
    );
}

#[test]
fn a_stronger_false_turns_a_switch_off() {
    let skips = |arguments, variables: &[_], file| {
        read(arguments, variables, file)
            .unwrap()
            .upstream
            .tls
            .skip_verify
    };
    assert!(skips("", &[("NOMAD_SKIP_VERIFY", "T")], b""));
    assert!(
        !skips("", &[("NOMAD_SKIP_VERIFY", "yes")], b""),
        "the nomad CLI ignores it too"
    );
    assert!(!skips(
        "",
        &[("NOMAD_SKIP_VERIFY", "1")],
        b"tls-skip-verify = false"
    ));
    assert!(!skips(
        "--tls-skip-verify=false",
        &[],
        b"tls-skip-verify = true"
    ));
}

#[test]
fn a_file_may_be_saved_in_any_usual_way() {
    let text = "\u{feff}# caf\u{e9}\r\n  listen = ' localhost:7/ '  \r\nmax-wait = \"1m 30s\"\r\nthreads = '3'";
    for bytes in [
        text.as_bytes().to_vec(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let settings = read("", &[], &bytes).unwrap();
        assert_eq!(settings.server.listen.to_string(), "127.0.0.1:7");
        assert_eq!(
            (settings.proxy.max_wait, settings.threads),
            (Some(Duration::from_secs(90)), 3)
        );
    }
}

#[test]
fn one_run_names_every_bad_value_and_where_it_came_from() {
    let file = b"lisen = 'x'\nlog_format = 'json'\nmax-wait = 30\nlisten = ['a']";
    let problems = read(
        "--threads 0 --client-cert c",
        &[
            ("NOMAD_ENRICH_LOG_FORMAT", "xml"),
            ("NOMAD_ADDR", "ftp://x"),
        ],
        file,
    )
    .unwrap_err();
    for expected in [
        "unknown key \"lisen\"",
        "write \"log-format\"",
        "\"30\" is not a duration with a unit",
        "listen in /",
        "--threads: \"0\"",
        "NOMAD_ENRICH_LOG_FORMAT: \"xml\"",
        "NOMAD_ADDR: \"ftp://x\"",
        "--client-cert and --client-key go together",
    ] {
        assert!(
            problems.contains(expected),
            "no {expected:?} in\n{problems}"
        );
    }
    let problem = read("", &[], b"\nupstream = http://me:hunter2@x").unwrap_err();
    assert!(
        problem.contains("line 2 (upstream)") && !problem.contains("hunter2"),
        "{problem}"
    );
}

#[test]
fn a_client_certificate_is_lent_only_on_purpose() {
    let starts = |arguments| {
        read(
            &format!("--client-cert c --client-key k {arguments}"),
            &[],
            b"",
        )
        .is_ok()
    };
    assert!(starts("") && starts("--listen [::1]:1") && starts("--listen :1 --lend-client-cert"));
    assert!(starts(
        "--listen 0.0.0.0:1 --listen-cert c --listen-key k --listen-client-ca ca"
    ));
    assert!(!starts("--listen 0.0.0.0:1") && !starts("--listen :1 --listen-cert c --listen-key k"));
    assert!(
        !starts("--listen 0.0.0.0:1 --listen-client-ca ca"),
        "a CA without TLS checks nobody"
    );
}

#[test]
fn the_example_loads_and_shows_every_key() {
    let example = include_str!("../../config/nomad-enrich.toml");
    let defaults = read("", &[], b"").unwrap();
    assert_eq!(
        format!("{:?}", read("", &[], example.as_bytes()).unwrap()),
        format!("{defaults:?}")
    );
    let everything = example.replace("\n#", "\n").replace("\n ", "\n# ");
    assert!(
        read("", &[], everything.as_bytes())
            .unwrap()
            .server
            .tls
            .is_some()
    );
    for flag in flags::in_file() {
        assert!(
            everything.contains(&format!("\n{} = ", flag.name)),
            "{}",
            flag.name
        );
    }
}
