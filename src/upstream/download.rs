//! Asks for an allocation's file, in a way that its caller cannot cut short by leaving.

use std::pin::pin;

use http::{Request, Response};
use tokio::{sync::oneshot, time::sleep};

use super::{
    abandoned::MAX_TIME,
    answer::Answer,
    lease::{Delivery, Failure, Lease, copy_head, unless_outranked},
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
        let given_up = async {
            answer.closed().await;
            sleep(MAX_TIME).await;
        };
        tokio::select! {
            result = lease.send(&mut request, Delivery::Repeatable, None) => drop(answer.send(result.map(Answer::wrap))),
            () = given_up => {}
        }
    });
    let answered = unless_outranked(&pool, Some(tried), pin!(answered))
        .await
        .map_err(Failure::Unanswered)?;
    answered.unwrap_or_else(|gone| Err(Failure::Unanswered(std::io::Error::other(gone))))
}
