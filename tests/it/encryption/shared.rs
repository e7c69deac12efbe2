//! Encrypted clusters in S3 and in Kubernetes, and with Pods.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hullctl::store::{KubernetesStore, S3Store, Store};
use rustix::process::Signal;
use serde_json::Value;

use super::folder;
use super::keys::{Key, opened};
use crate::store_backends::bed::aws;
use crate::support::image::hullctl_image;
use crate::support::management::Management;
use crate::support::project::{Project, first_engine, wait_until};
use crate::support::stores::{create_bucket, create_namespace, put_object};
use crate::support::testbed::{Moto, kubeconfig};

async fn in_namespace(namespace: &str) -> Arc<dyn Store> {
    let client = hullctl::kubernetes::connect(Some(&kubeconfig()), None).await.unwrap();
    Arc::new(KubernetesStore::new(client, namespace, Duration::from_secs(60)))
}

#[tokio::test]
#[ignore = "needs moto and an API server"]
async fn s3_and_kubernetes_are_encrypted_as_stores_and_as_mirrors_and_old_versions_are_named() {
    let moto = Moto::start();
    let (versioned, simple, namespace) = (create_bucket(&moto), create_bucket(&moto), create_namespace());
    let enable = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
    put_object(&moto, &format!("{versioned}?versioning"), enable);
    let [first, second] = [&versioned, &simple].map(|bucket| format!("s3://{bucket}/all"));
    let third = format!("kubernetes://{namespace}");
    let section = format!("state: {{store: \"{first}\", mirrors: [\"{second}\", \"{third}\"]}}\n");
    let mut project = Project::gated(first_engine(), 1, 0, &section).with_env(&moto.env);
    project.env.insert("KUBECONFIG".into(), kubeconfig().display().to_string());
    let (old, new, mut project) = (Key::new(), Key::new(), project.bootstrapped());
    let config = aws(moto.endpoint().trim_start_matches("http://").parse().unwrap());
    let s3 =
        |bucket| Arc::new(S3Store::new(bucket, "all", &config, Duration::from_secs(60)).unwrap()) as Arc<dyn Store>;
    let stores = [s3(&versioned), s3(&simple), in_namespace(&namespace).await];
    let convert = |project: &Project| {
        let run = project.run("converge --yes --allow-destructive").exits(0).says("can't remove copies");
        run.says(&format!("--bucket {versioned} --prefix all/demo/")).never_says(&format!("--bucket {simple}"));
    };

    project.hold_keys(&[&old, &new]);
    project.edit("state: {", &format!("state: {{{}, ", old.entry()));
    convert(&project);
    for store in &stores {
        opened(&**store, &old, &[&new]).await;
    }

    // The store and a mirror change places.
    project.run(&format!("state migrate --to {third}")).exits(0);
    project.edit(&format!("store: \"{first}"), &format!("store: \"{third}"));
    project.edit(&format!("{third}\"]"), &format!("{first}\"]"));
    project.edit(&old.public, &new.public);
    project.edit("master-1", "master-2");
    convert(&project);
    project.hold_keys(&[&new]);
    project.assert_in_sync();
    for store in &stores {
        let files = opened(&**store, &new, &[&old]).await;
        assert!(String::from_utf8_lossy(&files["demo/history/demo-master-0/1.json"]).contains("canary"));
    }
}

#[tokio::test]
#[ignore = "needs a cluster that runs Pods"]
async fn real_pods_write_an_encrypted_store_and_get_no_key_in_the_open() {
    let file = "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: scripted\n\
                templates: \"{repository}/tests/fixtures/templates\"\nmasterNodeGroup:\n  replicas: 1\n  \
                instanceClass: {image: one, script: 'until [ -e /tmp/go ]; do sleep 0.1; done'}\n";
    let (management, old, new) = (Management::new(), Key::new(), Key::new());
    let mut project = management.adopt(Project::new("terraform", file), &hullctl_image(&[]));
    project.env.insert("HULLCTL_EXECUTOR".into(), "kubernetes".into());
    project.hold_keys(&[&old, &new]);
    project.edit("state: {", &format!("state: {{{}, ", old.entry()));
    let killed = project.spawn("bootstrap --yes");
    wait_until("the machine is being made", || {
        assert!(!killed.stderr().contains("error"), "{}", killed.stderr());
        killed.stderr().contains("demo-master-0: creating terraform_data.machine")
    });
    killed.signal(Signal::KILL);
    killed.wait();

    let mut open = management.kubectl(&["get", "pods", "-o", "json"]);
    open += &management.kubectl(&["logs", "-l", "hullctl/role", "--tail=-1"]);
    let letters: Value =
        serde_json::from_str(&management.kubectl(&["get", "secrets", "-l", "hullctl/pod", "-o", "json"])).unwrap();
    let mut encrypted = 0;
    for letter in letters["items"].as_array().unwrap() {
        let content = BASE64_STANDARD.decode(letter["data"]["content"].as_str().unwrap()).unwrap();
        match std::io::read_to_string(flate2::read::GzDecoder::new(&content[..])) {
            Ok(text) => open += &text,
            Err(_) => encrypted += usize::from(content.starts_with(b"age-encryption.org/v1")),
        }
    }
    assert!(encrypted >= 2 && open.contains("creating terraform_data.disk"));
    assert!(["canary", "lineage", "AGE-SECRET-KEY"].iter().all(|secret| !open.contains(secret)), "{open}");
    let stores = [in_namespace(&management.namespace).await, folder(&project, "backup")];
    assert!(opened(&*stores[0], &old, &[&new]).await.contains_key("demo/units/demo-master-0/journal.json"));

    // The next run reads the answer of a Pod that it didn't start.
    project.run("unlock --yes").exits(0);
    let pod = management.applying().into_iter().find(|pod| pod.contains("demo-master-0")).unwrap();
    management.kubectl(&["exec", &pod, "--", "sh", "-c", ": >/tmp/go"]);
    project.edit(&old.public, &new.public);
    project.edit("'until ", "'exit; until ");
    project.run("bootstrap --yes --allow-destructive").exits(0).says(&format!("is encrypted for {}", new.public));
    project.hold_keys(&[&new]);
    project.edit("image: one", "image: two");
    project.run("converge --yes --allow-destructive").exits(0);
    assert_eq!(opened(&*stores[0], &new, &[&old]).await, opened(&*stores[1], &new, &[&old]).await);
    management.assert_nothing_is_left();
}
