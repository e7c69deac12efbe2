//! Whole commands on S3 and on Kubernetes: outages and locks.

use rustix::process::Signal;
use serde_json::json;

use crate::crash::kill::kill_with_descendants;
use crate::support::gates::id_in;
use crate::support::kubernetes::Kubernetes;
use crate::support::project::{Project, first_engine, wait_until};
use crate::support::proxy::Proxy;
use crate::support::stores::{api_server, create_bucket, create_namespace, proxied_kubeconfig, put_object};
use crate::support::testbed::{self, Moto};

macro_rules! on_both_stores {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs moto"]
            fn s3() {
                super::$name(super::Shared::s3());
            }

            #[test]
            #[ignore = "needs an API server"]
            fn kubernetes() {
                super::$name(super::Shared::kubernetes());
            }
        }
    )+};
}

on_both_stores!(
    a_cluster_lives_through_an_outage_of_its_store,
    an_outage_longer_than_the_lock_leaves_the_state_in_a_named_file_and_the_mirror,
    a_holder_that_loses_its_lock_sets_its_state_aside_and_a_dead_one_expires,
    runs_that_were_frozen_past_their_lock_touch_nothing,
);

const MASTER: &str = "demo-master-0";
/// Short enough to wait for, and long enough to be renewed on a loaded machine.
const SHORT_LEASE: &str = "15s";

/// A project whose store is behind a proxy.
struct Shared {
    project: Project,
    proxy: Proxy,
    _moto: Option<Moto>,
}

impl Shared {
    fn s3() -> Self {
        let moto = Moto::start();
        let (proxy, store) = (Proxy::to(moto.endpoint()), format!("s3://{}/clusters", create_bucket(&moto)));
        let mut project = on_store(&store).with_env(&moto.env);
        project.env.insert("AWS_ENDPOINT_URL".to_owned(), format!("http://{}", proxy.addr()));
        Self { project, proxy, _moto: Some(moto) }
    }

    fn kubernetes() -> Self {
        let mut project = on_store(&format!("kubernetes://{}", create_namespace()));
        let (proxy, kubeconfig) = proxied_kubeconfig(&project.path(""));
        project.env.insert("KUBECONFIG".to_owned(), kubeconfig.display().to_string());
        Self { project, proxy, _moto: None }
    }

    fn with_short_lease(mut self) -> Self {
        self.project.env.insert("HULLCTL_LOCK_TTL".to_owned(), SHORT_LEASE.to_owned());
        self
    }
}

fn on_store(url: &str) -> Project {
    Project::gated(first_engine(), 1, 0, &format!("state: {{store: \"{url}\", mirrors: [backup]}}\n"))
}

fn a_cluster_lives_through_an_outage_of_its_store(shared: Shared) {
    let Shared { project, proxy, .. } = &shared;
    let running = project.held_at(MASTER, "bootstrap --yes");
    proxy.cut();
    project.release(MASTER);
    let mirrored = "backup/demo/units/demo-master-0/state.tfstate";
    wait_until("the mirror has what the store can't take", || project.read(mirrored).contains("machine_id"));
    proxy.restore();
    running.wait().exits(0);

    // From here on, another computer.
    project.remove("home");
    project.edit("0 # workers", "1");
    project.run("converge --yes").exits(0);
    project.assert_in_sync();
    assert_eq!(project.creations(MASTER), 1);
    assert_eq!(project.pulled("demo-worker-0 --state backup"), project.pulled("demo-worker-0"));
    project.run("destroy --yes").exits(0).says("Destroyed: 3 units");
    assert!(!project.path(".hullctl").exists());
}

fn an_outage_longer_than_the_lock_leaves_the_state_in_a_named_file_and_the_mirror(shared: Shared) {
    let Shared { project, proxy, .. } = &shared.with_short_lease();
    let running = project.held_at(MASTER, "bootstrap --yes");
    proxy.cut();
    // The engine's last write comes when the lost lock has stopped it.
    let run = running.wait().exits(1).says("demo-master-0/terraform.tfstate").says("uploads it first");
    let kept = run.stderr.split_once("It is kept in ").unwrap().1.split_once(". The next run").unwrap().0;
    assert_eq!(project.read("backup/demo/units/demo-master-0/state.tfstate"), project.read(kept));
    project.release(MASTER);

    proxy.restore();
    project.remove("backup");
    project.run("bootstrap --yes --lock-timeout 4m").exits(0).says("saving the state that an earlier run left");
    project.assert_in_sync();
}

fn a_holder_that_loses_its_lock_sets_its_state_aside_and_a_dead_one_expires(shared: Shared) {
    let Shared { project, .. } = &shared.with_short_lease();
    let running = project.held_at(MASTER, "bootstrap --yes");
    let holder = format!("on {} (`bootstrap`, pid {}) since 2", gethostname::gethostname().display(), running.pid());
    assert_eq!(project.run("destroy --yes -o json").exits(1).says(&holder).json()["error"]["code"], "locked");
    project.run("unlock").exits(0).says(&holder);
    running.wait().exits(1).says("lost its lock").says("set-aside-");

    let aside = project.versions(MASTER).pop().unwrap();
    let aside = aside.as_str().unwrap();
    project.run("bootstrap --yes --assume-absent").exits(1).says(&format!("state restore {MASTER} {aside}"));
    assert!(id_in(&project.pulled(&format!("{MASTER} --version {aside}")), "machine").is_some());
    project.run(&format!("state restore {MASTER} {aside} --yes")).exits(0);

    let running = project.held_at(MASTER, "bootstrap --yes");
    kill_with_descendants(running.pid());
    running.wait();
    project.release(MASTER);
    project.run("bootstrap --yes --assume-absent --lock-timeout 4m").exits(0).says("Took over the expired lock");
}

/// Three computers replace the master, each taking over from the one before: the first is frozen in its apply, and the
/// second in its `before`.
fn runs_that_were_frozen_past_their_lock_touch_nothing(shared: Shared) {
    let Shared { project, .. } = &mut shared.with_short_lease();
    project.run("bootstrap --yes").exits(0);
    let cluster = Kubernetes::start();
    let kubectl = |args: &str| crate::kubernetes_roll::kubectl(&cluster, args);
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": MASTER}, "status": status});
    project.write("node.json", &node.to_string());
    kubectl(&format!("create -f {}", project.path("node.json").display()));
    project.write_script("before", "touch began-$RUN; while [ -e wait-$RUN ]; do sleep 0.1; done");
    let hooks = "hooks: {before: ./before, after: touch after-$RUN}";
    project.edit("state:", &format!("kubernetes: {{kubeconfig: {}}}\n{hooks}\nstate:", cluster.kubeconfig().display()));
    project.edit("master-1", "master-2");

    let converge = "converge --yes --allow-destructive --assume-absent --lock-timeout 4m -o json";
    let mut runs = Vec::new();
    for name in ["first", "second", "third"] {
        let work = project.path(name).display().to_string();
        project.env.extend([("RUN".to_owned(), name.to_owned()), ("HULLCTL_WORK_DIR".to_owned(), work)]);
        let running = if name == "first" {
            project.held_at(MASTER, converge)
        } else {
            project.write(&format!("wait-{name}"), "");
            project.spawn(converge)
        };
        wait_until("it has drained the Node", || project.path(&format!("began-{name}")).exists());
        if name != "third" {
            running.signal(Signal::STOP);
        }
        runs.push(running);
    }
    let (third, creations) = (runs.pop().unwrap(), project.creations(MASTER));
    let cordoned_node =
        || kubectl("get node demo-master-0 -o jsonpath={.spec.unschedulable}/{.metadata.resourceVersion}");
    let before = cordoned_node();
    project.release(MASTER);
    project.remove("wait-second");
    for thawed in runs {
        thawed.signal(Signal::CONT);
        assert_eq!(thawed.wait().exits(1).json()["error"]["code"], "lock_lost");
    }
    assert!(before.starts_with("true/") && cordoned_node() == before, "{before} {}", cordoned_node());
    assert!(!project.path("after-first").exists() && !project.path("after-second").exists());
    assert_eq!(project.creations(MASTER), creations);
    third.signal(Signal::TERM);
    third.wait();
}

#[test]
#[ignore = "needs an API server"]
fn a_store_inside_its_own_cluster_is_refused() {
    let Shared { project, .. } = &Shared::kubernetes();
    project.edit("state:", "kubernetes: {kubeconfig: kubeconfig}\nstate:");
    project.run("bootstrap --yes").exits(1).says("inside the very cluster");
    assert_eq!(project.creations(MASTER), 0);
    project.run("state migrate --state folder --to kubernetes://default").exits(1).says("inside the very cluster");
}

#[test]
#[ignore = "needs moto and an API server"]
fn a_cluster_migrates_through_every_kind_of_store() {
    let (moto, Shared { project, proxy: _proxy, .. }) = (Moto::start(), Shared::kubernetes());
    let project = project.with_env(&moto.env).bootstrapped();
    let (bucket, state) = (format!("s3://{}", create_bucket(&moto)), project.pulled(MASTER));
    project.run(&format!("state migrate --to {bucket}")).exits(0);
    project.run("check").exits(1).says("has moved").says(&bucket);
    project.run(&format!("--state {bucket} state migrate --to folder")).exits(0);
    assert_eq!(project.pulled("demo-master-0 --state folder"), state);
    project.run("check --state folder").exits(0);
}

#[test]
#[ignore = "needs moto"]
fn unlock_removes_a_lock_that_is_unreadable() {
    let Shared { project, _moto: Some(moto), .. } = &Shared::s3() else { unreachable!() };
    let bucket = project.read("cluster.yaml").split("s3://").nth(1).unwrap().split('/').next().unwrap().to_owned();
    let damage = || put_object(moto, &format!("{bucket}/clusters/demo.lock/lease.json"), "damaged");
    damage();
    project.run("bootstrap --yes").exits(1).says("`hullctl unlock`");
    project.run("unlock").exits(0).says("Removed a lock");
    project.run("bootstrap --yes").exits(0);
    damage();
    project.run("status").exits(0).says("Lock:  unknown").says("`hullctl unlock`").says(MASTER);
    project.run("unlock").exits(0);
    assert_eq!(project.run("unlock -o json").exits(0).json(), json!({"removed": false, "holder": null}));
}

/// The API server stands for any server whose certificate is from a private authority.
#[test]
#[ignore = "needs an API server"]
fn the_s3_store_trusts_the_authorities_of_aws_ca_bundle() {
    let server = api_server();
    let env = [("AWS_ENDPOINT_URL", server.as_str()), ("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b")];
    let mut project = on_store("s3://bucket").with_env(&env.map(|(name, value)| (name.into(), value.into())).into());
    project.run("status").exits(1).says("certificate");

    project.env.insert("AWS_CA_BUNDLE".into(), "cluster.yaml".into());
    project.run("status").exits(1).says("must hold certificates");
    project.env.insert("AWS_CA_BUNDLE".into(), testbed::kubeconfig().with_file_name("ca.crt").display().to_string());
    project.run("status").exits(1).never_says("certificate").says("\"kind\"");
}
