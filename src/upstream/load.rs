//! The gauges of the connections to Nomad.

use super::{Upstreams, Use::*, health::State, pool::Pool};
use crate::base::telemetry::{gauge, gauges, labels};

impl Upstreams {
    pub fn gauges(&self) -> String {
        let sum = |of: &dyn Fn(&Pool) -> usize| self.pools.iter().map(|pool| of(pool)).sum();
        let used = |uses| sum(&|pool| pool.budget.limiter.used(uses));
        let class = |name, uses| (labels([("class", name)]), used(uses));
        let is_well = |pool: &Pool| usize::from(pool.state() == State::Healthy);
        let health = (self.pools.iter()).map(|pool| {
            (
                labels([("upstream", &pool.address.to_string())]),
                is_well(pool),
            )
        });
        [
            gauges(
                "upstream_connections",
                "Connections to Nomad in use",
                [
                    class("long", &[Transfer, Stream, Hold, WholeHold]),
                    class("short", &[Short, Poll]),
                    class("lookup", &[Own]),
                ],
            ),
            gauge(
                "upstream_idle_connections",
                "Connections to Nomad kept for reuse",
                sum(&|pool| pool.idle.lock().len()),
            ),
            gauge(
                "upstream_connection_limit",
                "The cap, summed over capped upstreams",
                sum(&|pool| pool.budget.cap),
            ),
            gauge(
                "upstream_long_connection_limit",
                "The part of the cap open to class long",
                sum(&|pool| pool.budget.long),
            ),
            gauge(
                "upstream_lost_connections",
                "Connections that Nomad has lately refused, because it counts more than we do",
                used(&[Parked]),
            ),
            gauge(
                "upstreams_down",
                "Upstreams that are not well",
                self.pools.len() - sum(&is_well),
            ),
            gauges("upstream_healthy", "1 while an upstream is well", health),
        ]
        .concat()
    }
}
