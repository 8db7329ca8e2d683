//! The smallest CSI plugin that Nomad accepts. It runs in this process, and each volume is a
//! directory with a file that names it.

use std::{convert::Infallible, fs, path::Path};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::{net::UnixListener, sync::watch};

use crate::jobs;

pub const PLUGIN_ID: &str = "lab-csi";

pub struct Plugin {
    is_frozen: watch::Sender<bool>,
    is_healthy: watch::Sender<bool>,
}

impl Plugin {
    /// While it is frozen, it passes its probes and does no work.
    pub fn freeze(&self, is_frozen: bool) {
        self.is_frozen.send_replace(is_frozen);
    }

    /// While it is not healthy, it fails its probes.
    pub fn set_healthy(&self, is_healthy: bool) {
        self.is_healthy.send_replace(is_healthy);
    }
}

/// Starts serving, and returns the job that makes Nomad take our socket for its task's.
pub fn start(directory: &Path, node: &str) -> (Plugin, Value) {
    let socket = directory.join("csi.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let plugin = Plugin {
        is_frozen: watch::Sender::new(false),
        is_healthy: watch::Sender::new(true),
    };
    let is_frozen = plugin.is_frozen.clone();
    let is_healthy = plugin.is_healthy.clone();
    let service =
        service_fn(move |request| call(request, is_frozen.subscribe(), *is_healthy.borrow()));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                http2::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });

    let root = directory.join("d/client/csi").display().to_string();
    let mut job = jobs::job("default", PLUGIN_ID, 1, json!({}));
    let mut main = jobs::task("raw_exec", &json!({}));
    // Nomad backs off for ten seconds if its first probe finds no socket, so it is linked before.
    let home = format!("{root}/plugins/${{NOMAD_ALLOC_ID}}");
    let script = format!(
        "mkdir -p {home} && ln -sf {} {home}/csi.sock",
        socket.display()
    );
    let link = json!({ "Name": "link", "Lifecycle": { "Hook": "prestart" }, "Config": { "command": "/bin/sh", "args": ["-c", script] } });
    let link = jobs::merged(main.clone(), link);
    // raw_exec has no chroot, so the paths to publish at must be the host's own.
    main["CSIPluginConfig"] = json!({ "ID": PLUGIN_ID, "Type": "monolith", "MountDir": "/csi", "StagePublishBaseDir": format!("{root}/monolith/{PLUGIN_ID}") });
    job["TaskGroups"][0]["Tasks"] = json!([main, link]);
    job["Constraints"] =
        json!([{ "LTarget": "${node.unique.id}", "Operand": "=", "RTarget": node }]);
    (plugin, job)
}

async fn call(
    request: Request<Incoming>,
    mut is_frozen: watch::Receiver<bool>,
    is_healthy: bool,
) -> hyper::Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>> {
    let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
    let framed = request.into_body().collect().await?.to_bytes();
    if method.ends_with("Volume") {
        is_frozen
            .wait_for(|is_frozen| !is_frozen)
            .await
            .map(drop)
            .unwrap();
    }
    // A probe's answer holds `ready`, which is false when its own message is empty.
    let answer = if method == "Probe" && !is_healthy {
        Some(vec![10, 0])
    } else {
        answer(&method, &framed[5..])
    };
    let status = if answer.is_some() { "0" } else { "12" };
    let message = answer.unwrap_or_default();
    let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
    let trailers =
        HeaderMap::from_iter([("grpc-status".parse().unwrap(), status.parse().unwrap())]);
    let body = Full::new(Bytes::from(framed)).with_trailers(async { Some(Ok(trailers)) });
    Ok(Response::builder()
        .header("content-type", "application/grpc")
        .body(body)
        .unwrap())
}

/// `None` for a method that is not implemented.
fn answer(method: &str, request: &[u8]) -> Option<Vec<u8>> {
    let text = |number: u8, value: &str| {
        [&[number << 3 | 2, value.len() as u8], value.as_bytes()].concat()
    };
    match method {
        "GetPluginInfo" => return Some([text(1, "lab.invalid"), text(2, "1")].concat()),
        "NodeGetInfo" => return Some(text(1, "lab-node")),
        "NodePublishVolume" => {
            let target = Path::new(text_field(request, 4));
            fs::create_dir_all(target).unwrap();
            fs::write(target.join("volume-id"), text_field(request, 1)).unwrap();
        }
        "NodeUnpublishVolume" => drop(fs::remove_dir_all(text_field(request, 2))),
        // The controller service, which can create and delete volumes.
        "GetPluginCapabilities" | "ControllerGetCapabilities" => {
            return Some(vec![10, 4, 10, 2, 8, 1]);
        }
        "CreateVolume" => {
            let volume = text(2, &format!("made-{}", fastrand::u32(..)));
            return Some([&[10, volume.len() as u8], &volume[..]].concat());
        }
        // It confirms whatever capabilities were asked for.
        "Probe" | "NodeGetCapabilities" | "ValidateVolumeCapabilities" | "DeleteVolume" => {}
        _ => return None,
    }
    Some(Vec::new())
}

/// CSI's protobuf requests hold only varints and length-prefixed fields.
fn text_field(mut message: &[u8], wanted: usize) -> &str {
    let varint = |message: &mut &[u8]| {
        let digits = message
            .split_off(..=message.iter().position(|byte| byte & 0x80 == 0).unwrap())
            .unwrap();
        digits
            .iter()
            .rev()
            .fold(0, |value, digit| value << 7 | usize::from(digit & 0x7f))
    };
    loop {
        let key = varint(&mut message);
        let size = varint(&mut message);
        if key & 7 == 2 {
            let value = message.split_off(..size).unwrap();
            if key >> 3 == wanted {
                return str::from_utf8(value).unwrap();
            }
        }
    }
}
