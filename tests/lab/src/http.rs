//! A plain HTTP client, and tools for looking at bodies.

use std::io::{Read, Write};

use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use http::HeaderMap;
use serde_json::Value;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// As it was sent, compressed or not.
    pub body: Vec<u8>,
}

impl Reply {
    pub async fn read(response: reqwest::Response) -> Self {
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        Self {
            status,
            headers,
            body: response.bytes().await.unwrap().into(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        let plain = match self.header("content-encoding") {
            Some("gzip") => gunzip(&self.body),
            Some("zstd") => zstd::decode_all(self.body.as_slice()).unwrap(),
            _ => self.body.clone(),
        };
        String::from_utf8(plain).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text())
            .unwrap_or_else(|error| panic!("{error} in a {}: {:.300}", self.status, self.text()))
    }
}

/// It follows no redirect and decodes nothing.
pub fn client() -> reqwest::Client {
    let builder = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none());
    builder.read_timeout(crate::PATIENCE).build().unwrap()
}

pub async fn send(request: reqwest::RequestBuilder) -> Reply {
    Reply::read(request.send().await.unwrap()).await
}

/// An empty token is none.
pub async fn get(url: impl AsRef<str>, token: &str) -> Reply {
    let request = client().get(url.as_ref());
    send(if token.is_empty() {
        request
    } else {
        request.header("x-nomad-token", token)
    })
    .await
}

pub fn escape(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'-');
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}

pub fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    plain
        .chunks(1 << 16)
        .for_each(|chunk| encoder.write_all(chunk).unwrap());
    encoder.finish().unwrap()
}

pub fn gunzip(packed: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    MultiGzDecoder::new(packed).read_to_end(&mut plain).unwrap();
    plain
}

/// Cuts every added member out, with its comma and indent. Returns the rest, and their values.
pub fn cut(mut text: &str) -> (String, Vec<Value>) {
    let mut rest = String::new();
    let mut fields = Vec::new();
    while let Some((before, after)) = text.split_once("\"ResolvedVolumes\":") {
        let before = before.trim_end_matches([' ', '\n']);
        rest += before.strip_suffix(',').unwrap_or(before);
        let mut values = serde_json::Deserializer::from_str(after).into_iter();
        fields.push(values.next().unwrap().unwrap());
        text = &after[values.byte_offset()..];
    }
    (rest + text, fields)
}
