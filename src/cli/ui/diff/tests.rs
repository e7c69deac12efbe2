use insta::assert_snapshot;
use serde_json::{Value, json};

use super::super::summary::fold;
use super::super::summary::tests::entry;
use crate::engine::{Action, Change, PlanValue};
use crate::runner::Summary;

/// The text `?` is unknown, and one that begins with `secret` is the digest of a sensitive value.
fn planned(value: &Value) -> PlanValue {
    match value {
        Value::String(text) if text == "?" => PlanValue::Unknown,
        Value::String(text) if text.starts_with("secret") => PlanValue::Sensitive(text.clone()),
        Value::Array(items) => PlanValue::List(items.iter().map(planned).collect()),
        Value::Object(entries) => {
            PlanValue::Map(entries.iter().map(|(key, one)| (key.clone(), planned(one))).collect())
        }
        plain => PlanValue::from(plain),
    }
}

/// Of one worker for each pair of objects.
fn diff(action: Action, attribute: &str, workers: &[(Value, Value)]) -> String {
    let entries = workers.iter().enumerate().map(|(index, (before, after))| {
        let plain = Change::plain("thing.one".into(), action, vec![attribute.to_owned()]);
        entry(index, Change { before: planned(before), after: planned(after), ..plain })
    });
    super::render(&fold(&Summary { entries: entries.collect(), ..Summary::default() })).plain()
}

#[test]
fn blocks_texts_and_documents_show_the_part_that_changes() {
    let rule = |port: u16, range: &str| json!({"port": port, "ranges": [range], "groups": []});
    let script = |line: &str| format!("1\n2\n3\n4\n5\n{line}\n6\n");
    let before = json!({
        "disk": [{"size": 20, "type": "gp3"}], "ingress": [rule(22, "10.0.0.0/8"), rule(443, "10.0.0.0/8")],
        "script": script("old"), "policy": r#"{"Effect": "Deny", "Condition": {"a": 1}, "Sid": "x"}"#,
        "spaced": r#"{"a": 1}"#, "key": "secret-1", "kept": "secret-3", "unset": null, "slight": null, "zones": ["a", "c"],
    });
    let after = json!({
        "disk": [{"size": 30, "type": "gp3"}], "ingress": [rule(22, "0.0.0.0/0"), rule(443, "10.0.0.0/8")],
        "script": script("\u{1b}[2Jnew"), "policy": r#"{"Effect": "Allow", "Condition": {}, "Sid": "x", "Not": []}"#,
        "spaced": r#"{"a":1}"#, "key": "secret-2", "kept": "secret-3", "unset": [], "slight": {}, "zones": ["a", "b", "c"],
        "arn": "?", "odd\nkey": "(known after apply)",
    });
    assert_snapshot!(diff(Action::Update, "slight", &[(before, after)]), @r#"
    demo-worker-0:
      update thing.one
        ~ disk = [
            ~ {
                ~ size = 20 -> 30
                  # (1 unchanged attribute hidden)
              }
          ]
        ~ ingress = [
            ~ {
                  port = 22
                ~ ranges = [
                    ~ "10.0.0.0/8" -> "0.0.0.0/0"
                  ]
              }
              # (1 unchanged block hidden)
          ]
        ~ key = (sensitive) -> (sensitive)
        + "odd\nkey" = "(known after apply)"
        ~ policy = jsonencode(
            ~ {
                ~ Condition = {
                    - a = 1
                  }
                ~ Effect = "Deny" -> "Allow"
                + Not = []
                  # (1 unchanged attribute hidden)
              }
          )
        ~ script = <<-EOT
              # (2 unchanged lines hidden)
              3
              4
              5
            - old
            + \u{1b}[2Jnew
              6
          EOT
        ~ slight = null -> {}
        ~ spaced = "{\"a\": 1}" -> "{\"a\":1}"
        ~ zones = [
            + "b"
              # (2 unchanged elements hidden)
          ]
          # known after apply: arn
          # (1 unchanged attribute hidden)
    "#);
}

#[test]
fn nodes_share_a_diff_that_still_tells_each_value_in_which_they_differ() {
    let worker = |index: usize, image: &str, range: &str| {
        let before = json!({"id": format!("i-{index}"), "image": image, "range": "a", "name": "old", "zone": index});
        let name = format!("demo-worker-{index}-new");
        (before, json!({"id": "?", "image": "3", "range": range, "name": name, "zone": index}))
    };
    let mut workers = vec![worker(0, "1", "b"), worker(1, "2", "b"), worker(2, "1", "0.0.0.0/0"), worker(3, "1", "b")];
    workers[3].1["public"] = json!(true);
    assert_snapshot!(diff(Action::Replace, "image", &workers), @r#"
    3 workers (demo-worker-0, demo-worker-1, demo-worker-2):
      replace thing.one
        ~ image = (differs by node) # forces replacement
            ~ demo-worker-0, demo-worker-2: "1" -> "3"
            ~ demo-worker-1: "2" -> "3"
        ~ name = "old" -> "<node>-new"
        ~ range = (differs by node)
            ~ demo-worker-0, demo-worker-1: "a" -> "b"
            ~ demo-worker-2: "a" -> "0.0.0.0/0"
        ~ id = <id> -> (known after apply)
          # (1 unchanged attribute hidden)
      each node's own values
          <node> is its name: demo-worker-0, demo-worker-1, demo-worker-2
          demo-worker-0: <id> "i-0"
          demo-worker-1: <id> "i-1"
          demo-worker-2: <id> "i-2"

    demo-worker-3:
      replace thing.one
        ~ image = "1" -> "3" # forces replacement
        ~ name = "old" -> "demo-worker-3-new"
        + public = true
        ~ range = "a" -> "b"
        ~ id = "i-3" -> (known after apply)
          # (1 unchanged attribute hidden)
    "#);
}
