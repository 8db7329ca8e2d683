//! The static origin and the proxies in front of it, each a single process on one core.

use std::{fs, path::Path, process::Command};

use lab::{Certificates, Proxy};

pub const PROXY_CORE: &str = "0";
/// For wrk and the origin.
pub const LOAD_CORE: &str = "1";
/// nginx is raced with both settings, because each is the faster one for some work.
pub const NGINX: [&str; 2] = ["nginx", "unbuffered nginx"];
const BUFFERED: &str = "proxy_buffer_size 256k; proxy_buffers 32 256k;";
const UNBUFFERED: &str = "proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 8 64k;";
const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/system/peers");

fn pinned(core: &str, command: &Command) -> Command {
    let mut taskset = Command::new("taskset");
    taskset
        .env_clear()
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .envs(
            command
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
    taskset
        .args(["-c", core])
        .arg(command.get_program())
        .args(command.get_args());
    taskset
}

async fn start(core: &str, template: &str, home: &Path, values: &[(&str, &str)]) -> Proxy {
    let listen = format!("127.0.0.1:{}", lab::free_port());
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path @HOME@/temp;"))
        .concat();
    let common = [
        ("@TEMPORARY@", temporary.as_str()),
        ("@HOME@", home.to_str().unwrap()),
        ("@LISTEN@", &listen),
        ("@PEERS@", PEERS),
        ("@SSL@", ""),
        ("@SCHEME@", "http"),
        ("@BUFFERS@", BUFFERED),
        ("@MODULES@", ""),
        ("@SCRIPT@", ""),
        ("@LOCATION@", ""),
    ];
    let scheme = if values.iter().any(|(name, _)| *name == "@SSL@") {
        "https"
    } else {
        "http"
    };
    let text = fs::read_to_string(format!("{PEERS}/{template}")).unwrap();
    let file = home.join(format!("{listen}-{template}"));
    fs::write(
        &file,
        values
            .iter()
            .chain(&common)
            .fold(text, |text, (name, value)| text.replace(name, value)),
    )
    .unwrap();

    let (program, flag) = if template.starts_with("haproxy") {
        ("haproxy", "-f")
    } else {
        ("nginx", "-c")
    };
    Proxy::start_at(
        &mut pinned(core, Command::new(program).arg(flag).arg(file)),
        format!("{scheme}://{listen}"),
    )
    .await
}

pub async fn origin(home: &Path) -> Proxy {
    start(LOAD_CORE, "origin.conf", home, &[]).await
}

/// The origin, our proxy and both kinds of nginx, all with TLS 1.3 on every side.
pub async fn with_tls(certificates: &Certificates, home: &Path) -> [Proxy; 4] {
    let [cert, key] = certificates.server();
    let ssl =
        format!("ssl; ssl_protocols TLSv1.3; ssl_certificate {cert}; ssl_certificate_key {key}");
    let origin = start(LOAD_CORE, "origin.conf", home, &[("@SSL@", &ssl)]).await;
    let flags = [
        "--listen-cert",
        &cert,
        "--listen-key",
        &key,
        "--ca-cert",
        &certificates.ca(),
    ];
    let ours = Proxy::start(&mut pinned(
        PROXY_CORE,
        crate::ours(&origin.url).args(flags),
    ))
    .await;
    let nginx = async |buffers| {
        let values = [
            ("@SSL@", ssl.as_str()),
            ("@SCHEME@", "https"),
            ("@UPSTREAM@", &origin.url[8..]),
            ("@BUFFERS@", buffers),
        ];
        start(PROXY_CORE, "nginx.conf", home, &values).await
    };
    let buffered = nginx(BUFFERED).await;
    let unbuffered = nginx(UNBUFFERED).await;
    [origin, ours, buffered, unbuffered]
}

/// Other builds of our proxy, by their paths, to judge a change.
pub async fn rivals(origin: &str) -> Vec<(String, Proxy)> {
    let mut rivals = Vec::new();
    for path in std::env::var("NOMAD_ENRICH_RIVALS")
        .unwrap_or_default()
        .split_terminator(':')
    {
        rivals.push((
            path.into(),
            Proxy::start(&mut pinned(PROXY_CORE, &crate::build(path, origin))).await,
        ));
    }
    rivals
}

pub async fn ours(origin: &str, log: &str) -> Proxy {
    Proxy::start(&mut pinned(
        PROXY_CORE,
        crate::ours(origin).env("RUST_LOG", log),
    ))
    .await
}

/// `name` is HAProxy, one of [`NGINX`], or nginx with a script: njs or Lua.
pub async fn peer(name: &str, origin: &str, home: &Path) -> Proxy {
    let (modules, script, handler): (&[&str], _, _) = match name {
        "njs" => (
            &["ngx_http_js"],
            "js_import @PEERS@/enrich.js;",
            "js_content enrich.enrich;",
        ),
        "Lua" => (
            &["ndk_http", "ngx_http_lua"],
            "",
            "content_by_lua_file @PEERS@/enrich.lua;",
        ),
        _ => (&[], "", ""),
    };
    let modules: String = modules
        .iter()
        .map(|module| format!("load_module /usr/lib/nginx/modules/{module}_module.so;"))
        .collect();
    let location = if handler.is_empty() {
        String::new()
    } else {
        format!("location /v1/allocation {{ {handler} }}")
    };
    let buffers = if name == NGINX[1] {
        UNBUFFERED
    } else {
        BUFFERED
    };
    let values = [
        ("@UPSTREAM@", &origin[7..]),
        ("@BUFFERS@", buffers),
        ("@MODULES@", &modules),
        ("@SCRIPT@", script),
        ("@LOCATION@", &location),
    ];
    start(
        PROXY_CORE,
        if name == "HAProxy" {
            "haproxy.cfg"
        } else {
            "nginx.conf"
        },
        home,
        &values,
    )
    .await
}

/// Unbuffered nginx on both cores, as our proxy is when latency is measured.
pub async fn unpinned_nginx(upstream: &str, home: &Path) -> Proxy {
    let values = [("@UPSTREAM@", &upstream[7..]), ("@BUFFERS@", UNBUFFERED)];
    start(
        &format!("{PROXY_CORE},{LOAD_CORE}"),
        "nginx.conf",
        home,
        &values,
    )
    .await
}

pub async fn checking_haproxy([first, second, third]: [&str; 3], home: &Path) -> Proxy {
    let values = [
        ("@FIRST@", &first[7..]),
        ("@SECOND@", &second[7..]),
        ("@THIRD@", &third[7..]),
    ];
    start(PROXY_CORE, "haproxy-checking.cfg", home, &values).await
}
