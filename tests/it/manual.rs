//! The manual's commands and links.

use std::path::PathBuf;
use std::process::Command;

use clap::Parser;
use clap::error::ErrorKind;

use crate::support::project::{Project, first_engine};
use crate::support::testbed::repository;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = ["docs", "examples"].into_iter().flat_map(|folder| walkdir::WalkDir::new(repository().join(folder)));
    let paths = docs.map(|entry| entry.unwrap().path().to_owned()).chain([repository().join("README.md")]);
    let pages = paths.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// A page's `console` blocks run in turn in one folder. Each line that they show must be among what is printed.
#[test]
fn every_transcript_is_what_the_commands_print() {
    let binary = PathBuf::from(env!("CARGO_BIN_EXE_hullctl"));
    let mut ran = 0;
    for (path, page) in pages().iter().filter(|(_, page)| blocks(page, "console").next().is_some()) {
        let project = Project::new(first_engine(), "");
        project.remove("cluster.yaml");
        project.copy("examples", "examples");
        let _ = std::fs::remove_dir_all(project.path("examples/.hullctl"));
        let search_path = format!("{}:{}", binary.parent().unwrap().display(), project.env["PATH"]);
        let transcript: String = blocks(page, "console").map(|block| format!("\n{block}")).collect();
        for step in transcript.split("\n$ ").skip(1) {
            let (script, shown) = step.split_once('\n').unwrap_or((step, ""));
            let mut shell = Command::new("sh");
            shell
                .args(["-c", script])
                .current_dir(project.path(""))
                .env_clear()
                .envs(&project.env)
                .env("PATH", &search_path);
            let output = shell.output().unwrap();
            let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            let is_printed = shown.lines().all(|line| printed.contains(line));
            assert!(
                is_printed && matches!(output.status.code(), Some(0 | 2)),
                "{}: {script}\n{printed}",
                path.display()
            );
            ran += 1;
        }
    }
    assert!(ran > 0);
}

/// These need a cloud, a failure or a terminal, and other tests give them that.
#[test]
fn every_other_command_is_one_that_hullctl_takes() {
    let mut parsed = 0;
    for (path, page) in pages() {
        let page = page.replace("\\\n", "");
        for line in blocks(&page, "sh").flat_map(str::lines).filter(|line| line.trim_start().starts_with("hullctl ")) {
            let command = line.split(['#', '|', '>', '&']).next().unwrap();
            let error = hullctl::cli::Cli::try_parse_from(command.split_whitespace()).err();
            assert!(error.is_none_or(|error| error.kind() == ErrorKind::DisplayHelp), "{}: {line}", path.display());
            parsed += 1;
        }
    }
    assert!(parsed > 0);
}

#[test]
fn the_cluster_file_that_the_manual_shows_is_valid() {
    let page = std::fs::read_to_string(repository().join("docs/cluster-file.md")).unwrap();
    Project::new(first_engine(), blocks(&page, "yaml").next().unwrap()).run("validate").exits(0);
}

#[test]
fn every_link_leads_to_a_file() {
    let link = regex::Regex::new(r"\]\(([^)#:]+)[)#]").unwrap();
    for (path, page) in pages() {
        for target in link.captures_iter(&page) {
            assert!(path.with_file_name(&target[1]).exists(), "{} links to {}", path.display(), &target[1]);
        }
    }
}
