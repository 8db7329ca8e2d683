//! Asks an upstream whether it is healthy. A check carries no credentials.

use std::{pin::pin, sync::Arc, time::Duration};

use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use super::{
    attempt::{self, Delivery, Failure},
    health::{Observation, State},
    lease::Lease,
    pool::Pool,
};
use crate::{base::error::with_causes, wire::body::Body};

/// The pause between checks, and the time after which one is late. Together they are under three
/// seconds, so that a caller with that timeout is failed over in time.
const INTERVAL: Duration = Duration::from_millis(500);
const LATE: Duration = Duration::from_millis(1500);
/// Longer than the five seconds for which a server without a leader holds a request.
const TIMEOUT: Duration = Duration::from_secs(8);
/// Far more than a leader's address takes.
const MAX_BODY: usize = 64 << 10;

/// Shorter than the three seconds that a readiness probe usually waits.
const READY_TIMEOUT: Duration = Duration::from_millis(2500);

/// One check runs at a time, outside the budget, so that no load keeps it from running.
#[derive(Default)]
pub struct Checks {
    wanted: Notify,
    /// What the last one found wrong.
    fault: watch::Sender<Option<String>>,
}

/// The state that a failed check shows, and its cause.
type Fault = (State, String);

/// It is not ready for more, but its requests should not move elsewhere.
fn busy() -> Fault {
    (State::Healthy, "it answers 429 to agent/health".into())
}

/// Waits for the check under way, or starts one.
pub async fn next_verdict(pool: &Pool) -> Result<(), String> {
    let mut verdicts = pool.checks.fault.subscribe();
    pool.checks.wanted.notify_one();
    let fault = match timeout(READY_TIMEOUT, verdicts.changed()).await {
        Ok(_) => verdicts.borrow().clone(),
        Err(_) => Some(format!(
            "it did not answer agent/health and status/leader within {READY_TIMEOUT:?}"
        )),
    };
    fault.map_or(Ok(()), |fault| Err(format!("{}: {fault}", pool.address)))
}

/// Never returns.
pub async fn run_health_checks(pool: &Arc<Pool>) {
    let mut is_wanted = false;
    loop {
        let state = pool.state();
        if is_wanted || pool.is_checked || matches!(state, State::Degraded | State::Unresponsive) {
            check_in_time(pool).await;
        } else if state == State::Down {
            // A lone upstream gets every request in any case. Connecting shows whether it is back.
            _ = pool.connect().await;
        }
        is_wanted = timeout(INTERVAL, pool.checks.wanted.notified())
            .await
            .is_ok();
    }
}

async fn check_in_time(pool: &Arc<Pool>) {
    // A late check goes on. Nomad would count its connection in any case, and a late answer is
    // better than none.
    let mut checking = pin!(timeout(TIMEOUT, check(pool)));
    let mut passed = Observation::Passed;
    let outcome = match timeout(LATE, &mut checking).await {
        Ok(outcome) => outcome,
        Err(_) => {
            let cause = format!(
                "no answer to agent/health and status/leader within {LATE:?}; it is silent, cut off, or has no leader"
            );
            pool.record_health(Observation::Late, &cause);
            passed = Observation::Failed(State::Degraded);
            checking.await
        }
    };
    let fault = outcome
        .unwrap_or(Err((State::Unresponsive, "it is silent".into())))
        .err();
    match &fault {
        None | Some((State::Healthy, _)) => pool.record_health(passed, ""),
        Some((state, cause)) => pool.record_health(Observation::Failed(*state), cause),
    }
    pool.checks
        .fault
        .send_replace(fault.map(|(_, cause)| cause));
}

async fn check(pool: &Arc<Pool>) -> Result<(), Fault> {
    let degraded = |cause: String| Err((State::Degraded, cause));
    // An open connection may work while new ones hang.
    let (status, _) = ask(
        pool,
        "/v1/agent/health",
        Delivery::OnNewConnection(|transport| transport),
    )
    .await?;
    match status.as_u16() {
        200..=299 => {}
        // The Task API socket and gateways want credentials even for this route, so a refusal
        // counts as healthy.
        300..=399 | 401 | 403 => return Ok(()),
        429 => return Err(busy()),
        _ => return degraded(format!("it answers {status} to agent/health")),
    }
    // A client agent calls itself healthy for as long as it knows a server's address. This route
    // shows whether it can reach one. A gateway may let only agent/health through.
    match ask(pool, "/v1/status/leader", Delivery::READ).await? {
        (status, _) if status.is_server_error() => {
            degraded(format!("it answers {status} to status/leader"))
        }
        (StatusCode::OK, true) => degraded("it knows no leader".into()),
        _ => Ok(()),
    }
}

/// The answer's status, and whether its body is an empty string.
async fn ask(
    pool: &Arc<Pool>,
    path: &'static str,
    delivery: Delivery,
) -> Result<(StatusCode, bool), Fault> {
    let mut request = Request::new(Body::default());
    *request.uri_mut() = Uri::from_static(path);
    let response = match attempt::send(
        Lease::new(pool, None),
        &mut request,
        &delivery,
        &false.into(),
    )
    .await
    {
        Ok(response) => response,
        Err(Failure::Refused) if !pool.has_connections() => return Err(busy()),
        // None of these is Nomad's fault.
        Err(Failure::Stale | Failure::Refused | Failure::Final(_)) => {
            return Ok((StatusCode::NO_CONTENT, false));
        }
        Err(Failure::Unsent(error)) => return Err((State::Down, with_causes(&error))),
        Err(Failure::Unanswered(error)) => return Err((State::Unresponsive, with_causes(&error))),
    };
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_BODY).collect().await;
    Ok((
        status,
        body.is_ok_and(|body| body.to_bytes().trim_ascii() == b"\"\""),
    ))
}
