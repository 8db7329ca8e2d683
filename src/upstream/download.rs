//! Asks for an allocation's file, in a way that its caller cannot cut short by leaving.

use std::pin::pin;

use http::{Request, Response};
use tokio::{sync::oneshot, time::sleep};

use super::{
    abandoned::MAX_TIME,
    answer::Answer,
    attempt::{self, Delivery, Failure, copy_head, unless_outranked},
    lease::Lease,
};
use crate::wire::{body::Body, route::Download};

/// Sends in a task of its own, which outlives the caller. If the caller has left, the answer is
/// dropped, and that reads it to its end.
pub async fn send(
    mut lease: Lease,
    request: &mut Request<Body>,
    download: Download,
    tried: &[usize],
) -> Result<Response<Answer>, Failure> {
    let (mut answer, answered) = oneshot::channel();
    let mut request = copy_head(request);
    let pool = lease.pool.clone();
    lease.download = Some(download);
    pool.tasks.spawn(async move {
        let delivery = Delivery::READ;
let given_up = async {
            answer.closed().await;
            sleep(MAX_TIME).await;
        };
        tokio::select! {
            result = attempt::send(lease, &mut request, &delivery, None) => drop(answer.send(result)),
            () = given_up => {}
        }
    });
    let answered = unless_outranked(&pool, Some(tried), pin!(answered))
        .await
        .map_err(Failure::Unanswered)?;
    answered.unwrap_or_else(|gone| Err(Failure::Unanswered(std::io::Error::other(gone))))
}
