//! Connections to Nomad while a name server, an address or a tunnel's reader is silent.

use std::{
    fs,
    net::Ipv4Addr,
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use lab::{Mock, Proxy, Wire, WireServer, eventually, has_root, reply};
use tokio::{
    io::{AsyncReadExt, copy, repeat, sink},
    net::{TcpSocket, TcpStream, UdpSocket},
};

use crate::{BINARY, assert_holds, proxy};

#[derive(Clone)]
enum Dns {
    Silent,
    NoSuchName,
    Addresses(Vec<Ipv4Addr>),
}

/// Returns its address on loopback, and what it answers.
async fn name_server(dns: Dns) -> (Ipv4Addr, Arc<Mutex<Dns>>) {
    let address = Ipv4Addr::new(127, 53, fastrand::u8(..), fastrand::u8(1..255));
    let socket = UdpSocket::bind((address, 53)).await.unwrap();
    let dns = Arc::new(Mutex::new(dns));
    let answers = dns.clone();
    tokio::spawn(async move {
        let mut buffer = [0; 512];
        while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
            let mut packet = buffer[..length].to_vec();
            let asks_for_ipv4 = packet.ends_with(&[0, 1, 0, 1]);
            let (code, addresses) = match answers.lock().unwrap().clone() {
                Dns::Silent => continue,
                Dns::NoSuchName => (3, Vec::new()),
                Dns::Addresses(addresses) if asks_for_ipv4 => (0, addresses),
                Dns::Addresses(_) => (0, Vec::new()),
            };
            packet[2..8].copy_from_slice(&[0x81, 0x80 | code, 0, 1, 0, addresses.len() as u8]);
            for address in addresses {
                packet.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
                packet.extend(address.octets());
            }
            socket.send_to(&packet, peer).await.unwrap();
        }
    });
    (address, dns)
}

/// A proxy that knows only these name servers, in front of `nomad.test`.
async fn proxy_asking(servers: &[Ipv4Addr], port: u16) -> Proxy {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines = servers
        .iter()
        .map(|server| format!("nameserver {server}\n"));
    fs::write(&file, lines.collect::<String>()).unwrap();
    let script = r#"mount --bind "$0" /etc/resolv.conf && exec "$1" --upstream "nomad.test.:$2""#;
    let mut command = Command::new("unshare");
    command
        .env_clear()
        .env("PATH", std::env::var("PATH").unwrap());
    command
        .args(["--mount", "sh", "-c", script])
        .arg(file.path());
    Proxy::start(command.args([BINARY, &port.to_string()])).await
}

/// It closes each connection, so that every request needs a new one.
async fn nomad() -> (Mock, u16) {
    let port = lab::free_port();
    let mock = Mock::on_port(port, async |_| reply(200, &[("connection", "close")], "ok"));
    (mock.await, port)
}

#[tokio::test]
async fn a_silent_name_server_and_a_silent_address_are_passed_over() {
    if !has_root() {
        return;
    }
    let (_nomad, port) = nomad().await;
    let other_port = lab::free_port();
    // The resolver puts 127.0.0.1 first, so that is the silent one. Its queue is full.
    let silent = TcpSocket::new_v4().unwrap();
    silent.set_reuseaddr(true).unwrap();
    silent
        .bind((Ipv4Addr::LOCALHOST, other_port).into())
        .unwrap();
    let _silent = silent.listen(0).unwrap();
    let _queued = TcpStream::connect((Ipv4Addr::LOCALHOST, other_port))
        .await
        .unwrap();
    let working = Ipv4Addr::new(127, 200, 0, 1);
    let relay = tokio::net::TcpListener::bind((working, other_port))
        .await
        .unwrap();
    tokio::spawn(async move {
        while let Ok((mut caller, _)) = relay.accept().await {
            let mut nomad = TcpStream::connect((Ipv4Addr::LOCALHOST, port))
                .await
                .unwrap();
            _ = tokio::io::copy_bidirectional(&mut caller, &mut nomad).await;
        }
    });

    let (first, _) = name_server(Dns::Silent).await;
    let (second, _) = name_server(Dns::Addresses(vec![Ipv4Addr::LOCALHOST, working])).await;
    for servers in [&[second][..], &[first, second]] {
        let proxy = proxy_asking(servers, other_port).await;
        for _ in 0..3 {
            assert_eq!(proxy.get("/v1/jobs", "").await.text(), "ok");
        }
    }
}

#[tokio::test]
async fn the_last_answer_outlasts_a_silence_but_not_the_name() {
    if !has_root() {
        return;
    }
    let (_nomad, port) = nomad().await;
    let (server, dns) = name_server(Dns::Addresses(vec![Ipv4Addr::LOCALHOST])).await;
    let proxy = proxy_asking(&[server], port).await;
    let threads = || {
        fs::read_dir(format!("/proc/{}/task", proxy.pid))
            .unwrap()
            .count()
    };
    assert_eq!(proxy.get("/v1/jobs", "").await.status, 200);
    let before = threads();

    *dns.lock().unwrap() = Dns::Silent;
    let replies = join_all((0..100).map(|_| proxy.get("/v1/jobs", ""))).await;
    assert!(replies.iter().all(|reply| reply.status == 200));
    assert!(threads() <= before + 1);

    *dns.lock().unwrap() = Dns::NoSuchName;
    let refusal = eventually("a failure", async || {
        Some(proxy.get("/v1/jobs", "").await).filter(|reply| reply.status == 502)
    });
    assert_holds(
        &refusal.await.text(),
        &["DNS gave no address for nomad.test"],
    );
}

#[tokio::test]
async fn a_tunnel_outlasts_a_minute_in_which_neither_end_reads_and_its_break_is_logged() {
    let nomad = WireServer::start().await;
    let proxy = proxy(&nomad.url).await;
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    let mut caller = Wire::get(&proxy.url, "/v1/client/allocation/x/exec", upgrade).await;
    let (mut task, _) = nomad.request().await;
    task.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n"))
        .await;
    caller.head().await;

    const SIZE: u64 = 64 << 20;
    let talk = async |end: &mut Wire| {
        let (reader, mut writer) = end.stream.split();
        let mut input = repeat(0).take(SIZE);
        let reading = async {
            tokio::time::sleep(Duration::from_secs(70)).await;
            copy(&mut reader.take(SIZE), &mut sink()).await
        };
        let (sent, received) = tokio::join!(copy(&mut input, &mut writer), reading);
        assert_eq!((sent.unwrap(), received.unwrap()), (SIZE, SIZE));
    };
    tokio::join!(talk(&mut caller), talk(&mut task));

    task.reset();
    assert_holds(&proxy.logged("a tunnel broke").await, &["WARN"]);
}
