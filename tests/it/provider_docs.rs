//! The pages under docs/providers: those of the built-in providers are generated, and the other's example is run.

use hullctl::config::{Layout, Manifest, Provider};
use serde_json::Value;

use crate::support::docs::{self, assert_generated};
use crate::support::project::{Project, on_both_engines};

on_both_engines!(the_example_of_an_own_provider_does_what_its_page_says);

/// What `provider.yaml` can't say.
fn notes(provider: &str) -> String {
    docs::page(&format!("tests/fixtures/provider-notes/{provider}.md"))
}

fn page(provider: &Provider) -> String {
    let (name, manifest) = (&provider.name, &provider.manifest);
    let layouts: String = manifest.layouts.iter().map(layout_row).collect();
    let table = |schema: &Option<Value>| {
        format!("| key | type | default | meaning |\n|---|---|---|---|\n{}", rows("", schema.as_ref().unwrap()))
    };
    format!(
        "<!-- Generated from templates/{name}/provider.yaml and tests/fixtures/provider-notes/{name}.md: \
         UPDATE_DOCS=1 cargo test provider_docs -->\n\n\
         # Provider `{name}`\n\n{}.\n\n{}\n\
         ## Layouts\n\nThe first is the default. `zones` is {}.\n\n\
         | layout | shape | needs | refuses |\n|---|---|---|---|\n{layouts}\n\
         ## `settings`\n\n{}\n## `instanceClass`\n\n{}\n\
         ## Changes\n\n`--replace` replaces {}. Whatever doesn't depend on that is kept.\n\n\
         A change of these attributes alone is harmless, so it neither rolls nor runs hooks: {}.\n{}",
        manifest.description.trim_end_matches('.'),
        notes(name),
        if manifest.requires_zones { "required" } else { "optional" },
        table(&manifest.settings),
        table(&manifest.instance_class),
        listed(&manifest.machine),
        listed(provider.harmless()),
        guards(manifest),
    )
}

fn guards(manifest: &Manifest) -> String {
    let lists = [
        ("A change of these settings is refused", &manifest.permanent),
        ("A plan that lowers one of these is refused", &manifest.only_grows),
        ("A summary says so when a change deletes one of these, which hold data", &manifest.holds_data),
    ];
    let given = lists.into_iter().filter(|(_, names)| !names.is_empty());
    given.map(|(sentence, names)| format!("\n{sentence}: {}.\n", listed(names))).collect()
}

fn layout_row(layout: &Layout) -> String {
    let schema = layout.settings.clone().unwrap_or_default();
    let refused = properties(&schema).filter(|(_, property)| **property == false).map(|(key, _)| key);
    let (needs, refuses) = (listed(words(&schema["required"])), listed(refused));
    format!("| `{}` | {} | {needs} | {refuses} |\n", layout.name, layout.description)
}

/// A row for each key of an object, and for the keys of the objects in it.
fn rows(path: &str, schema: &Value) -> String {
    let row = |(key, property): (&String, &Value)| {
        let default = match property.get("default") {
            Some(default) => format!("`{}`", default.as_str().map_or_else(|| default.to_string(), str::to_owned)),
            None if words(&schema["required"]).any(|required| required == key) => "required".to_owned(),
            None => String::new(),
        };
        let mut meaning =
            property["description"].as_str().unwrap_or_else(|| panic!("{key} has no description")).to_owned();
        if let Some(others) = schema["dependentRequired"].get(key) {
            meaning += &format!(" Needs {}.", listed(words(others)));
        }
        let below = rows(&format!("{path}{key}."), property) + &rows(&format!("{path}{key}[]."), &property["items"]);
        format!("| `{path}{key}` | {} | {default} | {meaning} |\n{below}", kind(property))
    };
    properties(schema).map(row).collect()
}

fn kind(schema: &Value) -> String {
    match schema["type"].as_str().unwrap() {
        _ if schema["enum"].is_array() => listed(words(&schema["enum"])),
        _ if schema["format"] == "cidr" => "CIDR".to_owned(),
        "array" => format!("list of {}s", kind(&schema["items"])),
        "object" if schema["additionalProperties"].is_object() => {
            format!("map of {}s", kind(&schema["additionalProperties"]))
        }
        other => other.to_owned(),
    }
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_built_in_provider_has_a_current_page() {
    for name in Provider::built_in_names() {
        assert_generated(&format!("docs/providers/{name}.md"), &page(&Provider::find(&name, None).unwrap()));
    }
}

fn the_example_of_an_own_provider_does_what_its_page_says(engine: &str) {
    let page = docs::page("docs/providers/own.md");
    let project = Project::new(engine, "");
    for file in regex::Regex::new(r"(?s)\n`([\w./-]+)`:\n\n```\w+\n(.*?)```").unwrap().captures_iter(&page) {
        project.write(&file[1], &file[2]);
    }
    project
        .shell(&docs::script("docs/providers/own.md", "hullctl bootstrap"))
        .exits(0)
        .says("1 applied")
        .says("Destroyed");
    let project = project.bootstrapped();
    project.assert_in_sync();
    let (machines, addresses) = (project.node_outputs("machine_id"), project.node_outputs("internal_ip"));
    assert_eq!(addresses["lab-master-0"], "10.0.0.10");

    project.edit("owner: platform", "owner: storage");
    project.run("converge --yes").exits(0);
    assert_eq!(project.machines_changed_since(&machines), [""; 0]);

    project.run("converge --yes --allow-destructive --replace lab-worker-0").exits(0);
    assert_eq!(project.machines_changed_since(&machines), ["lab-worker-0"]);
    assert_eq!(project.node_outputs("internal_ip"), addresses);

    project.edit("image:", "imge:");
    project.run("validate").exits(1).says("cluster.yaml:").says("imge");
    project.run("destroy --yes").exits(0);
}
