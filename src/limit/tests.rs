//! The three rules, on any table of uses.

use std::collections::BTreeMap;

use proptest::{prelude::*, test_runner::RngSeed};
use tokio::time::Instant;

use super::*;

impl Use for usize {
    fn number(self) -> usize {
        self
    }
}

const ALL: &[usize] = &[0, 1, 2];

/// Two uses with a reserve, and one with a limit.
fn ledger(capacity: usize) -> Ledger<usize> {
    let limits = [
        (ALL, capacity),
        (&[0, 2], capacity - 1),
        (&[1, 2], capacity - 1),
        (&[2], (capacity / 2).min(capacity - 2)),
    ];
    Ledger::new(limits.map(|(uses, most)| Limit::on(uses, most)).into(), 16)
}

#[derive(Clone, Debug)]
enum Event {
    Ask(usize, CallerId),
    Release(usize),
    Leave(usize),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        4 => (0..ALL.len(), 0..4_u64).prop_map(|(usage, caller)| Event::Ask(usage, caller)),
        2 => any::<usize>().prop_map(Event::Release),
        1 => any::<usize>().prop_map(Event::Leave),
    ];
    prop::collection::vec(event, 0..400)
}

struct World {
    capacity: usize,
    ledger: Ledger<usize>,
    tickets: Ticket,
    waiting: BTreeMap<Ticket, Claim<usize>>,
    held: Vec<Claim<usize>>,
}

impl World {
    fn after(capacity: usize, events: &[Event]) -> Self {
        let mut world = Self {
            capacity,
            ledger: ledger(capacity),
            tickets: 0,
            waiting: BTreeMap::new(),
            held: Vec::new(),
        };
        events.iter().for_each(|event| world.apply(event));
        world
    }

    fn apply(&mut self, event: &Event) {
        match *event {
            Event::Ask(usage, caller) => {
                self.tickets += 1;
                self.waiting.insert(
                    self.tickets,
                    Claim {
                        usage,
                        caller,
                        amount: 1,
                    },
                );
                self.ledger.queue(usage).join(caller, self.tickets, 1);
            }
            Event::Release(any) if !self.held.is_empty() => {
                self.ledger.release(self.held.remove(any % self.held.len()))
            }
            Event::Leave(any) if !self.waiting.is_empty() => {
                let ticket = *self.waiting.keys().nth(any % self.waiting.len()).unwrap();
                let claim = self.waiting.remove(&ticket).unwrap();
                self.ledger
                    .queue(claim.usage)
                    .withdraw(claim.caller, ticket);
            }
            _ => {}
        }
        while let Some((ticket, request)) = self.ledger.serve_next() {
            assert_eq!(
                self.waiting.remove(&ticket),
                Some(request),
                "it was served twice, or after it left"
            );
            self.held.push(request);
        }
        assert_eq!(self.ledger.used(ALL), self.held.len());
        assert!(self.held.len() <= self.capacity && self.ledger.used(&[2]) <= self.capacity / 2);
        for reserved in [0, 1] {
            assert!(
                self.ledger.used(&[reserved]) > 0
                    || self.ledger.obstacle(reserved.claim(0, 1)).is_none()
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn limits_and_reserves_hold_and_everything_comes_back(capacity in 3..40_usize, events in events()) {
        let mut world = World::after(capacity, &events);
        while !world.held.is_empty() {
            world.apply(&Event::Release(0));
        }
        prop_assert!(world.waiting.is_empty());
    }

    /// Others ask for more than is ever freed, of every use. The oldest claim ends at each step.
    #[test]
    fn nobody_starves(capacity in 3..20_usize, usage in 0..ALL.len(), events in events()) {
        let mut world = World::after(capacity, &events);
        world.apply(&Event::Ask(usage, 99));
        let ticket = world.tickets;
        for step in 0..200 {
            ALL.iter().for_each(|&usage| world.apply(&Event::Ask(usage, step % 4)));
            world.apply(&Event::Release(0));
        }
        prop_assert!(!world.waiting.contains_key(&ticket));
    }
}

#[test]
fn the_last_permit_never_goes_to_a_caller_who_holds_one() {
    for (capacity, share) in [(1, 1), (2, 1), (13, 12), (16, 15), (80, 75)] {
        let limiter = Limiter::new(vec![Limit::on(ALL, capacity)], 16, "");
        let held: Vec<_> = std::iter::from_fn(|| limiter.try_take(0, 1, 1).ok()).collect();
        assert_eq!(
            (held.len(), limiter.has_room(0, 2, 1)),
            (share, capacity > 1)
        );
    }
}

#[test]
fn a_share_is_measured_in_amounts() {
    let limiter = Limiter::new(vec![Limit::on(ALL, 100)], 1, "");
    let mut first = limiter.try_take(0, 1, 60).unwrap();
    assert!(!limiter.has_room(0, 1, 10) && limiter.has_room(0, 2, 40));
    assert!(!first.try_resize(101) && limiter.used(ALL) == 60);
    first.resize(10);
    assert!(limiter.has_room(0, 1, 40) && !limiter.has_room(0, 1, 41));
}

#[tokio::test(start_paused = true)]
async fn a_claim_queues_for_thirty_seconds_and_leaves_no_trace() {
    let limiter = Limiter::new(vec![Limit::on(ALL, 1)], 16, "");
    let taken = limiter.take(0, 0, 1).await.unwrap();
    let start = Instant::now();
    let error = limiter.take(0, 1, 1).await.err().unwrap();
    assert_eq!(
        (error.status().as_u16(), start.elapsed().as_secs()),
        (503, 30)
    );

    let mut served_too_late = Box::pin(limiter.wait(0, 2, 1));
    assert!(futures_util::poll!(&mut served_too_late).is_pending());
    drop(taken);
    assert_eq!(limiter.used(ALL), 1);
    drop(served_too_late);
    assert_eq!(limiter.used(ALL), 0);
}

#[test]
fn a_permit_that_grows_keeps_to_its_callers_share() {
    let limiter = Limiter::new(vec![Limit::on(ALL, 100)], 4, "room");
    let mut permit = limiter.try_take(0, 7, 1).unwrap();
    assert!(!permit.try_resize(81) && permit.try_resize(80));
    assert_eq!(limiter.used(ALL), 80);
}
