//! An upstream whose answers come from a closure, for faults and for sizes beyond a test cluster.

use std::{
    convert::Infallible,
    io,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::mpsc,
    task::{JoinHandle, JoinSet},
};

use crate::ports;

pub type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    /// Not decoded.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query
            .split('&')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The ID, if this asks for one allocation.
    pub fn lookup(&self) -> Option<&str> {
        self.path.strip_prefix("/v1/allocation/")
    }
}

pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    listener: Arc<TcpListener>,
    server: JoinHandle<()>,
}

impl Mock {
    pub async fn start<F: Future<Output = Response> + Send + 'static>(
        answer: impl Fn(Seen) -> F + Send + Sync + 'static,
    ) -> Self {
        // The kernel would hand out the port of a mock that has ended, which its proxy still
        // checks.
        Self::on_port(ports::free_port(), answer).await
    }

    pub async fn on_port<F: Future<Output = Response> + Send + 'static>(
        port: u16,
        answer: impl Fn(Seen) -> F + Send + Sync + 'static,
    ) -> Self {
        let listener = Arc::new(TcpListener::bind(("127.0.0.1", port)).await.unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let seen = Arc::new(Mutex::new(Vec::new()));
        let answer = Arc::new(answer);
        let log = seen.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let log = log.clone();
            let answer = answer.clone();
            async move {
                let (head, body) = request.into_parts();
                let method = head.method.to_string();
                let path = head.uri.path().into();
                let query = head.uri.query().unwrap_or_default().into();
                let seen = Seen {
                    method,
                    path,
                    query,
                    headers: head.headers,
                    body: body.collect().await?.to_bytes(),
                };
                log.lock().unwrap().push(seen.clone());
                hyper::Result::Ok(answer(seen).await)
            }
        });
        let accepting = listener.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = accepting.accept().await {
                stream.set_nodelay(true).unwrap();
                connections.spawn(
                    http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
                );
            }
        });
        Self {
            url,
            seen,
            listener,
            server,
        }
    }

    /// The requests since the last call.
    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }

    /// The number of lookups among them.
    pub fn take_lookups(&self) -> usize {
        self.take_seen().iter().filter_map(Seen::lookup).count()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        ports::end(&self.listener);
        self.server.abort();
    }
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Response {
    let builder = headers.iter().fold(
        http::Response::builder().status(status),
        |builder, (name, value)| builder.header(*name, *value),
    );
    builder
        .body(
            Full::new(body.into())
                .map_err(|never: Infallible| match never {})
                .boxed_unsync(),
        )
        .unwrap()
}

pub fn json(document: &serde_json::Value) -> Response {
    reply(
        200,
        &[("content-type", "application/json")],
        document.to_string(),
    )
}

/// A 200 whose chunks come from a channel. An error cuts it short.
pub fn streamed(mut chunks: mpsc::Receiver<io::Result<Bytes>>) -> Response {
    let frames = futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx).map_ok(Frame::data));
    http::Response::new(StreamBody::new(frames).boxed_unsync())
}
