//! The timeouts, on a paused clock.

use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    time::Instant,
};

use super::*;
use crate::wire::body;

/// Serves one connection: `/quiet` never answers, `/endless` never ends, `/tunnel` sends a megabyte
/// after its upgrade, and the rest echo.
fn connect() -> (DuplexStream, tokio::task::JoinHandle<()>) {
    let handle = async |call: Call| {
        let mut request = *call.request;
        if request.uri() == "/tunnel" {
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(async {
                let mut tunnel = TokioIo::new(upgrade.await.unwrap());
                tunnel.write_all(&vec![0; 1 << 20]).await
            });
            return Response::builder()
                .status(101)
                .body(Body::default())
                .unwrap();
        }
        Response::new(match request.uri().path() {
            "/quiet" => std::future::pending().await,
            "/endless" => {
                let chunk = || std::io::Result::Ok(Frame::data(Bytes::from_static(&[0; 4096])));
                Body::new(StreamBody::new(stream::repeat_with(chunk)))
            }
            _ => body::full(
                request
                    .into_body()
                    .collect()
                    .await
                    .map_or("stalled".into(), |all| all.to_bytes()),
            ),
        })
    };
    let (caller, ours) = tokio::io::duplex(1 << 16);
    let peer = ([127, 0, 0, 1], 1).into();
    let serving = serve(
        Box::new(ours),
        peer,
        None,
        Arc::default(),
        handle,
        CancellationToken::new(),
    );
    (caller, tokio::spawn(serving))
}

/// The seconds until the server closes a connection that sent this and reads nothing.
async fn lifetime(sent: &[u8]) -> Option<u64> {
    let (mut caller, server) = connect();
    caller.write_all(sent).await.unwrap();
    let start = Instant::now();
    timeout(Duration::from_secs(3600), server)
        .await
        .ok()
        .map(|_| start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn slow_heads_idle_connections_and_stalled_writes_time_out() {
    assert_eq!(lifetime(b"").await, Some(20));
    assert_eq!(lifetime(b"GET / HTTP/1.1\r\nHost: slow").await, Some(25));
    assert_eq!(lifetime(b"GET / HTTP/1.1\r\n\r\n").await, Some(75));
    assert_eq!(lifetime(b"GET /endless HTTP/1.1\r\n\r\n").await, Some(60));
    assert_eq!(
        lifetime(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await,
        Some(150)
    );
}

#[tokio::test(start_paused = true)]
async fn a_quiet_request_has_no_timeout() {
    assert_eq!(lifetime(b"GET /quiet HTTP/1.1\r\n\r\n").await, None);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_upload_times_out() {
    let (mut caller, _server) = connect();
    caller
        .write_all(b"PUT / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf")
        .await
        .unwrap();
    let start = Instant::now();
    let mut answer = String::new();
    caller.read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("stalled"), "{answer}");
    assert_eq!(start.elapsed().as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_http2_stream_is_reset_and_its_neighbour_goes_on() {
    let (caller, _server) = connect();
    let handshake = hyper::client::conn::http2::handshake(
        hyper_util::rt::TokioExecutor::new(),
        TokioIo::new(caller),
    );
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let mut get = |path| sender.send_request(Request::get(path).body(Body::default()).unwrap());
    let mut quiet = Box::pin(get("http://lab/quiet"));
    let unread = get("http://lab/endless").await.unwrap().into_body();
    assert!(timeout(Duration::from_secs(61), &mut quiet).await.is_err());
    assert!(unread.collect().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn the_reader_of_a_tunnel_may_pause() {
    let (mut caller, _server) = connect();
    caller
        .write_all(b"GET /tunnel HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n")
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(3600)).await;
    assert!(caller.read_to_end(&mut Vec::new()).await.unwrap() > 1 << 20);
}
