//! The schedule of quiet watchers, on a paused clock. Nomad is a sleep.

use futures_util::FutureExt;
use tokio::task::JoinSet;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Crowd {
    count: usize,
    size: u64,
    wait: Duration,
    probing: Probing,
    caller: CallerId,
}

fn crowd(count: usize, size: u64) -> Crowd {
    Crowd {
        count,
        size,
        wait: 5 * MINUTE,
        probing: Probing::Never,
        caller: 0,
    }
}

/// Of one crowd, in the second of two minutes.
#[derive(Clone, Copy, Debug, Default)]
struct Cost {
    turns_per_second: f64,
    bytes_per_second: f64,
    /// That a watcher went without a connection, in seconds.
    longest_rest: f64,
}

fn info(crowd: Crowd) -> QueryInfo {
    let Crowd {
        caller,
        size,
        probing,
        wait,
        ..
    } = crowd;
    QueryInfo {
        caller,
        target: size,
        index: 1,
        deadline: Instant::now() + wait,
        probing,
    }
}

/// One query to a Nomad that has no news. The schedule decides when each turn comes, how long it
/// waits and which is the last. `report` hears each turn, and how long it was waited for.
async fn quiet_query(turns: &Arc<Turns>, crowd: Crowd, mut report: impl FnMut(Turn, Duration)) {
    let mut schedule = turns.schedule(info(crowd));
    let mut kind = TurnKind::First;
    loop {
        let since = Instant::now();
        let (_permit, turn) = schedule.turn(kind).await.unwrap();
        report(turn, since.elapsed());
        sleep(turn.wait).await;
        let Some(next) = schedule.after_answer(turn, false, true) else {
            return;
        };
        schedule.note_quiet_turn(turn, crowd.size);
        kind = next;
    }
}

/// Asks again whenever its wait has ended, for ever.
async fn watch(turns: Arc<Turns>, crowd: Crowd, measured_from: Instant, cost: Arc<Mutex<Cost>>) {
    let measure = |turn: Turn, waited: Duration| {
        if Instant::now() > measured_from {
            let mut cost = cost.lock();
            cost.turns_per_second += 1.0 / 60.0;
            cost.bytes_per_second += if turn.is_probe {
                0.0
            } else {
                crowd.size as f64 / 60.0
            };
            cost.longest_rest = cost.longest_rest.max(waited.as_secs_f64());
        }
    };
    loop {
        quiet_query(&turns, crowd, measure).await;
    }
}

async fn simulate<const N: usize>(crowds: [Crowd; N], streams: u64) -> [Cost; N] {
    let budget = Arc::new(Budget::new(90, false));
    let _streams: Vec<ConnectionPermit> = (0..streams)
        .map(|caller| {
            budget
                .take(Purpose::Stream, caller)
                .now_or_never()
                .unwrap()
                .unwrap()
        })
        .collect();
    let turns = Turns::new(budget);
    let costs = crowds.map(|_| Arc::new(Mutex::new(Cost::default())));
    let mut watchers = JoinSet::new();
    for (crowd, cost) in crowds.into_iter().zip(&costs) {
        for _ in 0..crowd.count {
            watchers.spawn(watch(
                turns.clone(),
                crowd,
                Instant::now() + MINUTE,
                cost.clone(),
            ));
        }
    }
    sleep(2 * MINUTE).await;
    assert!(watchers.try_join_next().is_none());
    costs.map(|cost| *cost.lock())
}

#[tokio::test(start_paused = true)]
async fn a_crowd_is_served_in_time_at_a_bounded_cost() {
    for (count, size, streams, longest_rest) in [
        (60, 1000, 0, 0.0),
        (200, 1000, 0, 1.5),
        (1000, 1000, 0, 4.5),
        (5000, 1000, 0, 20.0),
        (200, 2_000_000, 0, 20.0),
        (200, 1000, 78, 5.5),
        (50, 20_000_000, 0, 0.0),
    ] {
        let [cost] = simulate([crowd(count, size)], streams).await;
        assert!(
            cost.turns_per_second <= 275.0 && cost.bytes_per_second <= 25e6,
            "{count} of {size}: {cost:?}"
        );
        assert!(
            cost.turns_per_second > 0.0 && cost.longest_rest <= longest_rest,
            "{count} of {size}: {cost:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_bound_holds_for_short_waits_too() {
    for (count, size, seconds) in [
        (400, 200_000, 5),
        (200, 200_000, 5),
        (400, 200_000, 12),
        (60, 1_500_000, 5),
        (500, 1000, 5),
    ] {
        let [cost] = simulate(
            [Crowd {
                wait: Duration::from_secs(seconds),
                ..crowd(count, size)
            }],
            0,
        )
        .await;
        assert!(
            cost.turns_per_second <= 300.0 && cost.bytes_per_second <= 22e6,
            "{count} of {size}, {seconds} s: {cost:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn neither_large_lists_nor_another_callers_crowd_slow_the_rest() {
    let [small, large] = simulate([crowd(100, 1000), crowd(100, 2_000_000)], 0).await;
    assert!(
        small.longest_rest < 2.0 && large.longest_rest > 5.0 && large.bytes_per_second <= 25e6,
        "{small:?} {large:?}"
    );
    let [_, few] = simulate(
        [
            crowd(3000, 1000),
            Crowd {
                caller: 1,
                ..crowd(5, 1000)
            },
        ],
        0,
    )
    .await;
    assert!(few.longest_rest < 2.0, "{few:?}");
}

#[tokio::test(start_paused = true)]
async fn probes_take_the_place_of_large_lists_and_come_sooner() {
    let [whole] = simulate([crowd(300, 477_000)], 0).await;
    for probing in [Probing::Briefly, Probing::Always] {
        let [probed] = simulate(
            [Crowd {
                probing,
                ..crowd(300, 477_000)
            }],
            0,
        )
        .await;
        assert!(
            probed.bytes_per_second == 0.0 && probed.longest_rest < whole.longest_rest,
            "{probed:?} {whole:?}"
        );
    }
    let [held_for_long] = simulate(
        [Crowd {
            probing: Probing::Briefly,
            ..crowd(60, 477_000)
        }],
        0,
    )
    .await;
    assert!(held_for_long.bytes_per_second > 0.0);
}

#[tokio::test(start_paused = true)]
async fn first_turns_go_as_sent_then_as_slices_then_as_polls() {
    let turns = Turns::new(Arc::new(Budget::new(90, false)));
    let mut taken = Vec::new();
    loop {
        let mut schedule = turns.schedule(info(crowd(1, 1000)));
        let Some(turn) = schedule.turn(TurnKind::First).now_or_never() else {
            break;
        };
        taken.push((schedule, turn.unwrap()));
    }
    let waits: Vec<Duration> = taken.iter().map(|(_, (_, turn))| turn.wait).collect();
    let runs: Vec<_> = waits
        .chunk_by(|one, next| one == next)
        .map(|run| (run[0], run.len()))
        .collect();
    assert_eq!(
        runs,
        [
            (5 * MINUTE, 20),
            (Duration::from_secs(2), 52),
            (NO_WAIT, 10)
        ]
    );
    assert!(turns.budget.has_room(Purpose::Short, 0));
}

#[tokio::test(start_paused = true)]
async fn slices_grow_to_eight_seconds_and_end_with_the_callers_wait() {
    let turns = Turns::new(Arc::new(Budget::new(3, false)));
    let watcher = Crowd {
        wait: Duration::from_secs(25),
        ..crowd(1, 1000)
    };
    let mut waits = Vec::new();
    quiet_query(&turns, watcher, |turn, _| {
        waits.push(turn.wait.as_secs_f64())
    })
    .await;
    assert_eq!(waits, [2.0, 4.0, 8.0, 8.0, 3.0]);
}

#[test]
fn the_advice_comes_once_after_a_minute_of_turns() {
    let turns = Turns::new(Arc::new(Budget::new(90, false)));
    let start = Instant::now();
    let seconds = (0..50).step_by(5).chain((100..300).step_by(5));
    let advised =
        seconds.filter(|&second| turns.is_time_for_advice(start + Duration::from_secs(second)));
    assert_eq!(advised.collect::<Vec<_>>(), [160]);
}
