//! Asks an upstream whether it is well. A check carries no credentials.

use std::{sync::Arc, time::Duration};

use http::{Request, StatusCode, Uri};

use super::{
    Delivery, Need,
    health::{Sign, State},
    lease::{Failure, Lease},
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

pub fn request() -> Request<Body> {
    let mut request = Request::new(body::empty());
    *request.uri_mut() = Uri::from_static("/v1/agent/health");
    request
}

/// A refusal or redirect counts: the Task API socket and gateways want credentials even for this.
pub fn is_healthy(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200..=399 | 401 | 403)
}

/// Never returns.
pub async fn keep_checking(pool: &Arc<Pool>) {
    loop {
        if let Ok(lease) = Lease::take(pool, Need::Check, 0).await {
            // A late check is not abandoned: Nomad would go on counting it, and its answer still tells.
            let mut checking = std::pin::pin!(tokio::time::timeout(TIMEOUT, check(lease)));
            let outcome = match tokio::time::timeout(LATE, &mut checking).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    pool.note(
                        Sign::Late,
                        &format!("no answer to agent/health within {LATE:?}; it is silent, or has no leader"),
                    );
                    checking.await.map(|(sign, cause)| {
                        (if sign == Sign::Passed { Sign::Failed(State::Ailing) } else { sign }, cause)
                    })
                }
            };
            let (sign, cause) = outcome.unwrap_or((Sign::Failed(State::Silent), String::new()));
            pool.note(sign, &cause);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn check(lease: Lease) -> (Sign, String) {
    // An open connection may work while new ones hang.
    match lease.send(&mut request(), Delivery::OnNewConnection(|transport| transport), None).await {
        Ok(response) => {
            let status = response.status();
            _ = response.into_body().discard().await;
            let sign = if is_healthy(status) { Sign::Passed } else { Sign::Failed(State::Ailing) };
            (sign, format!("it answers {status} to agent/health"))
        }
        Err(failure @ Failure::Unsent(_)) => (Sign::Failed(State::Down), with_causes(&failure)),
        Err(failure) => (Sign::Failed(State::Silent), with_causes(&failure)),
    }
}
