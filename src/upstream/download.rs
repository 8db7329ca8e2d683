//! Asks for an allocation's file, in a way that its caller cannot cut short by leaving.

use std::sync::atomic::AtomicBool;

use http::{Request, Response};
use tokio::{sync::oneshot, time::sleep};

use super::{
    abandoned::MAX_TIME,
    answer::Answer,
    attempt::{self, Delivery, Failure, copy_head},
    lease::Lease,
};
use crate::wire::{body::Body, route::Download};

/// Sends in a task of its own, which outlives the caller. If the caller has left, the answer is
/// dropped, and that reads it to its end.
pub async fn send(
    mut lease: Lease,
    request: &mut Request<Body>,
    download: Download,
) -> Result<Response<Answer>, Failure> {
    let (mut answer, answered) = oneshot::channel();
    let mut request = copy_head(request);
    lease.download = Some(download);
    lease.pool.tasks.clone().spawn(async move {
        let delivery = Delivery::READ;
        let is_sent = AtomicBool::default();
        let given_up = async {
            answer.closed().await;
            sleep(MAX_TIME).await;
        };
        tokio::select! {
            result = attempt::send(lease, &mut request, &delivery, &is_sent) => drop(answer.send(result)),
            () = given_up => {}
        }
    });
    answered
        .await
        .unwrap_or_else(|gone| Err(Failure::Unanswered(std::io::Error::other(gone))))
}
