//! Asks an upstream whether it is well. A check carries no credentials.

use std::{sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};

use super::{
    answer::Answer,
    budget::Need,
    health::{Sign, State},
    lease::{Delivery, Failure, Lease},
    pool::Pool,
};
use crate::{
    body::{self, Body},
    error::with_causes,
};

/// Together, less than the three seconds that an impatient caller gives a request.
const INTERVAL: Duration = Duration::from_millis(500);
const LATE: Duration = Duration::from_millis(1500);
/// Longer than the five seconds for which a server without a leader holds a request.
const TIMEOUT: Duration = Duration::from_secs(8);
/// Far more than a leader's address takes.
const MAX_BODY: usize = 64 << 10;

pub const HEALTH: &str = "/v1/agent/health";
const LEADER: &str = "/v1/status/leader";

/// What is wrong with an upstream that answers, if anything is. `send` takes a request for one of the two paths.
pub async fn fault<E, Sending>(mut send: impl FnMut(Request<Body>) -> Sending) -> Result<Option<String>, E>
where
    Sending: Future<Output = Result<Response<Answer>, E>>,
{
    let (status, _) = read(send(request(HEALTH)).await?).await;
    match status.as_u16() {
        200..=299 => {}
        // The Task API socket and gateways want credentials even for this, and that is all that they tell.
        300..=399 | 401 | 403 => return Ok(None),
        _ => return Ok(Some(format!("it answers {status} to agent/health"))),
    }
    // A client agent is healthy for as long as it knows a server's address, but this needs a path to the leader.
    let (status, is_leaderless) = read(send(request(LEADER)).await?).await;
    Ok(match status {
        _ if status.is_server_error() => Some(format!("it answers {status} to status/leader")),
        StatusCode::OK if is_leaderless => Some("it knows no leader".into()),
        // A gateway may let only agent/health through.
        _ => None,
    })
}

fn request(path: &'static str) -> Request<Body> {
    let mut request = Request::new(body::empty());
    *request.uri_mut() = Uri::from_static(path);
    request
}

/// Its status, and whether its body is an empty string.
async fn read(response: Response<Answer>) -> (StatusCode, bool) {
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_BODY).collect().await;
    (status, body.is_ok_and(|body| body.to_bytes().trim_ascii() == b"\"\""))
}

/// Never returns.
pub async fn run_health_checks(pool: &Arc<Pool>) {
    loop {
        let state = pool.state();
        if pool.is_checked || matches!(state, State::Ailing | State::Silent) {
            check_in_time(pool).await;
        } else if state == State::Down || pool.budget.lost() > 0 {
            // A lone upstream gets every request in any case. This only notices that it has gone, or is back.
            if let Ok(_slot) = pool.budget.take(Need::Check, 0).await {
                drop(pool.take_idle());
                _ = pool.connect().await;
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn check_in_time(pool: &Arc<Pool>) {
    // A late check is not abandoned: Nomad would go on counting it, and its answer still tells.
    let mut checking = std::pin::pin!(tokio::time::timeout(TIMEOUT, check(pool)));
    let mut is_late = false;
    let outcome = match tokio::time::timeout(LATE, &mut checking).await {
        Ok(outcome) => outcome,
        Err(_) => {
            is_late = true;
            let cause = format!(
                "no answer to agent/health and status/leader within {LATE:?}; it is silent, cut off, or has no leader"
            );
            pool.note(Sign::Late, &cause);
            checking.await
        }
    };
    match outcome {
        Ok(Ok(None)) if is_late => pool.note(Sign::Failed(State::Ailing), ""),
        Ok(Ok(None)) => pool.note(Sign::Passed, ""),
        Ok(Ok(Some(fault))) => pool.note(Sign::Failed(State::Ailing), &fault),
        Ok(Err(failure @ Failure::Unsent(_))) => pool.note(Sign::Failed(State::Down), &with_causes(&failure)),
        Ok(Err(failure)) => pool.note(Sign::Failed(State::Silent), &with_causes(&failure)),
        Err(_) => pool.note(Sign::Failed(State::Silent), ""),
    }
}

async fn check(pool: &Arc<Pool>) -> Result<Option<String>, Failure> {
    fault(|mut request| async move {
        let lease = Lease::take(pool, Need::Check, 0).await;
        let lease = lease.map_err(|error| Failure::Unanswered(std::io::Error::other(error)))?;
        // An open connection may work while new ones hang.
        let is_first = request.uri() == HEALTH;
        let delivery = if is_first { Delivery::OnNewConnection(|transport| transport) } else { Delivery::Repeatable };
        lease.send(&mut request, delivery, None).await.map(Answer::wrap)
    })
    .await
}
