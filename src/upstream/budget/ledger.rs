//! Who gets a connection next. Pure: the time is an argument, and grants are returned.
//!
//! Long uses have a limit of their own. Beyond it, some slots are open only to short requests and
//! some only to lookups. A lookup waits for no other slot, so a full house cannot deadlock.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use super::{
    line::Line,
    pace::{Pace, QuietTurn, Record, SHORTEST_SLICE},
};

/// A watcher, a short request and a lookup.
pub const MIN_CAP: usize = 3;
/// Far above any number of file descriptors.
pub const MAX_CAP: usize = 1_000_000;
/// One caller may hold this many times as many slots as it leaves free: 76 of 80.
const GREED: usize = 16;

/// Stands for a credential, or else an address.
pub type CallerId = u64;
pub type Ticket = u64;

/// What a connection is used for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// The proxy's own health check.
    Check,
    /// A read that a response waits for, perhaps while it holds a connection itself.
    Lookup,
    Short,
    /// A watcher's turn that hardly waits.
    Glance,
    /// A download, or any answer that is large enough to wait for its reader.
    Transfer,
    Stream,
    /// A blocking query as it was sent.
    Query,
    /// A watcher's turn that waits for some seconds at most.
    Slice,
}

use Class::*;

pub const SHORT: &[Class] = &[Short, Glance];
pub const LONG: &[Class] = &[Transfer, Stream, Query, Slice];
/// The long uses that nothing can be expected to end.
const LASTING: &[Class] = &[Transfer, Stream, Query];

/// What someone waits for. Only a watcher's class is left to the ledger.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Check,
    Lookup,
    Short,
    Transfer,
    Stream,
    FirstTurn,
    NextTurn,
    LastTurn,
}

pub const NEEDS: [Need; 8] = [
    Need::Check,
    Need::Lookup,
    Need::Short,
    Need::Transfer,
    Need::Stream,
    Need::FirstTurn,
    Need::NextTurn,
    Need::LastTurn,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grant {
    pub class: Class,
    pub caller: CallerId,
}

/// A place in a queue.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub ticket: Ticket,
    pub need: Need,
    pub caller: CallerId,
    pub not_before: Instant,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Tally([usize; 8]);

impl Tally {
    fn of(&self, classes: &[Class]) -> usize {
        classes.iter().map(|&class| self.0[class as usize]).sum()
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub cap: usize,
    /// The cap, less the slot that is kept for health checks.
    usable: usize,
    pub long: usize,
    /// For short requests alone, and as many for lookups.
    kept: usize,
}

impl Limits {
    /// A cap of 90 gives long uses 80, and keeps 4 for short requests and 4 for lookups.
    pub fn new(cap: usize, is_checked: bool) -> Self {
        let cap = cap.clamp(MIN_CAP, MAX_CAP);
        let usable = (cap - usize::from(is_checked)).max(MIN_CAP);
        let reserved = cap.div_ceil(9).max(2);
        Self { cap, usable, long: usable - reserved, kept: (reserved * 2 / 5).max(1) }
    }

    /// Streams may never end, so they leave a little for large answers: 78 of 80.
    pub fn held_by_streams(&self) -> usize {
        self.long - self.long / 40
    }

    /// Watchers leave a tenth of the long share, so that a stream need not wait for a slice's end.
    fn held_by_watchers(&self) -> usize {
        self.long - self.long / 10
    }
}

pub struct Ledger {
    pub limits: Limits,
    used: Tally,
    by_caller: HashMap<CallerId, Tally>,
    lines: [Line; 8],
    /// Whichever line was served last is at the back.
    rota: [Need; 8],
    /// Watchers whose next turn is not due yet.
    resting: BTreeMap<(Instant, Ticket), CallerId>,
    pace: Pace,
}

impl Ledger {
    pub fn new(limits: Limits) -> Self {
        let (used, by_caller, lines, resting, pace) = Default::default();
        Self { limits, used, by_caller, lines, rota: NEEDS, resting, pace }
    }

    pub fn in_use(&self, classes: &[Class]) -> usize {
        self.used.of(classes)
    }

    pub fn waiting(&self, need: Need) -> usize {
        self.lines[need as usize].len() + if need == Need::NextTurn { self.resting.len() } else { 0 }
    }

    fn held_by(&self, caller: CallerId) -> Tally {
        self.by_caller.get(&caller).copied().unwrap_or_default()
    }

    fn has_room(&self, class: Class) -> bool {
        let Limits { cap, usable, long: long_limit, kept } = self.limits;
        let (lookups, short, long) = (self.used.of(&[Lookup]), self.used.of(SHORT), self.used.of(LONG));
        let total = lookups + short + long;
        let is_within_share = match class {
            Check => return total + self.used.of(&[Check]) < cap,
            Lookup => lookups + long < usable - kept,
            Short => short + long < usable - kept,
            // Only one at a time may take what is kept for short requests.
            Glance => short + long < usable - kept && (self.used.of(&[Glance]) == 0 || total + 2 * kept < usable),
            Transfer | Stream | Query | Slice => long < long_limit && lookups.max(short) + long < usable - kept,
        };
        is_within_share && total < usable && total + self.used.of(&[Check]) < cap
    }

    /// Slots cannot be taken back, so fairness means leaving some for whoever comes next.
    fn is_fair(&self, class: Class, caller: CallerId) -> bool {
        if class == Stream && self.used.of(&[Stream, Query]) >= self.limits.held_by_streams() {
            return false;
        }
        let (theirs, taken): (&[Class], _) = match class {
            Short => (&[Short, Transfer, Stream], self.used.of(LASTING) + self.used.of(&[Short])),
            Transfer | Stream => (&[Transfer, Stream], self.used.of(LASTING)),
            _ => return true,
        };
        let allowed = GREED * self.limits.long.saturating_sub(taken);
        taken < allowed || {
            let held = self.held_by(caller);
            held.of(theirs) < allowed
                || (class == Short && held.of(&[Short]) < self.limits.kept)
                || (class == Transfer && held.of(&[Transfer]) == 0)
        }
    }

    /// What a need could have now, whoever asks.
    fn class_for(&self, need: Need) -> Option<Class> {
        let may_hold = || {
            let is_wanted = [Need::Stream, Need::Transfer].iter().any(|&need| self.waiting(need) > 0);
            !is_wanted && self.used.of(LONG) < self.limits.held_by_watchers() && self.has_room(Slice)
        };
        let is_quiet = || self.used.of(LONG).max(self.pace.watchers.saturating_sub(1)) < self.limits.long / 4;
        let class = match need {
            Need::Check => Check,
            Need::Lookup => Lookup,
            Need::Short => Short,
            Need::Transfer => Transfer,
            Need::Stream => Stream,
            Need::FirstTurn if is_quiet() && may_hold() => Query,
            Need::FirstTurn if self.pace.watchers <= self.room_for_watchers() && may_hold() => Slice,
            Need::NextTurn if may_hold() => Slice,
            Need::FirstTurn | Need::NextTurn | Need::LastTurn => Glance,
        };
        self.has_room(class).then_some(class)
    }

    fn room_for_watchers(&self) -> usize {
        self.limits.held_by_watchers().saturating_sub(self.used.of(&[Transfer, Stream]))
    }

    /// What [`Ledger::take`] would give. Whoever waits has been offered all that is free, so taking it jumps no queue.
    pub fn offer(&self, need: Need, caller: CallerId) -> Option<Class> {
        self.class_for(need).filter(|&class| need != Need::NextTurn && self.is_fair(class, caller))
    }

    /// A slot at once, if there is one.
    pub fn take(&mut self, need: Need, caller: CallerId) -> Option<Grant> {
        let class = self.offer(need, caller)?;
        Some(self.book(Grant { class, caller }))
    }

    /// Whether a stream would have to wait for another stream, or a query as sent, to end.
    pub fn refuses_stream(&self, caller: CallerId) -> bool {
        let line = &self.lines[Need::Stream as usize];
        let free = self.limits.held_by_streams().saturating_sub(self.used.of(&[Stream, Query]) + line.len());
        self.held_by(caller).of(&[Stream]) + line.len_of(caller) >= GREED * free
    }

    fn book(&mut self, grant: Grant) -> Grant {
        self.used.0[grant.class as usize] += 1;
        self.by_caller.entry(grant.caller).or_default().0[grant.class as usize] += 1;
        grant
    }

    pub fn release(&mut self, Grant { class, caller }: Grant) {
        self.used.0[class as usize] -= 1;
        if let std::collections::hash_map::Entry::Occupied(mut held) = self.by_caller.entry(caller) {
            held.get_mut().0[class as usize] -= 1;
            if *held.get() == Tally::default() {
                held.remove();
            }
        }
    }

    /// Moves a short slot into the long share, if that has room.
    pub fn extend(&mut self, grant: &mut Grant, class: Class) -> bool {
        let long = self.used.of(LONG);
        let fits = long < self.limits.long && self.used.of(&[Lookup]) + long < self.limits.usable - self.limits.kept;
        let may_extend = fits && self.is_fair(class, grant.caller);
        if may_extend {
            self.release(*grant);
            *grant = self.book(Grant { class, ..*grant });
        }
        may_extend
    }

    pub fn join(&mut self, claim: Claim) {
        match claim.need {
            Need::NextTurn => _ = self.resting.insert((claim.not_before, claim.ticket), claim.caller),
            need => self.lines[need as usize].join(claim.caller, claim.ticket),
        }
    }

    pub fn withdraw(&mut self, claim: Claim) {
        self.resting.remove(&(claim.not_before, claim.ticket));
        self.lines[claim.need as usize].withdraw(claim.caller, claim.ticket);
    }

    pub fn is_awaited(&self) -> bool {
        NEEDS.iter().any(|&need| self.waiting(need) > 0)
    }

    /// Call it until it gives `None`: after every change, and at [`Ledger::next_due`].
    pub fn next_grant(&mut self, now: Instant) -> Option<(Ticket, Grant)> {
        while let Some(due) = self.resting.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, ticket), caller) = due.remove_entry();
            self.lines[Need::NextTurn as usize].join(caller, ticket);
        }
        let is_paused = self.pace.opens_at().is_some_and(|opens| now < opens);
        let (position, class, place) = self.rota.iter().enumerate().find_map(|(position, &need)| {
            let line = Some(&self.lines[need as usize])
                .filter(|line| !(line.is_empty() || is_paused && need == Need::NextTurn))?;
            let class = self.class_for(need)?;
            Some((position, class, line.find(|caller| self.is_fair(class, caller))?))
        })?;
        let need = self.rota[position];
        self.rota[position..].rotate_left(1);
        match need {
            Need::NextTurn => self.pace.count_paced_turn(now),
            Need::FirstTurn | Need::LastTurn => self.pace.count_urgent_turn(now),
            _ => {}
        }
        let (caller, ticket) = self.lines[need as usize].serve(place)?;
        Some((ticket, self.book(Grant { class, caller })))
    }

    /// When time alone may bring another grant.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        let has_due_turn = !self.lines[Need::NextTurn as usize].is_empty();
        let unpaused = self.pace.opens_at().filter(|&opens| has_due_turn && opens > now);
        self.resting.keys().next().map(|&(due, _)| due).into_iter().chain(unpaused).min()
    }

    pub fn watchers(&self) -> usize {
        self.pace.watchers
    }

    pub fn watcher_arrives(&mut self) -> Record {
        self.pace.watchers += 1;
        Record::default()
    }

    pub fn watcher_leaves(&mut self, record: Record) {
        self.pace.leave(record);
    }

    /// How long Nomad may hold a watcher's turn. `None` leaves that to the caller.
    pub fn wait_of(&self, need: Need, class: Class, record: Record) -> Option<Duration> {
        match class {
            Query => None,
            Slice => Some(self.pace.slice(record, self.room_for_watchers())),
            _ if need == Need::NextTurn => Some(SHORTEST_SLICE),
            _ => Some(Duration::from_millis(1)),
        }
    }

    /// Returns how long the watcher rests before its next turn.
    pub fn note_quiet_turn(&mut self, record: &mut Record, turn: QuietTurn) -> Duration {
        self.pace.rest(record, turn, self.room_for_watchers())
    }
}
