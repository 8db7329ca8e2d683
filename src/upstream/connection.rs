//! One HTTP/1.1 connection to Nomad.
//!
//! It has no task of its own: whoever waits for the answer drives it. That saves two hand-overs
//! between tasks per request, and it makes back-pressure and closing on drop automatic.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body as _;
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1},
};
use hyper_util::rt::TokioIo;

use crate::wire::{body::Body, net::Transport};

/// Limits an answer's head, and one read.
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
            .max_header_size(MAX_BUFFER)
            .handshake(TokioIo::new(transport))
            .await
            .map_err(io::Error::other)?;
        Ok(Box::new(Self {
            sender,
            driver: Some(driver),
            remains: None,
        }))
    }

    pub fn exchange(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Body>>>> {
        let answer = self.sender.try_send_request(request);
        async move {
            let mut answer = pin!(answer);
            poll_fn(|cx| {
                self.drive(cx);
                let response = ready!(answer.as_mut().poll(cx))?;
                if response.body().is_end_stream() && !self.is_reusable() {
                    self.drive(cx);
                }
                Poll::Ready(Ok(response))
            })
            .await
        }
    }

    /// Moves bytes both ways. hyper hands any error to the request or body that it concerns.
    pub fn drive(&mut self, cx: &mut Context) {
        if self
            .driver
            .as_mut()
            .is_some_and(|driver| Pin::new(driver).poll(cx).is_ready())
        {
            self.end_http();
        }
    }

    /// Whether it was open and between requests when it was last driven.
    pub fn is_reusable(&self) -> bool {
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
