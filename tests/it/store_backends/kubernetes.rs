use std::path::Path;
use std::sync::Arc;

use futures::future::join_all;
use hullctl::store::{Conflict, Holder, KubernetesStore, Store, StoreUrl};

use super::bed::*;
use crate::support::stores::kubectl;
use crate::support::testbed::kubeconfig;

super::for_every_store!(Bed::kubernetes().await, #[ignore = "needs a Kubernetes API server"]);
super::for_shared_stores!(Bed::kubernetes().await, #[ignore = "needs a Kubernetes API server"]);

const TWO_SECRETS: usize = 1_100_000;

fn objects(bed: &Bed, query: &[&str]) -> Vec<String> {
    kubectl(&[&["get", "-n", &bed.name, "-o", "name"], query].concat()).lines().map(str::to_owned).collect()
}

#[tokio::test]
#[ignore = "needs a Kubernetes API server"]
async fn a_missing_namespace_is_never_an_empty_store() {
    let bed = Bed::kubernetes().await;
    let store = bed.open_with("no-such-namespace", LONG);
    for error in [
        complaint(store.get(KEY).await),
        complaint(store.list("demo/").await),
        complaint(store.get_all("demo/").await),
        complaint(store.put(KEY, b"", None).await),
        complaint(store.try_lock("demo", &Holder::this_process("test")).await),
    ] {
        assert!(error.contains("kubectl create namespace no-such-namespace"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs a Kubernetes API server"]
async fn no_chunk_outlives_a_race_a_rewrite_or_a_deletion() {
    let bed = Bed::kubernetes().await;
    let store = bed.open();
    let values = [1, 2, 3].map(|seed| noise(seed, TWO_SECRETS));
    let mut version = None;
    for _ in 0..2 {
        let outcomes = join_all(values.iter().map(|value| store.put(KEY, value, version.as_ref()))).await;
        let lost = outcomes.iter().filter(|outcome| outcome.as_ref().is_err_and(|error| error.is::<Conflict>()));
        assert_eq!(lost.count(), 2, "{outcomes:?}");
        let winner = outcomes.iter().position(Result::is_ok).unwrap();
        assert!(content(&store, KEY).await == values[winner]);
        assert_eq!(objects(&bed, &["secrets"]).len(), 2);
        version = outcomes.into_iter().flatten().next();
    }
    let compressible = store.put(KEY, &vec![0; 2 * TWO_SECRETS], version.as_ref()).await.unwrap();
    assert_eq!(objects(&bed, &["secrets"]).len(), 1);
    store.put(KEY, &values[0], Some(&compressible)).await.unwrap();
    store.delete(KEY).await.unwrap();
    lock(&store).await.0.release.await.unwrap();
    assert_eq!(objects(&bed, &["secrets,leases"]), [""; 0]);
}

#[tokio::test]
#[ignore = "needs a Kubernetes API server"]
async fn a_write_that_stops_half_way_shows_nothing_and_is_swept_by_the_next() {
    let bed = Bed::kubernetes().await;
    let store = bed.open();
    // Room for the head and one of the two chunks. No controller runs here that would fill in the status.
    kubectl(&["create", "quota", "few", "-n", &bed.name, "--hard=secrets=2"]);
    let status = r#"{"status": {"hard": {"secrets": "2"}, "used": {"secrets": "0"}}}"#;
    kubectl(&["patch", "quota", "few", "-n", &bed.name, "--subresource=status", "--type=merge", "-p", status]);
    assert!(complaint(store.put(KEY, &noise(1, 2 * TWO_SECRETS), None).await).contains("exceeded quota"));
    assert!(store.get(KEY).await.unwrap().is_none() && store.list("demo/").await.unwrap().is_empty());

    until(async || objects(&bed, &["secrets"]).len() == 2).await;
    store.put(KEY, b"small", None).await.unwrap();
    assert_eq!(objects(&bed, &["secrets"]).len(), 1);
}

#[tokio::test]
#[ignore = "needs a Kubernetes API server"]
async fn a_value_that_lost_a_chunk_is_damaged_and_not_absent() {
    let bed = Bed::kubernetes().await;
    let store = bed.open();
    store.put(KEY, &noise(1, TWO_SECRETS), None).await.unwrap();
    kubectl(&["delete", "secrets", "-n", &bed.name, "-l", "hullctl/chunk-of"]);
    assert!(complaint(store.get(KEY).await).contains("damaged"));
    assert!(complaint(store.get_all("demo/").await).contains("damaged"));
}

#[tokio::test]
#[ignore = "needs a Kubernetes API server"]
async fn a_role_in_the_namespace_is_enough() {
    let bed = Bed::kubernetes().await;
    let rules = ["--verb=get,list,create,update,delete", "--resource=secrets,leases"];
    kubectl(&["create", "role", "store", "-n", &bed.name, rules[0], rules[1]]);
    kubectl(&["create", "rolebinding", "store", "-n", &bed.name, "--role=store", "--user=operator"]);
    let mut config = hullctl::kubernetes::config(Some(&kubeconfig()), None).await.unwrap();
    config.auth_info.impersonate = Some("operator".into());
    let store: Arc<dyn Store> = Arc::new(KubernetesStore::new(config.try_into().unwrap(), &bed.name, LONG));
    until(async || store.list("demo/").await.is_ok()).await;
    let (held, _) = lock(&store).await;
    store.put(KEY, &noise(1, TWO_SECRETS), None).await.unwrap();
    store.delete(KEY).await.unwrap();
    held.release.await.unwrap();
    assert_eq!(objects(&bed, &["secrets,leases"]), [""; 0]);
}

#[tokio::test]
#[ignore = "needs a Kubernetes API server"]
async fn the_store_is_reached_through_kubeconfig_and_context() {
    if let Some(url) = store_of_second_process() {
        let open = async |context: &str| StoreUrl::parse(&format!("{url}{context}"), Path::new("/"))?.open().await;
        assert!(complaint(open("?context=other").await).contains("has no context `other`; it has: testbed"));
        open("").await.unwrap().put(KEY, b"x", None).await.unwrap();
        return assert_eq!(content(&open("?context=testbed").await.unwrap(), KEY).await, b"x");
    }
    let bed = Bed::kubernetes().await;
    let test = "kubernetes::the_store_is_reached_through_kubeconfig_and_context";
    succeeds(
        second_process(&this_program(), test, &format!("kubernetes://{}", bed.name)).env("KUBECONFIG", kubeconfig()),
    );
    assert_eq!(content(&bed.open(), KEY).await, b"x");
}

#[tokio::test]
async fn a_malformed_kubeconfig_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "users: [{name: a, user: {token: canary}\n").unwrap();
    let error = complaint(hullctl::kubernetes::connect(Some(file.path()), None).await);
    assert!(error.contains("is malformed") && !error.contains("canary"), "{error}");
}
