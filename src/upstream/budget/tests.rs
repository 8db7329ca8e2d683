//! The ledger, on a made-up clock.

use std::collections::BTreeMap;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{ledger::NEEDS, *};

const ALL: [Class; 8] = [
    Class::Check,
    Class::Lookup,
    Class::Short,
    Class::Glance,
    Class::Transfer,
    Class::Stream,
    Class::Query,
    Class::Slice,
];

struct World {
    ledger: Ledger,
    now: Instant,
    tickets: Ticket,
    waiting: BTreeMap<Ticket, Claim>,
    held: Vec<(Ticket, Grant)>,
}

impl World {
    fn new(cap: usize, is_checked: bool) -> Self {
        Self {
            ledger: Ledger::new(Limits::new(cap, is_checked)),
            now: Instant::now(),
            tickets: 0,
            waiting: BTreeMap::new(),
            held: Vec::new(),
        }
    }

    fn ask(&mut self, need: Need, caller: CallerId, after: Duration) -> Ticket {
        self.tickets += 1;
        let claim = Claim { ticket: self.tickets, need, caller, not_before: self.now + after };
        self.ledger.join(claim);
        self.waiting.insert(claim.ticket, claim);
        self.tickets
    }

    fn dispatch(&mut self) {
        while let Some((ticket, grant)) = self.ledger.next_grant(self.now) {
            let claim = self.waiting.remove(&ticket).expect("it was granted twice, or after it left");
            assert!(claim.need != Need::NextTurn || claim.not_before <= self.now);
            self.held.push((ticket, grant));
        }
        assert_eq!(self.ledger.in_use(&ALL), self.held.len());
        assert!(self.held.len() <= self.ledger.limits.cap && self.ledger.in_use(LONG) <= self.ledger.limits.long);
    }

    fn fill(&mut self, need: Need, callers: u64) -> usize {
        (0..)
            .map_while(|number| self.ledger.take(need, number % callers))
            .map(|grant| self.held.push((0, grant)))
            .count()
    }
}

#[test]
fn every_class_has_room_of_its_own() {
    for (cap, expected) in [(90, [80, 6, 4]), (3, [1, 1, 1]), (10, [8, 1, 1])] {
        for order in [[Need::Transfer, Need::Short, Need::Lookup], [Need::Transfer, Need::Lookup, Need::Short]] {
            let mut world = World::new(cap, false);
            assert_eq!(order.map(|need| world.fill(need, 100)), expected);
        }
    }
    let mut world = World::new(90, true);
    assert_eq!([Need::Short, Need::Lookup, Need::Check].map(|need| world.fill(need, 100)), [85, 4, 1]);
}

#[test]
fn one_caller_leaves_room_for_the_next() {
    let mut world = World::new(90, false);
    assert_eq!([world.fill(Need::Stream, 1), world.fill(Need::Short, 1)], [76, 4]);
    assert!(world.ledger.refuses_stream(0) && !world.ledger.refuses_stream(1));
    assert!(world.ledger.take(Need::Transfer, 1).is_some() && world.ledger.take(Need::Short, 1).is_some());
}

#[test]
fn streams_leave_room_for_large_answers_even_their_own_callers() {
    for (callers, streams) in [(1, 76), (100, 78)] {
        let mut world = World::new(90, false);
        assert_eq!(world.fill(Need::Stream, callers), streams);
        assert!(world.ledger.refuses_stream(0) && world.ledger.take(Need::Transfer, 0).is_some());
    }
}

#[test]
fn first_turns_go_as_sent_then_as_slices_then_as_glances() {
    let mut world = World::new(90, false);
    let mut first_turn = || {
        world.ledger.watcher_arrives();
        world.ledger.take(Need::FirstTurn, 0).map(|grant| grant.class)
    };
    let classes: Vec<Class> = std::iter::from_fn(&mut first_turn).collect();
    let runs: Vec<(Class, usize)> = classes.chunk_by(PartialEq::eq).map(|run| (run[0], run.len())).collect();
    assert_eq!(runs, [(Class::Query, 20), (Class::Slice, 52), (Class::Glance, 10)]);
    assert!(world.ledger.take(Need::Short, 0).is_some());
}

/// Quiet watchers of these sizes, for two minutes. Returns the turns and bytes per second of the
/// second minute, and each watcher's longest time without a connection in it.
fn simulate(sizes: &[u64], streams: u64) -> (f64, f64, Vec<Duration>) {
    let mut world = World::new(90, false);
    (0..streams).for_each(|caller| world.held.push((0, world.ledger.take(Need::Stream, caller).unwrap())));
    let (start, minute) = (world.now, Duration::from_secs(60));
    let mut records: Vec<Record> = sizes.iter().map(|_| world.ledger.watcher_arrives()).collect();
    let mut asked: HashMap<Ticket, (usize, Need, Instant)> = (0..sizes.len())
        .map(|watcher| (world.ask(Need::FirstTurn, 0, Duration::ZERO), (watcher, Need::FirstTurn, start)))
        .collect();
    let (mut running, mut gaps, mut turns, mut bytes) = (BTreeMap::new(), vec![Duration::ZERO; sizes.len()], 0, 0);
    while world.now < start + 2 * minute {
        while let Some((ticket, grant)) = world.ledger.next_grant(world.now) {
            let (watcher, need, since) = asked.remove(&ticket).unwrap();
            let wait = world.ledger.wait_of(need, grant.class, records[watcher]).unwrap_or(5 * minute);
            running.insert((world.now + wait, ticket), (watcher, grant, wait));
            if world.now > start + minute {
                (turns, bytes, gaps[watcher]) =
                    (turns + 1, bytes + sizes[watcher], gaps[watcher].max(world.now - since));
            }
        }
        world.now = running
            .keys()
            .next()
            .map(|&(end, _)| end)
            .into_iter()
            .chain(world.ledger.next_due(world.now))
            .min()
            .unwrap();
        while let Some(ended) = running.first_entry().filter(|entry| entry.key().0 <= world.now) {
            let (watcher, grant, lasted) = ended.remove();
            world.ledger.release(grant);
            let turn = QuietTurn { was_slice: grant.class == Class::Slice, lasted, bytes: sizes[watcher] };
            let rest = world.ledger.note_quiet_turn(&mut records[watcher], turn);
            asked.insert(world.ask(Need::NextTurn, 0, rest), (watcher, Need::NextTurn, world.now));
        }
    }
    (f64::from(turns) / 60.0, bytes as f64 / 60.0, gaps)
}

#[test]
fn a_crowd_is_served_in_time_at_a_bounded_cost() {
    for (count, size, streams, longest_gap) in [
        (60, 1000, 0, 0.0),
        (200, 1000, 0, 1.5),
        (1000, 1000, 0, 4.5),
        (5000, 1000, 0, 20.0),
        (200, 2_000_000, 0, 20.0),
        (200, 1000, 78, 5.5),
        (50, 20_000_000, 0, 0.0),
    ] {
        let (turns, bytes, gaps) = simulate(&vec![size; count], streams);
        assert!(turns <= 300.0 && bytes <= 25e6, "{count} of {size}: {turns} turns, {bytes} bytes");
        assert!(gaps.iter().all(|gap| gap.as_secs_f64() <= longest_gap), "{count} of {size}: {:?}", gaps.iter().max());
        assert!(count <= 60 || !gaps.contains(&Duration::ZERO), "{count} of {size}: one had no turn");
    }
}

#[test]
fn watchers_of_large_lists_do_not_slow_the_rest() {
    let (_, bytes, gaps) = simulate(&[[1000; 100], [2_000_000; 100]].concat(), 0);
    let (small, large) = gaps.split_at(100);
    assert!(bytes <= 25e6 && small.iter().all(|gap| gap.as_secs() < 2) && large.iter().all(|gap| gap.as_secs() > 5));
}

#[derive(Clone, Debug)]
enum Event {
    Ask(usize, CallerId, u64),
    Take(usize, CallerId),
    Release(usize),
    Extend(usize),
    Leave(usize),
    Wait(u64),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        4 => (0..NEEDS.len(), 0..4_u64, 0..2000_u64).prop_map(|(need, caller, after)| Event::Ask(need, caller, after)),
        1 => (0..NEEDS.len(), 0..4_u64).prop_map(|(need, caller)| Event::Take(need, caller)),
        2 => any::<usize>().prop_map(Event::Release),
        1 => any::<usize>().prop_map(Event::Extend),
        1 => any::<usize>().prop_map(Event::Leave),
        1 => (0..500_u64).prop_map(Event::Wait),
    ];
    prop::collection::vec(event, 0..400)
}

impl World {
    fn apply(&mut self, event: &Event) {
        let (held, waiting) = (self.held.len().max(1), self.waiting.len().max(1));
        match *event {
            Event::Ask(need, caller, after) => _ = self.ask(NEEDS[need], caller, Duration::from_millis(after)),
            Event::Take(need, caller) => {
                self.held.extend(self.ledger.take(NEEDS[need], caller).map(|grant| (0, grant)))
            }
            Event::Release(any) if !self.held.is_empty() => self.ledger.release(self.held.remove(any % held).1),
            Event::Extend(any) if self.held.get(any % held).is_some_and(|(_, grant)| SHORT.contains(&grant.class)) => {
                self.ledger.extend(&mut self.held[any % held].1, Class::Transfer);
            }
            Event::Leave(any) if !self.waiting.is_empty() => {
                let ticket = *self.waiting.keys().nth(any % waiting).unwrap();
                self.ledger.withdraw(self.waiting.remove(&ticket).unwrap());
            }
            Event::Wait(millis) => self.now += Duration::from_millis(millis),
            _ => {}
        }
        self.dispatch();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_never_passes_the_cap_and_every_slot_comes_back(cap in 3..40_usize, is_checked: bool, events in events()) {
        let mut world = World::new(cap, is_checked);
        events.iter().for_each(|event| world.apply(event));
        while world.ledger.is_awaited() || !world.held.is_empty() {
            if world.held.is_empty() {
                world.now = world.ledger.next_due(world.now).expect("someone waits in an empty house");
            }
            world.apply(&Event::Release(0));
        }
        prop_assert!(world.waiting.is_empty());
        prop_assert_eq!(world.fill(Need::Short, 100), World::new(cap, is_checked).fill(Need::Short, 100));
    }

    /// Others ask for more than is ever freed, of every kind. The oldest slot ends at each step.
    #[test]
    fn nobody_starves(cap in 3..20_usize, need in 0..NEEDS.len(), events in events()) {
        let mut world = World::new(cap, false);
        events.iter().for_each(|event| world.apply(event));
        let ticket = world.ask(NEEDS[need], 99, Duration::ZERO);
        for step in 0..400 {
            (0..NEEDS.len()).for_each(|need| world.apply(&Event::Ask(need, step % 4, 0)));
            [Event::Wait(10), Event::Release(0)].iter().for_each(|event| world.apply(event));
            if !world.waiting.contains_key(&ticket) {
                break;
            }
        }
        prop_assert!(!world.waiting.contains_key(&ticket));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_queues_for_thirty_seconds_and_leaves_no_trace() {
    let budget = Budget::new(3, false);
    let taken = (budget.take(Need::Short, 0).await, budget.take(Need::Short, 1).await);
    let start = Instant::now();
    let error = budget.take(Need::Short, 2).await.err().unwrap();
    assert_eq!((error.status().as_u16(), start.elapsed().as_secs()), (503, 30));

    let late = budget.join(&mut budget.state.lock(), Need::Short, 2, start);
    drop((taken, late));
    assert_eq!(budget.change(|ledger| (ledger.in_use(&ALL), ledger.is_awaited())), (0, false));
}
