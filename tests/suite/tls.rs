//! TLS on both sides, with certificates from `nomad tls`.

use std::{fs, sync::Arc};

use lab::{
    Certificates, Cluster, Mock, Options, Proxy,
    jobs::{self, per_alloc},
    reply,
};
use rustls::{
    ClientConfig, HandshakeKind, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::{assert_holds, command, data_volume, finish, proxy_with};

#[tokio::test]
async fn nomad_is_checked_and_a_failure_names_the_name_or_issuer() {
    let ours = Arc::new(Certificates::new("Our CA"));
    let foreign = Certificates::new("Foreign CA");
    let cluster = Cluster::with(Options {
        tls: Some(ours.clone()),
        ..Options::default()
    })
    .await;
    cluster
        .run(&jobs::job(
            "default",
            "web",
            1,
            json!({ "data": per_alloc("host", "data") }),
        ))
        .await;
    let [cert, key] = ours.cli();
    let directory = tempfile::tempdir().unwrap();
    let saved_on_windows = format!(
        "\u{feff}{}",
        fs::read_to_string(ours.ca())
            .unwrap()
            .replace('\n', " \r\n  ")
    );
    fs::write(directory.path().join("ca.pem"), saved_on_windows).unwrap();

    let start = async |changes: &[(&str, &str)]| {
        let mut command = command(&[]);
        command
            .env("NOMAD_ADDR", &cluster.url)
            .env("NOMAD_CACERT", ours.ca())
            .env("NOMAD_TLS_SERVER_NAME", "server.global.nomad");
        Proxy::start(
            command
                .env("NOMAD_CLIENT_CERT", &cert)
                .env("NOMAD_CLIENT_KEY", &key)
                .envs(changes.iter().copied()),
        )
        .await
    };
    for changes in [
        &[][..],
        &[
            ("NOMAD_TLS_SERVER_NAME", ""),
            ("NOMAD_CACERT", ""),
            ("NOMAD_CAPATH", directory.path().to_str().unwrap()),
        ],
        &[
            ("NOMAD_CACERT", &foreign.ca()),
            ("NOMAD_SKIP_VERIFY", "true"),
        ],
    ] {
        assert_eq!(
            data_volume(
                &start(changes)
                    .await
                    .get("/v1/allocations", &cluster.token)
                    .await
                    .json()[0]
            ),
            "data[0]"
        );
    }
    for (changes, causes) in [
        (
            &[("NOMAD_TLS_SERVER_NAME", "server.eu.nomad")][..],
            &["server.eu.nomad", "server.global.nomad"][..],
        ),
        (&[("NOMAD_CACERT", &foreign.ca())], &["issuer", "Our CA"]),
        (
            &[("NOMAD_CLIENT_CERT", ""), ("NOMAD_CLIENT_KEY", "")],
            &[&cluster.url],
        ),
    ] {
        let reply = start(changes).await.get("/v1/jobs", &cluster.token).await;
        assert_eq!(reply.status, 502);
        assert_holds(&reply.text(), causes);
    }

    let rotating = directory.path().join("ca.pem");
    fs::copy(foreign.ca(), &rotating).unwrap();
    let proxy = start(&[("NOMAD_CACERT", rotating.to_str().unwrap())]).await;
    assert_eq!(proxy.get("/v1/jobs", &cluster.token).await.status, 502);
    fs::copy(ours.ca(), &rotating).unwrap();
    proxy.hang_up();
    proxy.logged("reloaded").await;
    assert_eq!(proxy.get("/v1/jobs", &cluster.token).await.status, 200);
}

#[tokio::test]
async fn the_listener_speaks_both_protocols_and_can_demand_a_certificate() {
    let ours = Certificates::new("Our CA");
    let foreign = Certificates::new("Foreign CA");
    let nomad = Mock::start(async |request| reply(200, &[], request.body)).await;
    let [cert, key] = ours.server();
    let ca = ours.ca();
    let flags = [
        "--listen-cert",
        &cert,
        "--listen-key",
        &key,
        "--listen-client-ca",
        &ca,
    ];
    for flags in [&flags[..4], &flags[..]] {
        let proxy = proxy_with(&nomad.url, flags).await;
        let echo = async |client: reqwest::ClientBuilder| {
            client
                .build()
                .unwrap()
                .put(&proxy.url)
                .body("hello")
                .send()
                .await
        };
        for (client, version) in [
            (ours.trusting(), http::Version::HTTP_2),
            (ours.trusting().http1_only(), http::Version::HTTP_11),
        ] {
            let response = echo(client.identity(ours.identity())).await.unwrap();
            assert_eq!(
                (response.version(), response.text().await.unwrap().as_str()),
                (version, "hello")
            );
        }
        for stranger in [
            ours.trusting(),
            ours.trusting().identity(foreign.identity()),
        ] {
            assert_eq!(echo(stranger).await.is_err(), flags.len() == 6);
        }
        assert_eq!(
            finish(command(
                &[&["health", "--listen", &proxy.url[8..]], flags].concat()
            ))
            .await
            .0,
            0
        );
    }
}

#[tokio::test]
async fn sighup_reloads_without_dropping_a_connection_and_keeps_good_files() {
    let old = Certificates::new("Old CA");
    let new = Certificates::new("New CA");
    let [cert, key] = old.server();
    let proxy = proxy_with(
        "127.0.0.1:1",
        &["--listen-cert", &cert, "--listen-key", &key],
    )
    .await;
    let url = format!("{}/_enrich/health", proxy.url);
    let is_trusted_by = async |ca: &Certificates| {
        ca.trusting()
            .build()
            .unwrap()
            .get(&url)
            .send()
            .await
            .is_ok()
    };
    let connected = old.trusting().build().unwrap();
    connected.get(&url).send().await.unwrap();

    fs::copy(&new.server()[0], &cert).unwrap();
    proxy.hang_up();
    assert_holds(
        &proxy.logged("keeping the old certificates").await,
        &[&cert, "KeyMismatch"],
    );
    assert!(is_trusted_by(&old).await);

    fs::copy(&new.server()[1], &key).unwrap();
    proxy.hang_up();
    proxy.logged("reloaded").await;
    assert!(is_trusted_by(&new).await && !is_trusted_by(&old).await);
    // It would not trust a new connection, so this is the old one.
    connected.get(&url).send().await.unwrap();
}

/// A resumed session is not checked again, so an expired certificate would still get in.
#[tokio::test]
async fn no_session_is_resumed_where_certificates_are_demanded() {
    let ours = Certificates::new("Our CA");
    let [cert, key] = ours.server();
    let ca = ours.ca();
    let flags = [
        "--listen-cert",
        &cert,
        "--listen-key",
        &key,
        "--listen-client-ca",
        &ca,
    ];
    let [own_cert, own_key] = ours.cli();
    for (flags, expected) in [
        (&flags[..4], HandshakeKind::Resumed),
        (&flags[..], HandshakeKind::Full),
    ] {
        let proxy = proxy_with("127.0.0.1:1", flags).await;
        for version in rustls::ALL_VERSIONS {
            let mut roots = RootCertStore::empty();
            roots
                .add(CertificateDer::from_pem_file(&ca).unwrap())
                .unwrap();
            let config = ClientConfig::builder_with_provider(
                rustls::crypto::aws_lc_rs::default_provider().into(),
            )
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots)
            .with_client_auth_cert(
                vec![CertificateDer::from_pem_file(&own_cert).unwrap()],
                PrivateKeyDer::from_pem_file(&own_key).unwrap(),
            );
            let connector = TlsConnector::from(Arc::new(config.unwrap()));
            let mut kind = None;
            for _ in 0..2 {
                let socket = TcpStream::connect(&proxy.url[8..]).await.unwrap();
                let mut stream = connector
                    .connect("localhost".try_into().unwrap(), socket)
                    .await
                    .unwrap();
                stream
                    .write_all(b"GET /_enrich/health HTTP/1.0\r\n\r\n")
                    .await
                    .unwrap();
                stream.read_to_end(&mut Vec::new()).await.unwrap();
                kind = stream.get_ref().1.handshake_kind();
            }
            assert_eq!(kind, Some(expected), "{version:?}");
        }
    }
}
