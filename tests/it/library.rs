//! The registry, its runners and the operations, as an embedding program calls them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use hullctl::config::{Cluster, ClusterText, Step};
use hullctl::engine::State;
use hullctl::error::Code;
use hullctl::files::Folders;
use hullctl::operation::{self, Options, Session, Status};
use hullctl::runner::hook::{Hook, HookNode, NodeAction, Readiness};
use hullctl::runner::*;
use hullctl::schedule::Outcome;
use hullctl::shutdown::Shutdown;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::ledger::locked;
use crate::support::project::{Project, first_engine, on_path, wait_until};

/// A hook, a state saver and an operator who says no, all of which write down their calls.
#[derive(Default)]
struct Witness(Mutex<Vec<String>>);

impl Witness {
    fn note(&self, call: String) {
        self.0.lock().unwrap().push(call);
    }

    fn take(&self) -> Vec<String> {
        let mut calls = std::mem::take(&mut *self.0.lock().unwrap());
        calls.dedup();
        calls
    }
}

#[async_trait]
impl Hook for Witness {
    async fn before(&self, _: &HookNode, action: NodeAction, _: &CancellationToken) -> Result<()> {
        self.note(format!("before {action}"));
        Ok(())
    }

    async fn is_ready(&self, _: &HookNode, _: Option<NodeAction>) -> Result<Readiness> {
        self.note("ready".into());
        Ok(Readiness::Ready)
    }

    async fn after(&self, _: &HookNode, _: NodeAction, applied: bool) -> Result<()> {
        self.note(format!("after {applied}"));
        Ok(())
    }
}

#[async_trait]
impl StateSaver for Witness {
    async fn save(&self, _: &str, _: &State) -> Result<()> {
        self.note("save".into());
        Ok(())
    }
}

#[async_trait]
impl Operator for Witness {
    fn is_present(&self) -> bool {
        true
    }

    async fn confirm(&self, _: Question) -> bool {
        self.note("question".into());
        false
    }
}

async fn open(project: &Project) -> (Cluster, Session) {
    let cluster = ClusterText::read(&project.path("cluster.yaml")).unwrap().cluster().unwrap();
    let mut session = Session::open(&cluster.address).await.unwrap();
    session.driver.folders = Folders { cache: project.path("cache"), work: project.path("work") };
    (cluster, session)
}

struct Bench {
    project: Project,
    cluster: Cluster,
    session: Session,
    witness: Arc<Witness>,
}

impl Bench {
    async fn new() -> Self {
        let project = Project::gated(first_engine(), 1, 1, "");
        let (cluster, session) = open(&project).await;
        Self { project, cluster, session, witness: Arc::default() }
    }

    async fn with_empty_store(self) -> Self {
        self.project.remove(".hullctl");
        Self { session: open(&self.project).await.1, ..self }
    }

    async fn registry(&self) -> Registry {
        Session { operator: self.witness.clone(), ..self.session.clone() }.registry().await.unwrap()
    }

    fn node(&self, builder: RunnerBuilder, image: &str) -> RunnerBuilder {
        let variables = json!({
            "settings": self.cluster.settings, "base": {"network": "n"}, "secrets": {"cloudConfig": ""},
            "node": {"name": "demo-worker-0", "instanceClass": {"image": image}},
        });
        builder
            .module(self.cluster.modules[&Step::StaticNode].clone())
            .variables(variables.as_object().unwrap().clone())
            .hooks(Hooks { each: vec![self.witness.clone()], timeout: Duration::from_secs(600), skipped: false })
            .state_saver(self.witness.clone())
    }

    async fn run(
        &self,
        phase: Phase,
        image: &str,
        configure: impl FnOnce(RunnerBuilder) -> RunnerBuilder,
    ) -> Result<Outcome> {
        let (registry, key) = (self.registry().await, key(phase, "demo-worker-0"));
        let outcome = locked(&self.session.ledger, async |ledger| {
            registry.runner(&ledger, key, |builder| configure(self.node(builder, image)))?.run().await
        })
        .await;
        registry.close().await;
        outcome
    }
}

fn code_of<T>(result: Result<T>) -> Code {
    Code::of(&result.err().expect("it fails"))
}

fn key(phase: Phase, unit: &str) -> Key {
    Key {
        phase,
        provider: "gated".into(),
        prefix: "demo".into(),
        layout: "default".into(),
        step: Step::StaticNode,
        unit: unit.into(),
    }
}

#[tokio::test]
async fn the_same_key_gives_the_same_runner_and_another_unit_another() {
    let bench = Bench::new().await;
    let registry = bench.registry().await;
    let ledger = locked(&bench.session.ledger, async |ledger| Ok(ledger)).await.unwrap();
    let runner = |phase, unit| registry.runner(&ledger, key(phase, unit), |builder| bench.node(builder, "one"));
    let first = runner(Phase::Converge, "demo-worker-0").unwrap();
    assert!(Arc::ptr_eq(&first, &runner(Phase::Converge, "demo-worker-0").unwrap()));
    assert!(!Arc::ptr_eq(&first, &runner(Phase::Converge, "demo-worker-1").unwrap()));
    assert!(!Arc::ptr_eq(&first, &runner(Phase::Destroy, "demo-worker-0").unwrap()));
    assert_eq!(code_of(runner(Phase::Check, "demo-worker-0")), Code::InvalidInput, "a check has no way to apply");
}

#[tokio::test]
async fn each_phase_has_its_preset() {
    let bench = Bench::new().await;
    assert_eq!(code_of(bench.run(Phase::Bootstrap, "one", |builder| builder).await), Code::Declined, "a no aborts");
    assert_eq!(bench.run(Phase::Converge, "one", |builder| builder).await.unwrap(), Outcome::Skipped);
    assert_eq!(bench.witness.take(), ["question"]);

    bench.project.write("fail-demo-worker-0.once", "");
    assert_eq!(code_of(bench.run(Phase::Bootstrap, "one", |builder| builder.auto_approve(true)).await), Code::Engine);
    assert_eq!(bench.witness.take(), ["before create", "save", "after false"]);
    assert_eq!(
        bench.run(Phase::Bootstrap, "one", |builder| builder.auto_approve(true)).await.unwrap(),
        Outcome::Applied
    );
    assert_eq!(bench.witness.take(), ["before create", "save", "ready", "after true"]);

    assert_eq!(bench.run(Phase::Converge, "one", |builder| builder).await.unwrap(), Outcome::Unchanged);
    for phase in [Phase::Converge, Phase::ConvergeDeletion] {
        assert_eq!(
            bench.run(phase, "two", |builder| builder.dismiss_destructive(true)).await.unwrap(),
            Outcome::Skipped
        );
    }
    assert!(bench.witness.take().is_empty());

    let declined = bench.run(Phase::Destroy, "one", |builder| builder.dismiss_destructive(true)).await;
    assert_eq!(code_of(declined), Code::Declined);
    assert_eq!(bench.run(Phase::Destroy, "one", |builder| builder.auto_approve(true)).await.unwrap(), Outcome::Applied);
    assert_eq!(bench.witness.take(), ["question", "save"], "destroy runs no hooks");
}

#[tokio::test]
async fn skip_on_deny_overrides_the_preset() {
    let bench = Bench::new().await;
    assert_eq!(
        bench.run(Phase::Bootstrap, "one", |builder| builder.skip_on_deny(true)).await.unwrap(),
        Outcome::Skipped
    );
    let declined = bench.run(Phase::Converge, "one", |builder| builder.skip_on_deny(false)).await.unwrap_err();
    assert_eq!((Code::of(&declined), bench.project.creations("demo-worker-0")), (Code::Declined, 0));
}

#[tokio::test]
async fn a_state_from_elsewhere_is_taken_over_only_as_the_builder_allows() {
    let built = Bench::new().await;
    built.run(Phase::Bootstrap, "one", |builder| builder.auto_approve(true)).await.unwrap();
    let state = built.session.ledger.unit("demo-worker-0").state.clone().unwrap();
    let ledger = |bench: &Bench| bench.session.ledger.clone();

    let given = built.with_empty_store().await;
    let outcome = given.run(Phase::Converge, "two", |builder| builder.initial_state(state.clone()).auto_approve(true));
    assert_eq!(outcome.await.unwrap(), Outcome::Skipped, "its machine is in service, so replacing it is destructive");
    let outcome = given.run(Phase::Converge, "one", |builder| builder.initial_state(state.clone())).await;
    assert_eq!(outcome.unwrap(), Outcome::Unchanged);
    assert_eq!(ledger(&given).unit("demo-worker-0").state, Some(state.clone()));

    let left = given.with_empty_store().await;
    locked(&ledger(&left), async |ledger| ledger.save_state("demo-worker-0", &state).await).await.unwrap();
    left.witness.take();
    assert_eq!(left.run(Phase::Converge, "one", |builder| builder).await.unwrap(), Outcome::Skipped);
    assert_eq!(left.witness.take(), ["question"]);
    let outcome = left.run(Phase::Converge, "one", |builder| builder.allow_left_over_state(true)).await;
    assert_eq!((outcome.unwrap(), left.witness.take()), (Outcome::Unchanged, vec![]));
    assert!(ledger(&left).unit("demo-worker-0").is_complete() && left.project.creations("demo-worker-0") == 1);
}

/// A bootstrap that is held in the middle of its first machine.
fn held_bootstrap(bench: &Bench) -> tokio::task::JoinHandle<operation::Report> {
    let (session, cluster) = (bench.session.clone(), bench.cluster.clone());
    bench.project.write("hold-demo-master-0", "");
    let running = tokio::spawn(async move {
        operation::bootstrap(&session, &cluster, &Options { yes: true, ..Options::default() }).await
    });
    wait_until("the machine is being created", || bench.project.creations("demo-master-0") > 0);
    running
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_commands_future_stops_it_gracefully() {
    let bench = Bench::new().await;
    held_bootstrap(&bench).abort();
    wait_until("the lock is free", || bench.project.run("status -o json").json()["lock"].is_null());
    bench.session.ledger.load().await.unwrap();
    let master = bench.session.ledger.unit("demo-master-0");
    assert!(master.journal.is_none() && master.state.as_ref().unwrap().instances().len() == 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn stopping_one_scope_ends_its_command_whole_and_no_other() {
    let (mut one, mut other, both) = (Bench::new().await, Bench::new().await, Shutdown::default());
    (one.session.shutdown, other.session.shutdown) = (both.scope(), both.scope());
    let (stopped, going_on) = (held_bootstrap(&one), held_bootstrap(&other));
    one.session.shutdown.stop().await;
    assert!(one.session.ledger.store().holder("demo").await.unwrap().is_none(), "the lock is free");
    assert_eq!(stopped.await.unwrap().error.unwrap().code, Code::Interrupted);
    other.project.release("demo-master-0");
    assert_eq!(going_on.await.unwrap().status, Status::InSync);
}

#[tokio::test]
async fn a_session_refuses_a_file_with_another_prefix() {
    let project = Project::local(first_engine(), 1, 0, "").bootstrapped();
    let ((_, session), store) = (open(&project).await, project.tree(".hullctl"));
    project.edit("prefix: demo", "prefix: other");
    let (cluster, _) = open(&project).await;
    let options = Options { yes: true, ..Options::default() };
    for report in [
        operation::check(&session, &cluster, &options).await.report,
        operation::converge(&session, &cluster, &options).await,
        operation::bootstrap(&session, &cluster, &options).await,
    ] {
        let error = report.error.unwrap();
        assert!(error.code == Code::Refused && error.message.contains("describes `other`"), "{error}");
    }
    assert_eq!(project.tree(".hullctl"), store);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shutdown_hook_stops_the_engine_and_flushes_its_state() {
    let bench = Bench::new().await;
    bench.project.write("hold-demo-worker-0", "");
    let registry = bench.registry().await;
    let work = async |ledger| {
        let runner = registry
            .runner(&ledger, key(Phase::Bootstrap, "demo-worker-0"), |builder| {
                bench.node(builder, "one").auto_approve(true)
            })
            .unwrap();
        let caller = tokio::spawn(async move { runner.run().await });
        wait_until("the machine is being created", || bench.project.path("created").exists());
        caller.abort();
        bench.session.shutdown.stop().await;
        Ok(())
    };
    locked(&bench.session.ledger, work).await.unwrap();
    bench.session.ledger.load().await.unwrap();
    assert_eq!(bench.session.ledger.unit("demo-worker-0").state.as_ref().unwrap().instances().len(), 2);
}

#[tokio::test]
async fn a_converge_applies_a_checks_very_plans_unless_they_are_stale() {
    let project = Project::local(first_engine(), 1, 1, "").bootstrapped();
    let engine = on_path(first_engine()).unwrap();
    project.write_script("engine", &format!("echo $1 >>'{{dir}}/calls'; exec '{}' \"$@\"", engine.display()));
    project.edit("-1}", "-1, tags: {team: a}}");
    let (cluster, mut session) = open(&project).await;
    session.engine = Some(project.path("engine").display().to_string());
    let checked = operation::check(&session, &cluster, &Options::default()).await;
    project.run("converge --yes --only worker").exits(0);
    project.remove("calls");

    // An embedding program may run it on any thread.
    let converge = tokio::spawn(async move {
        operation::converge_checked(&session, &cluster, &Options { yes: true, ..Options::default() }, checked).await
    });
    assert_eq!(converge.await.unwrap().status, Status::InSync);
    assert_eq!(
        project.read("calls"),
        "version\nplan\napply\n",
        "the worker is planned again, and the master only applied"
    );
    project.assert_in_sync();
}

#[test]
fn the_embedding_example_runs() {
    let project = Project::new(first_engine(), "");
    let output = std::process::Command::new(crate::support::project::example_program("embed"))
        .env_clear()
        .envs(&project.env)
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let results: Vec<_> = stdout.lines().filter(|line| !line.starts_with(' ')).collect();
    assert_eq!(
        results,
        ["bootstrap: InSync", "check: Changed", "converge: InSync", "check: InSync", "destroy: InSync"],
        "{output:?}"
    );
    assert!(stdout.contains("saved embedded-worker-1"));
}
