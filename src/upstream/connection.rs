//! One HTTP/1.1 connection to Nomad.
//!
//! It has no task of its own: whoever waits for the answer drives it. That saves two hand-overs
//! between tasks per request, and it makes back-pressure and closing on drop automatic.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::{Context, Waker},
};

use bytes::Bytes;
use http::{Request, Response};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1},
};
use hyper_util::rt::TokioIo;
use tokio::task::coop::unconstrained;

use super::transport::{Transport, Turn};
use crate::body::Body;

/// The most that one read takes in, which a connection then keeps. It also limits a response head.
const MAX_BUFFER: usize = 128 << 10;

pub struct Connection {
    sender: http1::SendRequest<Body>,
    /// `None` once HTTP has ended on it.
    driver: Option<http1::Connection<TokioIo<Transport>, Body>>,
    /// What is left then: the stream, and bytes that were read past the last answer.
    remains: Option<(Transport, Bytes)>,
}

impl Connection {
    pub async fn over(transport: Transport) -> io::Result<Box<Self>> {
        let (sender, driver) = http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_buf_size(MAX_BUFFER)
            // Requests are small, and the kernel takes one buffer faster than a list.
            .writev(false)
            .handshake(TokioIo::new(transport))
            .await
            .map_err(io::Error::other)?;
        Ok(Box::new(Self { sender, driver: Some(driver), remains: None }))
    }

    pub async fn exchange(
        &mut self,
        request: &mut Request<Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        let mut turn = Turn::default();
        poll_fn(|cx| turn.poll(cx)).await;
        // Constrained, tokio could put it off and then wake nobody.
        let mut answer = pin!(unconstrained(self.sender.try_send_request(std::mem::take(request))));
        poll_fn(|cx| {
            self.drive(cx);
            // Only driving can complete it, so it needs no wake-up of its own.
            answer.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        })
        .await
    }

    /// Moves bytes both ways. hyper hands any error to the request or body that it concerns.
    pub fn drive(&mut self, cx: &mut Context) {
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_ready()) {
            self.end_http();
        }
    }

    /// Whether it is open and between requests, as far as can be known without waiting.
    pub fn is_reusable(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }

    fn end_http(&mut self) {
        if let Some(driver) = self.driver.take() {
            let parts = driver.into_parts();
            self.remains = Some((parts.io.into_inner(), parts.read_buf));
        }
    }

    pub fn into_transport(mut self) -> Option<(Transport, Bytes)> {
        self.end_http();
        self.remains
    }
}
