//! What every store promises.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use hullctl::store::{Conflict, Holder, Store};

use super::bed::{Bed, KEY, complaint, content, lock, noise, try_lock, until};

pub async fn a_write_needs_the_current_version(bed: Bed) {
    let store = bed.open();
    assert!(store.get(KEY).await.unwrap().is_none());
    let first = store.put(KEY, b"one", None).await.unwrap();
    assert_eq!(store.get(KEY).await.unwrap().unwrap().version, first);
    let second = store.put(KEY, b"", Some(&first)).await.unwrap();
    for stale in [None, Some(&first)] {
        assert!(store.put(KEY, b"three", stale).await.unwrap_err().is::<Conflict>());
    }
    assert_eq!(content(&store, KEY).await, b"");

    store.delete(KEY).await.unwrap();
    store.delete(KEY).await.unwrap();
    assert!(store.put(KEY, b"four", Some(&second)).await.unwrap_err().is::<Conflict>());
    assert!(store.get(KEY).await.unwrap().is_none());
    assert!(store.list("demo/").await.unwrap().is_empty());
}

/// Adds one to the number under `KEY`, `times` times.
pub async fn count(store: Arc<dyn Store>, times: usize) {
    let mut done = 0;
    while done < times {
        let old = store.get(KEY).await.unwrap();
        let number: usize = old.as_ref().map_or(0, |old| serde_json::from_slice(&old.bytes).unwrap());
        match store.put(KEY, (number + 1).to_string().as_bytes(), old.as_ref().map(|old| &old.version)).await {
            Ok(_) => done += 1,
            Err(error) => assert!(error.is::<Conflict>(), "{error:#}"),
        }
    }
}

pub async fn racing_writers_lose_no_update(bed: Bed) {
    join_all((0..6).map(|_| count(bed.open(), 4))).await;
    assert_eq!(content(&bed.open(), KEY).await, b"24");
}

pub async fn clusters_and_similar_keys_stay_apart(bed: Bed) {
    let store = bed.open();
    let long = format!("demo/modules/{}.json", "f".repeat(200));
    let units = ["demo/units/a-b/s", "demo/units/a.b/s", "demo/units/a/b/s", "demo/units/a_b/s"];
    let rest = ["demo/units-old/a", "demo/cluster.json", &long, "demo-2/cluster.json", "demo-2/units/a/s"];
    for key in units.iter().chain(&rest) {
        store.put(key, key.as_bytes(), None).await.unwrap();
    }
    let _held = lock(&store).await;
    assert_eq!(store.holder("demo-2").await.unwrap(), None);
    assert_eq!(store.list("demo/units/").await.unwrap(), units);
    assert_eq!(store.list("demo/").await.unwrap(), [&[rest[1], rest[2], rest[0]][..], &units].concat());
    assert_eq!(store.list("demo-2/").await.unwrap(), rest[3..]);
    assert!(store.get_all("dem/").await.unwrap().is_empty());

    let all = store.get_all("demo/units/").await.unwrap();
    assert_eq!(all.keys().collect::<Vec<_>>(), units);
    for (key, object) in all {
        assert_eq!(object.bytes, key.as_bytes());
        store.put(&key, b"next", Some(&object.version)).await.unwrap();
    }
}

pub async fn keys_that_could_leave_the_store_are_refused(bed: Bed) {
    let store = bed.open();
    for key in ["", "demo", "demo/", "/demo/a", "demo/../a", "demo//a", "demo/.lock", "demo/a b"] {
        assert!(complaint(store.put(key, b"", None).await).contains("is not a key"), "{key}");
        assert!(complaint(store.get(key).await).contains("is not a key"), "{key}");
        assert!(complaint(store.delete(key).await).contains("is not a key"), "{key}");
    }
    assert!(complaint(store.list("demo").await).contains("is not a folder of keys"));
    assert!(complaint(store.get_all("../").await).contains("is not a folder of keys"));
    assert!(complaint(store.holder("..").await).contains("is not a cluster's prefix"));
}

pub async fn ten_incompressible_megabytes_come_back(bed: Bed) {
    let (store, value) = (bed.open(), noise(1, 10 << 20));
    let version = store.put(KEY, &value, None).await.unwrap();
    let all = store.get_all("demo/").await.unwrap();
    assert!(all.len() == 1 && all[KEY].bytes == value && all[KEY].version == version);
    store.put(KEY, b"small", Some(&version)).await.unwrap();
    assert_eq!(content(&store, KEY).await, b"small");
}

pub async fn a_reader_never_sees_half_a_write(bed: Bed) {
    let (writer, reader) = (bed.open(), bed.open());
    let values = [noise(1, 2_100_000), noise(2, 1_100_000), noise(3, 10)];
    let mut version = writer.put(KEY, &values[0], None).await.unwrap();
    let done = AtomicBool::new(false);
    let write = async {
        for value in values.iter().cycle().skip(1).take(4) {
            version = writer.put(KEY, value, Some(&version)).await.unwrap();
        }
        done.store(true, Ordering::SeqCst);
    };
    let read = async {
        while !done.load(Ordering::SeqCst) {
            assert!(values.contains(&content(&reader, KEY).await));
        }
    };
    tokio::join!(read, write);
}

pub async fn one_of_twenty_racing_lockers_wins(bed: Bed) {
    let store = bed.open();
    for _ in 0..2 {
        let holders: Vec<Holder> = (0..20).map(|_| Holder::this_process("converge")).collect();
        let attempts = join_all(holders.iter().map(|holder| try_lock(&store, holder))).await;
        let winner = store.holder("demo").await.unwrap().unwrap();
        let mut won = Vec::new();
        for (attempt, holder) in attempts.into_iter().zip(&holders) {
            match attempt {
                Ok(lock) => won.push((lock, holder)),
                Err(named) => assert_eq!(named, winner),
            }
        }
        assert_eq!(won.len(), 1);
        let (lock, holder) = won.remove(0);
        assert!(*holder == winner && lock.took_over.is_none());
        lock.release.await.unwrap();
        assert!(!lock.lost.is_cancelled());
        assert_eq!(store.holder("demo").await.unwrap(), None);
    }
}

pub async fn an_expired_lock_is_taken_over(bed: Bed) {
    let (abandoned, first) = lock(&bed.open_with(&bed.name, Duration::from_secs(1))).await;
    drop(abandoned);
    // The first holder's lease counts, not this store's long one.
    let store = bed.open();
    until(async || store.holder("demo").await.unwrap().is_none()).await;
    let holders: Vec<Holder> = (0..5).map(|_| Holder::this_process("destroy")).collect();
    let attempts = join_all(holders.iter().map(|holder| try_lock(&store, holder))).await;
    assert_eq!(attempts.into_iter().flatten().map(|lock| lock.took_over).collect::<Vec<_>>(), [Some(first)]);
}

pub async fn a_broken_lock_is_lost_and_its_release_spares_the_next(bed: Bed) {
    let store = bed.open();
    let (broken, first) = lock(&bed.open_with(&bed.name, Duration::from_secs(6))).await;
    assert_eq!(store.break_lock("demo").await.unwrap(), Some(first));
    until(async || broken.lost.is_cancelled()).await;
    assert_eq!(store.break_lock("demo").await.unwrap(), None);

    let (next, second) = lock(&store).await;
    assert_eq!(next.took_over, None);
    broken.release.await.unwrap();
    assert_eq!(store.holder("demo").await.unwrap(), Some(second));
}

pub async fn a_holder_that_is_cut_off_loses_its_lock(bed: Bed) {
    let (stranded, first) = lock(&bed.open_with(&bed.name, Duration::from_secs(1))).await;
    bed.proxy().cut();
    until(async || stranded.lost.is_cancelled()).await;
    bed.proxy().restore();

    let store = bed.open();
    until(async || store.holder("demo").await.unwrap().is_none()).await;
    let (next, second) = lock(&store).await;
    assert_eq!(next.took_over, Some(first));
    stranded.release.await.unwrap();
    assert_eq!(store.holder("demo").await.unwrap(), Some(second));
}

pub async fn an_outage_is_an_error_and_costs_neither_data_nor_the_lock(bed: Bed) {
    let (store, proxy) = (bed.open_with(&bed.name, Duration::from_secs(45)), bed.proxy());
    let version = store.put(KEY, b"before", None).await.unwrap();
    let (held, holder) = lock(&store).await;

    proxy.cut();
    assert!(complaint(store.get(KEY).await).contains(store.url()));
    assert!(complaint(store.list("demo/").await).contains(store.url()));
    assert!(complaint(store.holder("demo").await).contains(store.url()));
    assert!(!store.put(KEY, b"during", Some(&version)).await.unwrap_err().is::<Conflict>());
    let before_heartbeat = proxy.connections();
    until(async || proxy.connections() > before_heartbeat).await;

    proxy.restore();
    store.put(KEY, b"after", Some(&version)).await.unwrap();
    assert_eq!(store.holder("demo").await.unwrap(), Some(holder));
    assert!(!held.lost.is_cancelled());
    held.release.await.unwrap();
    assert_eq!(store.holder("demo").await.unwrap(), None);
}
