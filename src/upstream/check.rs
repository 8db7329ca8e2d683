//! Asks an upstream whether it is healthy. A check carries no credentials.

use std::{sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};

use super::{
    answer::Answer,
    budget::Purpose,
    health::{Observation, State},
    lease::{Delivery, Failure, Lease},
    pool::Pool,
};
use crate::{
    base::error::with_causes,
    wire::body::{self, Body},
};

/// The pause between checks, and the time after which one is late. Together they are under three
/// seconds, so that a caller with that timeout is failed over in time.
const INTERVAL: Duration = Duration::from_millis(500);
const LATE: Duration = Duration::from_millis(1500);
/// Longer than the five seconds for which a server without a leader holds a request.
const TIMEOUT: Duration = Duration::from_secs(8);
/// Far more than a leader's address takes.
const MAX_BODY: usize = 64 << 10;

pub const HEALTH: &str = "/v1/agent/health";
const LEADER: &str = "/v1/status/leader";

/// What is wrong with an upstream that answers, if anything is. `send` sends each of the two
/// requests.
pub async fn fault<E, Sending>(
    mut send: impl FnMut(Request<Body>) -> Sending,
) -> Result<Option<String>, E>
where
    Sending: Future<Output = Result<Response<Answer>, E>>,
{
    let (status, _) = read(send(request(HEALTH)).await?).await;
    match status.as_u16() {
        200..=299 => {}
        // The Task API socket and gateways want credentials even for this route, so a refusal
        // counts as healthy.
        300..=399 | 401 | 403 => return Ok(None),
        _ => return Ok(Some(format!("it answers {status} to agent/health"))),
    }
    // A client agent calls itself healthy for as long as it knows a server's address. This route
    // shows whether it can reach one.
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
    (
        status,
        body.is_ok_and(|body| body.to_bytes().trim_ascii() == b"\"\""),
    )
}

/// Never returns.
pub async fn run_health_checks(pool: &Arc<Pool>) {
    loop {
        let state = pool.state();
        if pool.is_checked || matches!(state, State::Degraded | State::Unresponsive) {
            check_in_time(pool).await;
        } else if state == State::Down || pool.budget.lost() > 0 {
            // A lone upstream gets every request in any case. Connecting shows whether it is back,
            // or has restarted.
            if let Ok(_permit) = pool.budget.take(Purpose::Check, 0).await {
                drop(pool.take_idle());
                _ = pool.connect().await;
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn check_in_time(pool: &Arc<Pool>) {
    // A late check goes on. Nomad would count its connection in any case, and a late answer is
    // better than none.
    let mut checking = std::pin::pin!(tokio::time::timeout(TIMEOUT, check(pool)));
    let mut is_late = false;
    let outcome = match tokio::time::timeout(LATE, &mut checking).await {
        Ok(outcome) => outcome,
        Err(_) => {
            is_late = true;
            let cause = format!(
                "no answer to agent/health and status/leader within {LATE:?}; it is silent, cut off, or has no leader"
            );
            pool.record_health(Observation::Late, &cause);
            checking.await
        }
    };
    match outcome {
        Ok(Ok(None)) if is_late => pool.record_health(Observation::Failed(State::Degraded), ""),
        Ok(Ok(None)) => pool.record_health(Observation::Passed, ""),
        Ok(Ok(Some(fault))) => pool.record_health(Observation::Failed(State::Degraded), &fault),
        Ok(Err(failure @ Failure::Unsent(_))) => {
            pool.record_health(Observation::Failed(State::Down), &with_causes(&failure))
        }
        Ok(Err(failure)) => pool.record_health(
            Observation::Failed(State::Unresponsive),
            &with_causes(&failure),
        ),
        Err(_) => pool.record_health(Observation::Failed(State::Unresponsive), ""),
    }
}

async fn check(pool: &Arc<Pool>) -> Result<Option<String>, Failure> {
    fault(|mut request| async move {
        let lease = Lease::take(pool, Purpose::Check, 0).await;
        let lease = lease.map_err(|error| Failure::Unanswered(std::io::Error::other(error)))?;
        // An open connection may work while new ones hang.
        let is_first = request.uri() == HEALTH;
        let delivery = if is_first {
            Delivery::OnNewConnection(|transport| transport)
        } else {
            Delivery::Repeatable
        };
        lease
            .send(&mut request, delivery, None)
            .await
            .map(Answer::wrap)
    })
    .await
}
