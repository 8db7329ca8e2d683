//! Many requests at once, over either version of HTTP.

use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use crate::Reply;

/// Half of what the proxy allows a connection.
const STREAMS_PER_CONNECTION: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
}

pub const PROTOCOLS: [Protocol; 2] = [Protocol::Http1, Protocol::Http2];

/// A request that is under way. Dropping it cancels the request.
pub struct Pending(AbortOnDropHandle<reqwest::Result<reqwest::Response>>);

impl Pending {
    pub fn start(request: reqwest::RequestBuilder) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(request.send())))
    }

    /// Its body stays unread.
    pub async fn head(self) -> reqwest::Response {
        crate::in_time(self.0).await.unwrap().unwrap()
    }

    pub async fn reply(self) -> Reply {
        Reply::read(self.head().await).await
    }
}

impl Protocol {
    /// Over HTTP/2, all its requests share one connection.
    pub fn client(self) -> reqwest::Client {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let builder = match self {
            Self::Http1 => builder.http1_only(),
            Self::Http2 => builder
                .http2_prior_knowledge()
                .http2_initial_stream_window_size(64 << 10),
        };
        builder.build().unwrap()
    }

    /// Starts `count` requests, each made from its number.
    pub fn start(
        self,
        count: usize,
        request: impl Fn(&reqwest::Client, usize) -> reqwest::RequestBuilder,
    ) -> Vec<Pending> {
        let clients: Vec<_> = (0..count.div_ceil(STREAMS_PER_CONNECTION))
            .map(|_| self.client())
            .collect();
        (0..count)
            .map(|number| {
                Pending::start(request(&clients[number / STREAMS_PER_CONNECTION], number))
            })
            .collect()
    }

    pub fn get(self, count: usize, url: &str, token: &str) -> Vec<Pending> {
        self.start(count, |client, _| {
            client.get(url).header("x-nomad-token", token)
        })
    }

    pub fn post(self, count: usize, url: &str, token: &str, size: usize) -> Vec<Pending> {
        let body = Bytes::from(vec![b' '; size]);
        self.start(count, |client, _| {
            client
                .post(url)
                .header("x-nomad-token", token)
                .body(body.clone())
        })
    }
}
