//! Cleans up when the owner is dropped, and also when a signal ends the process.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, MutexGuard, Once, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::signal::unix::{SignalKind, signal};

type Chores = BTreeMap<u64, Box<dyn FnOnce() + Send>>;

static CHORES: Mutex<Chores> = Mutex::new(BTreeMap::new());

fn chores() -> MutexGuard<'static, Chores> {
    CHORES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Chore(u64);

impl Chore {
    pub fn new(clean_up: impl FnOnce() + Send + 'static) -> Self {
        static WATCHING: Once = Once::new();
        static NEXT: AtomicU64 = AtomicU64::new(0);
        WATCHING.call_once(|| drop(std::thread::spawn(watch_signals)));
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        chores().insert(number, Box::new(clean_up));
        Self(number)
    }
}

impl Drop for Chore {
    fn drop(&mut self) {
        // The lock is held throughout, so that a signal cannot exit in the middle.
        let mut chores = chores();
        if let Some(clean_up) = chores.remove(&self.0) {
            clean_up();
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn watch_signals() {
    let mut signals = [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ]
    .map(|kind| signal(kind).unwrap());
    futures_util::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())))
        .await;
    // Whatever fails from here on fails because we took its cluster away.
    std::panic::set_hook(Box::new(|_| {}));
    let mut chores = chores();
    while let Some((_, clean_up)) = chores.pop_last() {
        clean_up();
    }
    std::process::exit(130);
}
