//! From an installed binary to a first cluster.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::write::GzEncoder;
use hullctl::config::Provider;
use hullctl::engine::fetch::{VERSION, archive_name};
use insta::assert_snapshot;
use sha2::{Digest, Sha256};

use crate::support::docs::assert_generated;
use crate::support::project::{Project, first_engine, on_path};

fn empty_folder() -> Project {
    let project = Project::new(first_engine(), "");
    project.remove("cluster.yaml");
    project
}

#[test]
fn init_writes_a_sandbox_that_comes_up_and_never_overwrites_it() {
    let project = empty_folder();
    assert_snapshot!(project.run("init --provider local --prefix first").exits(0).text(), @r"
    Wrote cluster.yaml.
    Look it over, then run `hullctl bootstrap`.
    ");
    let written = project.read("cluster.yaml");
    project.run("init --provider aws").exits(1).says("cluster.yaml exists");
    assert_eq!(project.read("cluster.yaml"), written);
    project.run("bootstrap --yes").exits(0).says("The cluster is complete: 6 units");
}

#[test]
fn init_makes_a_valid_file_for_every_layout_also_with_its_defaults_uncommented() {
    let project = empty_folder();
    let default = regex::Regex::new(r"(?m)^( +)#((?:cidr|diskType|tags|size): .+)$").unwrap();
    for name in Provider::built_in_names() {
        for layout in Provider::find(&name, None).unwrap().manifest.layouts {
            let text = project.run(&format!("init --provider {name} --layout {} -f -", layout.name)).exits(0).stdout;
            assert_eq!(text.contains("REPLACE"), name != "local");
            project.write("cluster.yaml", &default.replace_all(&text, "$1$2"));
            assert_eq!(project.run("validate -o json").exits(0).json()["layout"], layout.name);
        }
    }
    project.run("init --provider openstack --layout existing-network -f -").says("  existingSubnet: shared # REPLACE");
}

#[test]
fn init_has_kubernetes_installed_on_the_clouds_with_a_way_to_every_node() {
    let project = empty_folder();
    project.write("own/more/provider.yaml", "extends: aws");
    project.copy("examples/reference/templates/ec2", "own/ec2");
    let written = |args: &str| project.run(&format!("init -f - --provider {args}")).exits(0).stdout;
    let parsed = |args: &str| serde_yaml::from_str::<serde_json::Value>(&written(args)).unwrap();
    for (args, has_bastion) in [
        ("aws", false),
        ("aws --layout with-nat", true),
        ("aws --layout existing-network", false),
        ("openstack", true),
        ("more --templates own", false),
    ] {
        let file = parsed(args);
        assert_eq!(file["kubernetes"]["version"], "1.34.3", "{args}");
        assert_eq!(file["settings"]["apiLoadBalancer"]["scheme"], "internal", "{args}");
        assert_eq!(file["settings"]["bastion"].is_object(), has_bastion, "{args}");
    }
    assert!(written("aws").contains("\n  sshAllowList: [\"198.51.100.10/32\"] # REPLACE"));

    for args in ["aws --no-kubernetes", "ec2 --templates own"] {
        let file = parsed(args);
        assert!(file["kubernetes"].is_null() && file["settings"]["apiLoadBalancer"].is_null(), "{file}");
        assert!(written(args).contains("#version: 1.34.3"), "{args}");
    }
    assert!(!written("local").contains("version:"));
}

const PUBLIC_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBktyRAq me@laptop";

#[test]
fn init_asks_on_a_terminal_until_each_answer_is_valid() {
    let project = empty_folder();
    project.write("home/.ssh/id_ed25519.pub", &format!("{PUBLIC_KEY}\n"));
    project.write("home/.ssh/id_ed25519", "-----BEGIN OPENSSH PRIVATE KEY-----\ncanary\n");
    // The AWS provider, with a list of permanent settings that no release changes.
    project.run("templates export own --provider aws").exits(0);
    let mut manifest: serde_json::Value = serde_yaml::from_str(&project.read("own/aws/provider.yaml")).unwrap();
    manifest["permanent"] = serde_json::json!(["region", "cidr", "existingVpcId"]);
    project.write("own/aws/provider.yaml", &manifest.to_string());
    let dialogue = [
        ("prefix [demo]", "Not_A_Label"),
        ("does not match", "prod"),
        ("layout [without-nat]", "withnat"),
        ("Did you mean `with-nat`?", "with-nat"),
        ("settings.region [us-east-1]", "eu-west-1"),
        ("settings.sshAllowList [198.51.100.10/32]", "198.51.100.7"),
        ("is not a \"cidr\"", "198.51.100.7/32"),
        ("settings.bastion.ami [", ""),
        ("settings.cidr [10.0.0.0/16]", "10.7.0.0/16"),
        ("settings.existingVpcId [none]", ""),
        ("settings.sshPublicKey [~/.ssh/id_ed25519.pub]", "~/.ssh/id_ed25519"),
        ("is a private key", ""),
        ("settings.apiAllowList [none]", ""),
        ("zones [eu-west-1a, eu-west-1b, eu-west-1c]", "eu-west-1a eu-west-1c"),
        ("instanceClass.instanceType [", ""),
        ("instanceClass.ami [", ""),
        ("state.store [.hullctl]", "gs://states"),
        ("unknown kind of store", "s3://states/clusters"),
    ];
    let run = project.converse("init --provider aws --templates own", &dialogue);
    run.exits(0).never_says("canary").says("3 lines marked REPLACE");
    let text = project.read("cluster.yaml");
    assert!(text.lines().filter(|line| line.contains("ami: ")).all(|line| line.contains("REPLACE")), "{text}");
    let lines: Vec<_> = text.lines().filter(|line| !line.is_empty() && !line.trim().starts_with('#')).collect();
    assert_snapshot!(lines.join("\n"), @r#"
    apiVersion: hullctl/v1
    kind: Cluster
    prefix: prod
    provider: aws
    templates: own
    layout: with-nat
    settings:
      region: eu-west-1
      sshAllowList: ["198.51.100.7/32"]
      apiLoadBalancer:
        scheme: internal
      bastion:
        ami: ami-03cf127a # REPLACE this example
      cidr: "10.7.0.0/16"
      sshPublicKey: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBktyRAq me@laptop"
    zones: [eu-west-1a, eu-west-1c]
    masterNodeGroup:
      replicas: 3
      instanceClass:
        instanceType: t3.large
        ami: ami-03cf127a # REPLACE this example
    nodeGroups:
      - name: worker
        replicas: 2
        instanceClass:
          instanceType: t3.large
          ami: ami-03cf127a # REPLACE this example
    state:
      store: "s3://states/clusters"
    kubernetes:
      version: 1.34.3
    "#);
}

#[test]
fn init_without_a_terminal_takes_the_key_and_the_store_from_flags() {
    let project = empty_folder();
    project.run("init --provider openstack -f -").exits(0).never_says("The file has no");
    project
        .run("init --provider openstack --no-kubernetes -f -")
        .exits(0)
        .says("The file has no settings.sshPublicKey");
    project.run("init --provider openstack --ssh-key key.pub").exits(1).says("can't read the SSH key key.pub");
    project.write("key.pub", PUBLIC_KEY);
    project.run("init --provider local --ssh-key key.pub").exits(1).says("takes no SSH key");
    project.run("init --provider openstack --ssh-key key.pub --state s3://states").exits(0).never_says("has no");
    let file = project.run("validate --print -o json").exits(0).json();
    assert_eq!([&file["settings"]["sshPublicKey"], &file["state"]["store"]], [PUBLIC_KEY, "s3://states"]);
    project.run("init --provider local --state ./states -f -").exits(0).says("\n  store: states\n");
}

#[test]
fn init_with_bad_input_names_it_and_writes_nothing() {
    let project = empty_folder();
    project.run("init --provider awss").exits(1).says("Did you mean `aws`?");
    project.run("init --provider aws --layout withnat").exits(1).says("Did you mean `with-nat`?");
    project.run("init --provider local --prefix a_b").exits(1).says("--prefix takes");
    project.write("own/mine/provider.yaml", "settings: {required: [token], properties: {token: {type: string}}}");
    project.run("init --provider mine --templates own").exits(1).says("no example for settings.token");
    assert!(!project.path("cluster.yaml").exists());
}

#[test]
fn validate_reports_mistakes_as_json() {
    let project = Project::local(first_engine(), 1, 1, "zone: c");
    let found = project.run("validate -o json").exits(1).json();
    assert_eq!((&found["valid"], &found["error"]["code"]), (&false.into(), &"invalid_input".into()));
    assert!(found["error"]["message"].as_str().unwrap().contains("Did you mean `zones`?"), "{found}");

    let mistakes = |args| project.run(args).exits(1).json()["mistakes"].take();
    project.edit("1 # workers", "-1");
    let wanted = serde_json::json!([
        {"file": "cluster.yaml", "line": 11, "path": "nodeGroups[0].replicas", "message": "-1 is less than the minimum of 0"},
        {"file": "cluster.yaml", "line": 13, "path": "zone", "message": "unknown key. Did you mean `zones`?"},
    ]);
    assert_eq!(mistakes("validate -o json"), wanted);
    project.edit("zone: c", "prefix: again");
    assert_eq!(mistakes("validate -o json")[0]["line"], 13);
    assert!(mistakes("validate -o json -f none.yaml")[0]["message"].as_str().unwrap().contains("doesn't exist"));
}

/// A release's files on loopback.
struct Mirror {
    url: String,
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Mirror {
    /// Its `tofu` is a script that runs the engine on PATH, which spares each test 100 MB of packing.
    fn start() -> Self {
        let script = format!("#!/bin/sh\nexec '{}' \"$@\"\n", on_path(first_engine()).unwrap().display());
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (name, content) in [("LICENSE", "text"), ("tofu", &script)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, name, content.as_bytes()).unwrap();
        }
        let (archive, name) = (archive.into_inner().unwrap().finish().unwrap(), archive_name().unwrap());
        let sums = format!("{}  {name}.sig\n{}  {name}\n", "0".repeat(64), hex::encode(Sha256::digest(&archive)));
        let files = [(name, archive), (format!("tofu_{VERSION}_SHA256SUMS"), sums.into_bytes())];
        let files = Arc::new(Mutex::new(BTreeMap::from(files)));
        let (listener, served) = (TcpListener::bind("127.0.0.1:0").unwrap(), files.clone());
        let url = format!("http://user:canary@{}/releases/", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<_> =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let name = head[0].split(' ').nth(1).unwrap().strip_prefix(&format!("/releases/v{VERSION}/")).unwrap();
                let (status, body) =
                    served.lock().unwrap().get(name).map_or((404, Vec::new()), |body| (200, body.clone()));
                write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())
                    .unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        Self { url, files }
    }

    fn computer_without_an_engine(&self) -> Project {
        let mut project = Project::local("", 1, 0, "");
        project.env.insert("PATH".into(), project.path("no-programs").display().to_string());
        project.env.insert("HULLCTL_ENGINE_MIRROR".into(), self.url.clone());
        project
    }
}

const FETCHED: &str = "home/.cache/hullctl/bin";

#[test]
fn a_missing_engine_is_downloaded_once_and_only_with_consent() {
    let mirror = Mirror::start();
    let project = mirror.computer_without_an_engine();
    assert_snapshot!(project.run("bootstrap").exits(1).text(), @r"
    error: terraform or tofu is not on PATH. Install it, or name an engine with --engine PATH.
      Or pass --yes, and hullctl downloads OpenTofu 1.11.5.
    ");
    project.converse("bootstrap", &[("Download OpenTofu", "n")]).exits(1);
    project.run("bootstrap --yes --engine terraform").exits(1).says("terraform is not on PATH").never_says("OpenTofu");
    project.run("bootstrap --yes --engine-mirror off").exits(1).never_says("OpenTofu");
    assert!(project.tree(FETCHED).is_empty());

    project.converse("bootstrap", &[("Download OpenTofu", "y"), ("Apply the changes", "n")]).exits(1);
    assert_eq!(project.tree(FETCHED).len(), 1);
    project.remove(FETCHED);
    project.run("bootstrap --yes").exits(0).says("Its checksum is right").never_says("canary");
    mirror.files.lock().unwrap().clear();
    project.run("check --engine tofu").exits(0);
}

#[test]
fn a_download_that_is_damaged_or_has_no_checksum_is_not_kept() {
    let mirror = Mirror::start();
    let project = mirror.computer_without_an_engine();
    mirror.files.lock().unwrap().get_mut(&archive_name().unwrap()).unwrap().push(0);
    project.run("bootstrap --yes").exits(1).says("Nothing was installed");
    mirror.files.lock().unwrap().insert(format!("tofu_{VERSION}_SHA256SUMS"), Vec::new());
    project.run("bootstrap --yes").exits(1).says("has no checksum for");
    mirror.files.lock().unwrap().clear();
    project.run("bootstrap --yes").exits(1).says("404").never_says("canary");
    assert!(project.tree(FETCHED).is_empty());
}

#[test]
fn every_command_has_examples_that_parse() {
    let command = <hullctl::cli::Cli as clap::CommandFactory>::command();
    for one in command.get_subcommands().filter(|one| !one.is_hide_set() && one.get_name() != "worker") {
        let help = one.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(help.contains("Example"), "{} has no examples", one.get_name());
        for example in help.lines().filter(|line| line.starts_with("  hullctl ")) {
            let words = example.split_whitespace().take_while(|word| !["#", ">", "|"].contains(word));
            command.clone().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}

#[test]
fn the_command_reference_is_current() {
    fn with_fenced_examples(command: clap::Command) -> clap::Command {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let fenced = regex::Regex::new(r"(?m)(^  .*\n?)+").unwrap().replace_all(&help, |block: &regex::Captures| {
            format!("\n```sh\n{}\n```\n", block[0].lines().map(str::trim).collect::<Vec<_>>().join("\n"))
        });
        let command = if help.is_empty() { command } else { command.after_help(fenced.into_owned()) };
        command.mut_subcommands(with_fenced_examples)
    }
    let command = with_fenced_examples(<hullctl::cli::Cli as clap::CommandFactory>::command());
    let options = clap_markdown::MarkdownOptions::new().title("Commands".to_owned()).show_footer(false);
    let variables = command
        .get_arguments()
        .filter_map(|arg| Some(format!("| `--{}` | `{}` |\n", arg.get_long()?, arg.get_env()?.to_str()?)));
    let variables =
        format!("## Variables\n\n| global option | variable |\n|---|---|\n{}", variables.collect::<String>());
    let reference = clap_markdown::help_markdown_command_custom(&command, &options);
    let reference = regex::Regex::new(r"\n{3,}").unwrap().replace_all(&(reference + &variables), "\n\n").into_owned();
    assert_generated("docs/commands.md", &reference);
}

#[test]
fn an_editor_accepts_each_file_that_init_writes() {
    let project = Project::new(first_engine(), "");
    let editor = jsonschema::validator_for(&project.run("schema").exits(0).json()).unwrap();
    for provider in hullctl::config::Provider::built_in_names() {
        let draft = project.run(&format!("init -f - --provider {provider}")).exits(0).stdout;
        let mut draft: serde_json::Value = serde_yaml::from_str(&draft).unwrap();
        editor.validate(&draft).unwrap();
        draft["masterNodeGroup"] = serde_json::Value::Null;
        assert!(!editor.is_valid(&draft));
    }
}

#[test]
fn completions_offer_no_hidden_command() {
    Project::new(first_engine(), "")
        .run("completions bash")
        .exits(0)
        .says("--lock-timeout")
        .says("--state")
        .never_says("executor-pod");
}
