//! The commands.

mod arguments;
mod check;
mod credentials;
mod flags;
mod health;
mod job_file;
mod settings;
mod sources;
mod table;
#[cfg(test)]
mod tests;
mod volumes;

use std::{
    ffi::OsString,
    io::{self, Write},
    process::ExitCode,
};

use clap::ArgMatches;
use tokio::runtime::{Builder, Runtime};

use self::{
    settings::Settings,
    sources::{Environment, Sources},
};
use crate::{
    base::{telemetry, text::printable},
    limit::memory::Memory,
    server,
    upstream::Upstreams,
};

/// Why a command exits 1, a line for each cause.
struct Failure(Vec<String>);

impl From<Vec<String>> for Failure {
    fn from(problems: Vec<String>) -> Self {
        Self(problems)
    }
}

impl From<String> for Failure {
    fn from(problem: String) -> Self {
        Self(vec![problem])
    }
}

pub fn run() -> ExitCode {
    let variables = std::env::vars_os().map(|(name, value)| {
        (
            name.to_string_lossy().into(),
            value.to_string_lossy().into(),
        )
    });
    let words: Vec<OsString> = std::env::args_os().collect();
    // With `--commands | sh`, only the shell's status counts, and an empty script would succeed. So
    // a failure prints a script that fails.
    let fail_the_script = |status: u8| {
        if arguments::asks_for_script(&words) {
            _ = print(&format!("exit {status}\n"));
        }
    };
    let matches = arguments::parse(&words).unwrap_or_else(|error| {
        if error.use_stderr() {
            fail_the_script(2);
        }
        error.exit()
    });
    dispatch(&matches, &variables.collect()).unwrap_or_else(|Failure(problems)| {
        fail_the_script(1);
        problems.iter().for_each(|problem| report(problem));
        ExitCode::FAILURE
    })
}

fn dispatch(matches: &ArgMatches, environment: &Environment) -> Result<ExitCode, Failure> {
    let sources = || Sources::new(matches, environment);
    match matches.subcommand() {
        Some(("volumes", arguments)) => return volumes::run(sources(), arguments),
        Some(("health", _)) => health::run(sources())?,
        Some(("validate", _)) => validate(Settings::read(sources())?)?,
        Some(("completions", arguments)) => completions(arguments)?,
        Some(("man", arguments)) => man_pages(arguments)?,
        Some(("version", _)) => print(&flags::command().render_version())?,
        _ => serve(Settings::read(sources())?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn serve(settings: Settings) -> Result<(), String> {
    let _log = telemetry::start_logging(settings.logs_json, settings.log_filter);
    let runtime = runtime(settings.threads)?;
    let result = runtime.block_on(server::serve(
        settings.server,
        settings.proxy,
        settings.upstream,
    ));
    // This closes what the drain left open, without waiting for a map that is still being made.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}

fn validate(settings: Settings) -> Result<(), Failure> {
    let listener = settings.server.tls.and_then(|tls| tls.load().err());
    let upstream = Upstreams::new(settings.upstream, Memory::unlimited()).err();
    let problems: Vec<String> = listener.into_iter().chain(upstream).collect();
    if !problems.is_empty() {
        return Err(problems.into());
    }
    Ok(print("The settings and certificates are valid.\n")?)
}

fn man_pages(arguments: &ArgMatches) -> Result<(), String> {
    let Some(folder) = arguments.get_one::<String>("folder") else {
        return Ok(());
    };
    clap_mangen::generate_to(flags::command(), folder)
        .map_err(|error| format!("cannot write to {folder}: {error}"))
}

fn completions(arguments: &ArgMatches) -> Result<(), String> {
    let mut script = Vec::new();
    if let Some(&shell) = arguments.get_one::<clap_complete::Shell>("shell") {
        clap_complete::generate(
            shell,
            &mut flags::command(),
            env!("CARGO_PKG_NAME"),
            &mut script,
        );
    }
    print(&String::from_utf8_lossy(&script))
}

fn runtime(threads: usize) -> Result<Runtime, String> {
    let mut builder = if threads == 1 {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    builder
        .worker_threads(threads)
        .enable_all()
        .build()
        .map_err(|error| format!("cannot start threads: {error}"))
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<(), String> {
    match io::stdout()
        .write_all(text.as_bytes())
        .and_then(|()| io::stdout().flush())
    {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}"))
        }
        _ => Ok(()),
    }
}

fn report(line: &str) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "nomad-enrich: {}", printable(line));
}
