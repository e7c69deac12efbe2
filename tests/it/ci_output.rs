//! What CI reads: comments and JSON logs.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::docs::page;
use crate::support::project::{Project, first_engine};

#[test]
fn a_comment_has_the_changes_and_a_plan_id_that_applies_them() {
    let project = Project::local(first_engine(), 1, 2, "").bootstrapped();
    project.edit("master-1", "master-1, tags: {team: '@all <b>`x`'}");
    project.edit("worker-1", "worker-2");
    let comment = project.run("check -o markdown").exits(2).stdout;
    let id = regex::Regex::new("--approve (plan-[0-9a-f]+)").unwrap().captures(&comment).unwrap()[1].to_owned();
    let any_id = regex::Regex::new("plan-[0-9a-f]+|[0-9a-f-]{36}|[0-9a-f]{16}").unwrap();
    assert_snapshot!(any_id.replace_all(&comment, "[id]"), @r#"
    ### hullctl check: destructive changes need approval

    Of 4 units: 3 to change, 1 in sync.

    The plan ID is `[id]`. To apply exactly these changes:

    ```text
    hullctl converge --yes --approve [id]
    ```

    The destructive ones alone have the approval ID `[id]`.

    **Warning:** `` Nothing drains a node before it is taken out of service, or waits until it is ready again. The `kubernetes` section does both, and `hooks` can. ``

    #### Destructive

    - **`2 workers`**: `demo-worker-0, demo-worker-1`
      - `replace terraform_data.machine, because triggers_replace.image changed from worker-1 to worker-2`

    #### To change, disturbing no node

    - **`demo-master-0`**
      - `` update terraform_data.tags, because input.team changed from null to @all <b>`x` ``

    #### Diff

    <details><summary><code>2 workers</code>: <code>demo-worker-0, demo-worker-1</code></summary>

    ```diff
    @@ replace terraform_data.machine @@
    !   triggers_replace = { # forces replacement
    !     image = "worker-1" -> "worker-2"
          # (2 unchanged attributes hidden)
        }
    !   id = <id> -> (known after apply)
        # (1 unchanged attribute hidden)
    @@ update output.machine_id @@
    !   value = <id> -> (known after apply)
    @@ each node's own values @@
        demo-worker-0: <id> "[id]"
        demo-worker-1: <id> "[id]"
    ```

    </details>

    <details><summary><code>demo-master-0</code></summary>

    ```diff
    @@ update terraform_data.tags @@
    +   input = {team = "@all <b>`x`"}
        # (1 unchanged attribute hidden)
    ```

    </details>

    <!-- planId: [id] -->
    "#);
    assert_snapshot!(project.run(&format!("converge --yes --approve {id} -o markdown")).exits(0).stdout, @r#"
    ### hullctl converge: in sync

    Of 4 units: 3 applied, 1 unchanged.
    "#);
}

#[test]
fn an_error_is_a_comment_too_and_commands_without_a_report_refuse_the_format() {
    let project = Project::local(first_engine(), 1, 1, "'```<b>': 1");
    let comment = project.run("check -o markdown").exits(1).stdout;
    assert!(comment.starts_with("### hullctl check: failed\n\n**Error**:\n\n````text\ncluster.yaml:"), "{comment}");
    assert!(comment.ends_with("\n````\n"), "{comment}");
    for command in ["status", "output", "validate", "state list", "watch --listen 127.0.0.1:0"] {
        assert_eq!(project.run(&format!("{command} -o markdown")).exits(1).says("Use text or json").stdout, "");
    }
}

#[test]
fn with_json_logs_every_line_of_standard_error_is_json() {
    let project = Project::gated(first_engine(), 1, 0, "hooks: {after: 'echo one; echo two >&2'}");
    project.write("fail-demo-master-0.once", "no\nluck");
    for (args, code, said) in [
        ("check --no-such-flag", 1, "unexpected argument"),
        ("check", 1, "has never held"),
        ("bootstrap -q", 1, "--yes"),
        ("bootstrap --yes", 1, "luck"),
        ("bootstrap --yes -vv", 0, "two"),
        ("converge --yes -o json --replace demo-master-0", 2, "approval ID"),
    ] {
        let log = project.run(&format!("{args} --log-format json")).exits(code).stderr;
        let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("{line}")));
        let lines: Vec<_> = lines.collect();
        assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()), "{log}");
        assert!(lines.iter().any(|line| line["message"].as_str().unwrap().contains(said)), "{log}");
    }
}

#[test]
fn a_refusal_has_no_tally_and_a_suggested_command_names_the_same_cluster() {
    let project = Project::local(first_engine(), 1, 1, "");
    project.run("bootstrap").exits(1).says("  1 worker of type small (demo-worker-0)\n").never_says("not started");
    project.run("bootstrap --yes --state other").exits(0).says("`hullctl status --state other`");
    project.write("it's.yaml", &project.read("cluster.yaml").replace("worker-1", "worker-2"));
    let check = project.run("check -f it's.yaml --state other").exits(2);
    check.says(r"hullctl converge -f 'it'\''s.yaml' --state other --yes --allow-destructive");
}

/// GitHub can't be had here, so `gh` is a script that filters prepared answers as the real one does.
#[test]
#[ignore = "needs jq"]
fn the_example_workflow_applies_only_what_the_comment_showed() {
    let project = Project::local(first_engine(), 1, 0, "").bootstrapped();
    let workflow: Value = serde_yaml::from_str(&page("examples/github-workflow.yaml")).unwrap();
    let step = workflow["jobs"]["converge"]["steps"].as_array().unwrap().last().unwrap()["run"].as_str().unwrap();
    let gh =
        r#"gh() { case "$*" in */pulls*) echo '[{"number": 7}]';; *) cat comments.json;; esac | jq -r "${@: -1}"; }"#;
    let merge = |comments: &[(&str, &str)]| {
        let comments = comments.iter().map(|(login, body)| json!({"user": {"login": login}, "body": body}));
        project.write("comments.json", &comments.collect::<Value>().to_string());
        project.write("summary.md", "");
        let mut bash = project.with_hullctl_on_path("bash");
        bash.args(["-e", "-c", &format!("{gh}\n{step}")]).env("GITHUB_STEP_SUMMARY", "summary.md");
        bash.output().unwrap().status.code().unwrap()
    };
    let (bot, store) = ("github-actions[bot]", project.tree(".hullctl"));

    project.edit("master-1", "master-1, tags: {team: reviewed}");
    let reviewed = project.run("check -o markdown").exits(2).stdout;
    project.edit("reviewed", "slipped-in");
    let unseen = project.run("check -o markdown").exits(2).stdout;
    assert_eq!(merge(&[("somebody", &unseen)]), 2);
    assert_eq!(merge(&[(bot, &reviewed), ("somebody", &unseen)]), 1);
    let summary = project.read("summary.md");
    assert!(summary.contains("slipped-in") && summary.ends_with(&unseen[unseen.rfind("<!--").unwrap()..]), "{summary}");
    assert_eq!(project.tree(".hullctl"), store);

    project.edit("slipped-in", "reviewed");
    assert_eq!(merge(&[(bot, &reviewed)]), 0);
    assert_eq!(merge(&[]), 0);
}

#[test]
fn a_dry_run_writes_nothing_and_each_preview_offers_a_command_that_applies_it() {
    let project = Project::local(first_engine(), 1, 2, "");
    let apply_offer = |preview: &str| {
        let offer = preview.lines().find_map(|line| line.split_once("exactly these:  hullctl ")).unwrap().1;
        project.run(offer).exits(0);
        offer.split(" --approve plan-").next().unwrap().to_owned()
    };
    let preview = project.run("bootstrap --dry-run").exits(2).says("Of 4 units: 4 to change.").stdout;
    assert!(preview.contains("2 workers of type small") && !project.path(".hullctl").exists(), "{preview}");
    assert_eq!(apply_offer(&preview), "bootstrap --yes");
    project.run("bootstrap --dry-run").exits(0).says("exists already");

    project.edit("2 # workers", "1 # workers");
    let preview = project.run("check --remove demo-worker-0 --stored-templates").exits(2).stdout;
    assert_eq!(apply_offer(&preview), "converge --remove demo-worker-0 --stored-templates --yes");
    assert_eq!(Vec::from_iter(project.node_outputs("machine_id").into_keys()), ["demo-master-0", "demo-worker-1"]);
    project.assert_in_sync();
    project.run("destroy --yes --stored-templates").exits(0).says("Destroyed: 3 units");
}
