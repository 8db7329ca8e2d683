//! Every flag, and the command line that they make. Values are checked in `settings`, in the same
//! way whether they come from a flag, a variable or the file.

use clap::{Arg, ArgAction, ArgGroup, Command, builder::NonEmptyStringValueParser, value_parser};

use crate::volumes::{FILTERS, LISTS};

pub struct Flag {
    pub name: &'static str,
    pub form: Form,
    /// The `nomad` CLI's variable, which applies when nothing of ours does.
    pub nomad_variable: Option<&'static str>,
    help: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Switch,
    One(&'static str),
    Many(&'static str),
}

const fn flag(name: &'static str, form: Form, help: &'static str) -> Flag {
    Flag {
        name,
        form,
        nomad_variable: None,
        help,
    }
}

impl Flag {
    const fn or(self, variable: &'static str) -> Self {
        Self {
            nomad_variable: Some(variable),
            ..self
        }
    }

    pub fn variable(&self) -> String {
        format!(
            "NOMAD_ENRICH_{}",
            self.name.to_uppercase().replace('-', "_")
        )
    }

    fn arg(&self) -> Arg {
        let help = self.nomad_variable.map_or(self.help.into(), |variable| {
            format!("{} [else ${variable}]", self.help)
        });
        let arg = Arg::new(self.name).long(self.name).help(help);
        match self.form {
            Form::Switch => arg
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true")
                .value_name("BOOL"),
            Form::One(value) => arg.value_name(value),
            Form::Many(value) => arg.value_name(value).action(ArgAction::Append),
        }
    }
}

use Form::{Many, One, Switch};

pub const CONFIG: Flag = flag(
    "config",
    One("FILE"),
    "Read settings from a TOML file, keyed by the flags' names",
);
pub const LISTEN: Flag = flag(
    "listen",
    One("ADDR"),
    "Where the proxy listens; a bare port is on loopback, and :PORT on every IPv4 interface [default: 127.0.0.1:4645]",
);
pub const LISTEN_CERT: Flag = flag(
    "listen-cert",
    One("FILE"),
    "Serve TLS and HTTP/2 with this certificate",
);
pub const LISTEN_KEY: Flag = flag("listen-key", One("FILE"), "The key of --listen-cert");
pub const LISTEN_CLIENT_CA: Flag = flag(
    "listen-client-ca",
    One("FILE"),
    "Admit only callers with a certificate from this CA",
);

pub const STATUS_LISTEN: Flag = flag(
    "status-listen",
    One("ADDR"),
    "Also serve health, readiness and metrics, and nothing else, on this address without TLS",
);

pub const UPSTREAM: Flag = flag(
    "upstream",
    Many("URL"),
    "Nomad's http://, https:// or unix:// address, or host:port; repeat it for failover [default: http://127.0.0.1:4646]",
)
.or("NOMAD_ADDR");
pub const CA_CERT: Flag = flag(
    "ca-cert",
    One("FILE"),
    "The CA of Nomad's certificate [default: the system's]",
)
.or("NOMAD_CACERT");
pub const CA_PATH: Flag = flag(
    "ca-path",
    One("DIR"),
    "A directory of such CAs, used without --ca-cert",
)
.or("NOMAD_CAPATH");
pub const CLIENT_CERT: Flag =
    flag("client-cert", One("FILE"), "The certificate to show Nomad").or("NOMAD_CLIENT_CERT");
pub const CLIENT_KEY: Flag =
    flag("client-key", One("FILE"), "The key of --client-cert").or("NOMAD_CLIENT_KEY");
pub const TLS_SERVER_NAME: Flag = flag(
    "tls-server-name",
    One("NAME"),
    "The name to expect in Nomad's certificate, such as server.global.nomad [default: the upstream's host]",
)
.or("NOMAD_TLS_SERVER_NAME");
pub const TLS_SKIP_VERIFY: Flag = flag(
    "tls-skip-verify",
    Switch,
    "Accept any certificate from Nomad",
)
.or("NOMAD_SKIP_VERIFY");
pub const MAX_UPSTREAM_CONNECTIONS: Flag = flag(
    "max-upstream-connections",
    One("N"),
    "Connections to each upstream: at least 3, or 0 for no cap [default: 90, or none on a unix socket; lower under a memory limit]",
);

pub const LEND_CLIENT_CERT: Flag = flag(
    "lend-client-cert",
    Switch,
    "Let everyone who can reach the listener use --client-cert",
);
pub const CREDENTIAL_HEADER: Flag = flag(
    "credential-header",
    Many("NAME"),
    "A header that a gateway between the proxy and Nomad wants on every read; repeat it for more",
);
pub const MAX_WAIT: Flag = flag(
    "max-wait",
    One("DURATION"),
    "Shorten blocking queries to this, such as 50s; Nomad adds up to a sixteenth",
);
pub const DRAIN_TIMEOUT: Flag = flag(
    "drain-timeout",
    One("DURATION"),
    "How long requests may go on after SIGTERM [default: 10s]",
);
pub const NO_UI_LINKS: Flag = flag(
    "no-ui-links",
    Switch,
    "Leave the page of Nomad's UI untouched",
);
pub const GUARD_VOLUME_DELETE: Flag = flag(
    "guard-volume-delete",
    Switch,
    "Refuse to delete a dynamic host volume that is in use or that a job needs",
);
pub const MEMORY_LIMIT: Flag = flag(
    "memory-limit",
    One("SIZE"),
    "Fit into this much memory, such as 64MiB; 0 for no limit [default: the limit of the Nomad task or container]",
);
pub const THREADS: Flag = flag(
    "threads",
    One("N"),
    "Worker threads [default: one per core]",
);
pub const LOG_FORMAT: Flag = flag(
    "log-format",
    One("text|json"),
    "The form of log lines; RUST_LOG sets their level [default: text]",
);

pub const NAMESPACE: Flag = flag(
    "namespace",
    One("NAME"),
    "The namespace, or * for all [default: default]",
)
.or("NOMAD_NAMESPACE");
pub const REGION: Flag = flag(
    "region",
    One("NAME"),
    "The region [default: the agent's own]",
)
.or("NOMAD_REGION");

const LISTENER: &[Flag] = &[
    LISTEN,
    LISTEN_CERT,
    LISTEN_KEY,
    LISTEN_CLIENT_CA,
    STATUS_LISTEN,
];
const CONNECTION: &[Flag] = &[
    UPSTREAM,
    CA_CERT,
    CA_PATH,
    CLIENT_CERT,
    CLIENT_KEY,
    TLS_SERVER_NAME,
    TLS_SKIP_VERIFY,
    MAX_UPSTREAM_CONNECTIONS,
];
const SERVING: &[Flag] = &[
    LEND_CLIENT_CERT,
    CREDENTIAL_HEADER,
    MAX_WAIT,
    DRAIN_TIMEOUT,
    NO_UI_LINKS,
    GUARD_VOLUME_DELETE,
    MEMORY_LIMIT,
    THREADS,
    LOG_FORMAT,
];
const VIEW: &[Flag] = &[NAMESPACE, REGION];

/// The `nomad` CLI has flags of the same names.
pub const TLS_FILES: [&Flag; 4] = [&CA_CERT, &CA_PATH, &CLIENT_CERT, &CLIENT_KEY];

/// The keys of the config file.
pub fn in_file() -> impl Iterator<Item = &'static Flag> {
    [LISTENER, CONNECTION, SERVING, VIEW].into_iter().flatten()
}

fn with_flags(command: Command, groups: &[&[Flag]]) -> Command {
    command.args(groups.iter().copied().flatten().map(Flag::arg)).arg(CONFIG.arg()).after_help(
        "A flag beats its variable (NOMAD_ENRICH_ plus its name, such as NOMAD_ENRICH_LISTEN), which beats the \
         config file, which beats Nomad's own variable. Every flag may be written with one dash.",
    )
}

const STRICT: &str = "With --check or --expect, also exit 4 if a volume has a problem, or if the job file moves \
                      replicas or finds no place in Nomad's plan; with --drain, exit 1 if Nomad could not be asked \
                      for a plan";

pub fn command() -> Command {
    let text = |name: &'static str, value: &'static str, help: &'static str| {
        Arg::new(name)
            .long(name)
            .value_name(value)
            .help(help)
            .value_parser(NonEmptyStringValueParser::new())
    };
    let switch = |name: &'static str, help: &'static str| {
        Arg::new(name)
            .long(name)
            .help(help)
            .action(ArgAction::SetTrue)
    };
    let options = [
        text("token", "SECRET", "The ACL token [else $NOMAD_TOKEN]"),
        text(
            "header",
            "NAME: VALUE",
            "Send this header with every read; repeat it for more",
        )
        .action(ArgAction::Append),
        switch("json", "Print the document of /_enrich/v1/volumes").group("form"),
        switch("prometheus", "Print metrics in Prometheus's text format").group("form"),
        switch(
            "commands",
            "Print a script that creates the missing volumes, or removes the unused",
        )
        .group("form")
        .requires("status"),
        switch(
            "check",
            "Exit 3 if a volume is missing, else 1 if that cannot be told",
        ),
        switch("strict", STRICT).requires("verdict"),
        text(
            "expect",
            "STATUS",
            "Exit 5 unless there are rows and all have this status, or 1 if that cannot be told",
        )
        .conflicts_with_all(["check", "commands"]),
        text(
            "plugin",
            "ID",
            "With --commands, create volumes that have no sibling with this plugin",
        )
        .requires("commands"),
        text(
            "capacity",
            "SIZE",
            "With --plugin, their size, such as 10GiB",
        )
        .requires("plugin"),
        text(
            "job-file",
            "FILE",
            "Look at the job in this HCL or JSON file; - is standard input",
        )
        .conflicts_with_all(["job", "alloc", "node", "volume"]),
        switch(
            "allow-replicas-move",
            "Accept a job file that gives replicas other volumes, without their data",
        )
        .requires("job-file"),
        switch("preserve-counts", "Check the job file at the counts that its groups have now, as nomad job run does with this flag").requires("job-file"),
        text("var", "NAME=VALUE", "Set a variable of the HCL job file")
            .action(ArgAction::Append)
            .requires("job-file"),
        text("var-file", "FILE", "Read such variables from a file")
            .action(ArgAction::Append)
            .requires("job-file"),
    ];
    let filters = FILTERS.iter().map(|filter| match filter.value {
        Some(value) if LISTS.contains(&filter.name) => {
            text(filter.name, value, filter.help).action(ArgAction::Append)
        }
        Some(value) => text(filter.name, value, filter.help),
        None => switch(filter.name, filter.help),
    });
    let volumes = Command::new("volumes")
        .about("Print who uses which volume, straight from Nomad")
        .args(filters)
        .args(options)
        .mut_arg("exact", |flag| flag.requires("volume"))
        .mut_arg("type", |flag| flag.value_parser(["csi", "host"]))
        .mut_arg("status", |flag| flag.conflicts_with("check"))
        .mut_arg("drain", |flag| {
            flag.conflicts_with_all([
                "job", "alloc", "node", "volume", "type", "status", "job-file", "check",
            ])
        })
        .group(
            ArgGroup::new("verdict")
                .args(["check", "expect", "drain"])
                .multiple(true),
        );
    let shell = Arg::new("shell")
        .value_name("SHELL")
        .required(true)
        .value_parser(value_parser!(clap_complete::Shell));
    let root = Command::new(env!("CARGO_PKG_NAME"))
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"));
    with_flags(root, &[LISTENER, CONNECTION, SERVING]).subcommands([
        with_flags(
            Command::new("serve").about("Run the proxy (the default)"),
            &[LISTENER, CONNECTION, SERVING],
        ),
        with_flags(
            Command::new("validate").about("Check the settings and certificates, and exit"),
            &[LISTENER, CONNECTION, SERVING],
        ),
        with_flags(volumes, &[VIEW, CONNECTION])
            .mut_arg(UPSTREAM.name, |flag| flag.visible_alias("address")),
        with_flags(
            Command::new("health").about("Exit 0 if the proxy at --listen answers"),
            &[LISTENER],
        ),
        Command::new("completions")
            .about("Print shell completions")
            .arg(shell),
        Command::new("version").about("Print the version"),
        Command::new("man")
            .about("Write the man pages, for scripts/package")
            .hide(true)
            .arg(Arg::new("folder").required(true)),
    ])
}
