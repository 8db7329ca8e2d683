//! The smallest CSI node plugin that Nomad accepts. It runs in this process, and each volume is a
//! directory with a file that names it.

use std::{convert::Infallible, fs, path::Path};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::net::UnixListener;

use crate::jobs;

pub const PLUGIN_ID: &str = "lab-csi";

/// Starts serving, and returns the job that makes Nomad take our socket for its task's.
pub fn start(directory: &Path) -> Value {
    let socket = directory.join("csi.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service_fn(call)),
            );
        }
    });

    let root = directory.join("d/client/csi").display().to_string();
    let mut job = jobs::job("default", PLUGIN_ID, 1, json!({}));
    let mut main = jobs::task("raw_exec", &json!({}));
    // Nomad backs off for ten seconds if its first probe finds no socket, so it is linked before.
    let home = format!("{root}/plugins/${{NOMAD_ALLOC_ID}}");
    let script = format!("mkdir -p {home} && ln -sf {} {home}/csi.sock", socket.display());
    let link = json!({ "Name": "link", "Lifecycle": { "Hook": "prestart" }, "Config": { "command": "/bin/sh", "args": ["-c", script] } });
    let link = jobs::merged(main.clone(), link);
    // raw_exec has no chroot, so the paths to publish at must be the host's own.
    main["CSIPluginConfig"] = json!({ "ID": PLUGIN_ID, "Type": "node", "MountDir": "/csi", "StagePublishBaseDir": format!("{root}/node/{PLUGIN_ID}") });
    job["TaskGroups"][0]["Tasks"] = json!([main, link]);
    job
}

async fn call(
    request: Request<Incoming>,
) -> hyper::Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>> {
    let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
    let framed = request.into_body().collect().await?.to_bytes();
    let answer = answer(&method, &framed[5..]);
    let status = if answer.is_some() { "0" } else { "12" };
    let message = answer.unwrap_or_default();
    let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), status.parse().unwrap())]);
    let body = Full::new(Bytes::from(framed)).with_trailers(async { Some(Ok(trailers)) });
    Ok(Response::builder().header("content-type", "application/grpc").body(body).unwrap())
}

/// `None` for a method that is not implemented.
fn answer(method: &str, request: &[u8]) -> Option<Vec<u8>> {
    let text = |number: u8, value: &str| [&[number << 3 | 2, value.len() as u8], value.as_bytes()].concat();
    match method {
        "GetPluginInfo" => return Some([text(1, "lab.invalid"), text(2, "1")].concat()),
        "NodeGetInfo" => return Some(text(1, "lab-node")),
        "NodePublishVolume" => {
            let target = Path::new(text_field(request, 4));
            fs::create_dir_all(target).unwrap();
            fs::write(target.join("volume-id"), text_field(request, 1)).unwrap();
        }
        "NodeUnpublishVolume" => drop(fs::remove_dir_all(text_field(request, 2))),
        "Probe" | "GetPluginCapabilities" | "NodeGetCapabilities" => {}
        _ => return None,
    }
    Some(Vec::new())
}

/// CSI's protobuf requests hold only varints and length-prefixed fields.
fn text_field(mut message: &[u8], wanted: usize) -> &str {
    let varint = |message: &mut &[u8]| {
        let digits = message.split_off(..=message.iter().position(|byte| byte & 0x80 == 0).unwrap()).unwrap();
        digits.iter().rev().fold(0, |value, digit| value << 7 | usize::from(digit & 0x7f))
    };
    loop {
        let (key, size) = (varint(&mut message), varint(&mut message));
        if key & 7 == 2 {
            let value = message.split_off(..size).unwrap();
            if key >> 3 == wanted {
                return str::from_utf8(value).unwrap();
            }
        }
    }
}
