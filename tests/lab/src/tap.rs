//! A relay that records what Nomad sends. Nomad orders map keys at random, so asking it twice
//! cannot show that its bytes were kept.

use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

type Recording = Arc<Mutex<Vec<u8>>>;

pub struct Tap {
    pub url: String,
    connections: Arc<Mutex<Vec<Recording>>>,
}

impl Tap {
    pub async fn start(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tap = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            connections: Arc::default(),
        };
        let connections = tap.connections.clone();
        let upstream = upstream.trim_start_matches("http://").to_owned();
        tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                let recording = Recording::default();
                connections.lock().unwrap().push(recording.clone());
                tokio::spawn(relay(caller, upstream.clone(), recording));
            }
        });
        tap
    }

    /// How much Nomad has sent so far.
    pub fn bytes(&self) -> usize {
        self.connections
            .lock()
            .unwrap()
            .iter()
            .map(|recording| recording.lock().unwrap().len())
            .sum()
    }

    /// Every body so far, whole or not, without its framing. For answers to GET, PUT and POST.
    pub fn bodies(&self) -> Vec<Vec<u8>> {
        let mut bodies = Vec::new();
        for recording in self.connections.lock().unwrap().iter() {
            let recording = recording.lock().unwrap();
            let mut rest = recording.as_slice();
            bodies.extend(std::iter::from_fn(|| next_body(&mut rest)));
        }
        bodies
    }
}

async fn relay(caller: TcpStream, upstream: String, recording: Recording) -> std::io::Result<()> {
    let nomad = TcpStream::connect(upstream).await?;
    caller.set_nodelay(true)?;
    let (mut from_caller, mut to_caller) = caller.into_split();
    let (mut from_nomad, mut to_nomad) = nomad.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_caller, &mut to_nomad).await });
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = from_nomad.read(&mut buffer).await? {
        recording.lock().unwrap().extend(&buffer[..length]);
        to_caller.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

fn take_through(bytes: &mut &[u8], end: &[u8]) -> Option<String> {
    let at = bytes.windows(end.len()).position(|window| window == end)?;
    Some(String::from_utf8_lossy(bytes.split_off(..at + end.len())?).to_lowercase())
}

fn next_body(bytes: &mut &[u8]) -> Option<Vec<u8>> {
    let head = take_through(bytes, b"\r\n\r\n")?;
    let take = |bytes: &mut &[u8], length: usize| {
        bytes.split_off(..length.min(bytes.len())).unwrap().to_vec()
    };
    if !head.contains("transfer-encoding: chunked") {
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        return Some(take(bytes, length.unwrap_or(usize::MAX)));
    }
    let mut body = Vec::new();
    while let Some(size) = take_through(bytes, b"\r\n") {
        let size = usize::from_str_radix(size.trim(), 16).unwrap();
        body.extend(take(bytes, size));
        take(bytes, 2);
        if size == 0 {
            break;
        }
    }
    Some(body)
}
