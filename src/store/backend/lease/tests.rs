//! The lease's timing, on simulated time.

use std::sync::{Arc, Mutex};

use jiff::SignedDuration;
use tokio::time::{Instant, sleep};

use super::*;
use crate::store::backend::Lock;

#[derive(Default)]
struct Server {
    record: Option<Record>,
    writes: u32,
    hangs: bool,
    drops_answers: bool,
}

/// A slot whose clock is years away from this machine's.
#[derive(Clone)]
struct Faulty(Arc<Mutex<Server>>, Instant);

impl Faulty {
    fn new() -> Self {
        Self(Arc::default(), Instant::now())
    }

    async fn reach(&self) -> std::sync::MutexGuard<'_, Server> {
        if self.0.lock().unwrap().hangs {
            std::future::pending::<()>().await;
        }
        self.0.lock().unwrap()
    }

    async fn lock(&self) -> Option<Lock> {
        match try_lock(self.clone(), &Holder::this_process("test"), DEFAULT_TTL).await.unwrap() {
            Attempt::Acquired(lock) => Some(lock),
            Attempt::Held(_) => None,
        }
    }
}

impl Server {
    fn version(&self) -> Option<Version> {
        self.record.as_ref().map(|_| Version(self.writes.to_string()))
    }

    fn swap(&mut self, record: Option<Record>, expected: Option<&Version>) -> Result<Version> {
        ensure!(self.version().as_ref() == expected, Conflict { key: "lock".into() });
        (self.record, self.writes) = (record, self.writes + 1);
        ensure!(!self.drops_answers, "connection reset");
        Ok(Version(self.writes.to_string()))
    }
}

#[async_trait]
impl Slot for Faulty {
    async fn read(&self) -> Result<(Content, Option<Version>)> {
        let server = self.reach().await;
        Ok((server.record.clone().map_or(Content::Free, Content::Taken), server.version()))
    }

    async fn write(&self, record: &Record, expected: Option<&Version>) -> Result<Version> {
        self.reach().await.swap(Some(record.clone()), expected)
    }

    async fn clear(&self, expected: &Version) -> Result<()> {
        self.reach().await.swap(None, Some(expected)).map(drop)
    }

    async fn clock(&self) -> Result<Option<Timestamp>> {
        Ok(Some(Timestamp::UNIX_EPOCH + SignedDuration::from_secs(self.1.elapsed().as_secs() as i64)))
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewed_lease_stays_held_however_wrong_the_local_clock_is() {
    let slot = Faulty::new();
    let lock = slot.lock().await.unwrap();
    sleep(DEFAULT_TTL * 10).await;
    assert!(slot.lock().await.is_none() && !lock.lost.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn half_a_lease_without_an_answer_loses_nothing() {
    let slot = Faulty::new();
    let lock = slot.lock().await.unwrap();
    slot.0.lock().unwrap().hangs = true;
    sleep(DEFAULT_TTL / 2).await;
    slot.0.lock().unwrap().hangs = false;
    sleep(DEFAULT_TTL * 2).await;
    assert!(!lock.lost.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_is_cut_off_gives_up_before_anybody_takes_over() {
    let slot = Faulty::new();
    let lock = slot.lock().await.unwrap();
    slot.0.lock().unwrap().hangs = true;
    lock.lost.cancelled().await;
    slot.0.lock().unwrap().hangs = false;
    assert!(slot.lock().await.is_none());
    sleep(DEFAULT_TTL / 4).await;
    assert!(slot.lock().await.unwrap().took_over.is_some());
}

#[tokio::test(start_paused = true)]
async fn writes_whose_answers_are_lost_still_take_and_keep_the_lock() {
    let slot = Faulty::new();
    slot.0.lock().unwrap().drops_answers = true;
    let lock = slot.lock().await.unwrap();
    sleep(DEFAULT_TTL / 2).await;
    slot.0.lock().unwrap().drops_answers = false;
    sleep(DEFAULT_TTL * 2).await;
    assert!(!lock.lost.is_cancelled());
    lock.release.await.unwrap();
    assert!(slot.0.lock().unwrap().record.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_broken_lock_is_noticed_at_the_next_heartbeat() {
    let slot = Faulty::new();
    let lock = slot.lock().await.unwrap();
    break_lock(slot.clone()).await.unwrap().unwrap();
    sleep(DEFAULT_TTL / 5).await;
    assert!(lock.lost.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_was_frozen_knows_before_its_heartbeat_that_the_lock_is_gone() {
    // Frozen past the lease; and for less, while somebody broke the lock.
    for (frozen, is_broken) in [(1000, false), (400, true)] {
        let slot = Faulty::new();
        let attempt = try_lock(slot.clone(), &Holder::this_process("test"), Duration::from_secs(1)).await.unwrap();
        let Attempt::Acquired(lock) = attempt else { panic!("the lock was free") };
        assert!((lock.is_held)().await.unwrap());
        if is_broken {
            break_lock(slot).await.unwrap();
        }
        std::thread::sleep(Duration::from_millis(frozen));
        assert!(!(lock.is_held)().await.unwrap() && !lock.lost.is_cancelled());
    }
}

#[test]
fn the_lease_is_a_minute_unless_a_sane_time_is_given() {
    assert_eq!(parse_ttl("").unwrap(), Duration::from_secs(60));
    assert_eq!(parse_ttl("1m 30s").unwrap(), Duration::from_secs(90));
    for bad in ["60", "0s", "soon", "9000years"] {
        assert!(parse_ttl(bad).unwrap_err().to_string().contains(TTL_VARIABLE));
    }
}
