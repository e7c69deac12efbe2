//! The command line: one file a command. Terminal output, prompts and progress live here and nowhere else.

mod bootstrap;
mod check;
mod completions;
mod converge;
mod destroy;
mod etcd;
mod exec;
mod executor_pod;
mod flags;
mod foreground;
mod global;
mod init;
mod inventory;
mod kubeconfig;
mod kubectl;
mod output;
mod provider_host;
mod schema;
mod ssh;
mod state;
mod status;
mod templates;
mod ui;
mod unlock;
mod validate;
mod watch;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::global::{App, FILE, Format, Global};
pub use self::provider_host::enable_provider_host;
use crate::error::{Coded, fail};

/// Builds and keeps a Kubernetes cluster, by driving Terraform or OpenTofu with one state for the
/// network and one for each node.
#[derive(Parser)]
#[command(name = "hullctl", version, after_help = AFTER_HELP, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

const AFTER_HELP: &str = "\
Examples:
  hullctl init --provider local   # write cluster.yaml, for a sandbox
  hullctl bootstrap               # create the cluster that it describes
  hullctl check                   # see what differs from the file
  hullctl converge                # make the cluster match it

Exit codes: 0 done or in sync, 1 error, 2 changes remain, 130 and 143 a signal";

#[derive(Subcommand)]
enum Command {
    Init(init::Args),
    Validate(validate::Args),
    Bootstrap(bootstrap::Args),
    Converge(converge::Args),
    Check(check::Args),
    Destroy(destroy::Args),
    Status(status::Args),
    Output(output::Args),
    Kubeconfig(kubeconfig::Args),
    Kubectl(kubectl::Args),
    Ssh(ssh::Args),
    Etcd(etcd::Args),
    Watch(watch::Args),
    State(state::Args),
    Exec(exec::Args),
    Unlock(unlock::Args),
    Templates(templates::Args),
    Schema(schema::Args),
    Completions(completions::Args),
    Worker(worker::Args),
    #[command(name = crate::pod::executor::COMMAND, hide = true)]
    ExecutorPod(executor_pod::Args),
}

impl Command {
    async fn run(self, app: &App) -> Result<u8> {
        let has_no_report =
            matches!(self, Self::Validate(_) | Self::Status(_) | Self::Output(_) | Self::Watch(_) | Self::State(_));
        if has_no_report && app.global.output == Format::Markdown {
            fail!(InvalidInput, "-o markdown is for check, converge, bootstrap and destroy. Use text or json here.");
        }
        match self {
            Self::Init(args) => args.run(app),
            Self::Status(args) => args.run(app).await,
            Self::Watch(args) => args.run(app).await,
            Self::Bootstrap(args) => args.run(app).await,
            Self::Converge(args) => args.run(app).await,
            Self::Check(args) => args.run(app).await,
            Self::Destroy(args) => args.run(app).await,
            Self::Output(args) => args.run(app).await,
            Self::Kubeconfig(args) => args.run(app).await,
            Self::Kubectl(args) => args.run(app).await,
            Self::Ssh(args) => args.run(app).await,
            Self::Etcd(args) => args.run(app).await,
            Self::State(args) => args.run(app).await,
            Self::Exec(args) => args.run(app).await,
            Self::Unlock(args) => args.run(app).await,
            Self::Validate(args) => args.run(app),
            Self::Templates(args) => args.run(app),
            Self::Schema(args) => args.run(),
            Self::Completions(args) => args.run(),
            Self::Worker(_) => unreachable!("the worker runs without an App"),
            Self::ExecutorPod(args) => args.run(app).await,
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    enable_provider_host();
    let result = parse().map_or_else(Ok, run);
    ExitCode::from(result.unwrap_or_else(|error| {
        ui::print_error(None, &Coded::from(&error));
        1
    }))
}

/// Fails with the exit code once it has printed help or a usage error.
fn parse() -> Result<Cli, u8> {
    // CI systems set a variable that they have no value for to the empty text.
    let is_blank = |arg: &clap::Arg| arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    let command = Cli::command().mut_args(|arg| if is_blank(&arg) { arg.env(None) } else { arg });
    // Beside their long names, the global options' help would get a narrow column.
    let command = command.mut_args(|arg| arg.next_line_help(true));
    let parse = || {
        let matches = command.clone().try_get_matches_from(worker::arguments())?;
        let mut cli = Cli::from_arg_matches(&matches)?;
        match (matches.value_source(FILE), &cli.global.files[..]) {
            (Some(ValueSource::CommandLine), _) => cli.global.files = every_file(command)?,
            (Some(ValueSource::EnvVariable), [list]) if !list.exists() => {
                cli.global.files = std::env::split_paths(list).collect();
            }
            _ => {}
        }
        Ok(cli)
    };
    parse().map_err(|error: clap::Error| {
        ui::print_usage(&error);
        // clap's own 2 would read as drift.
        u8::from(error.use_stderr())
    })
}

/// Of a global option that stands both before and after a command's name, clap keeps only the later values. So this
/// parses again, with `-f` as each command's own option.
fn every_file(command: clap::Command) -> Result<Vec<PathBuf>, clap::Error> {
    fn with_own(command: clap::Command, file: &Arg) -> clap::Command {
        command.mut_subcommands(|inner| with_own(inner.arg(file), file))
    }
    let command = command.mut_arg(FILE, |file| file.global(false).env(None).default_value(None));
    let file = command.get_arguments().find(|arg| arg.get_id() == FILE).cloned().expect("there is such an option");
    let matches = with_own(command, &file).try_get_matches_from(worker::arguments())?;
    let levels = std::iter::successors(Some(&matches), |outer: &&ArgMatches| Some(outer.subcommand()?.1));
    Ok(levels.filter_map(|level| level.get_many(FILE)).flatten().cloned().collect())
}

fn run(Cli { command, global }: Cli) -> Result<u8> {
    // Not left to the engine's driver: a run in Pods has none, and still has hooks and a store.
    crate::system::raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let code = runtime.block_on(async {
        if let Command::Worker(args) = command {
            return args.run(&global).await;
        }
        let app = App::new(global)?;
        let result = command.run(&app).await;
        app.terminal.close();
        let code = result.unwrap_or_else(|error| {
            ui::print_error(None, &Coded::from(&error));
            1
        });
        Ok(app.exit_code(code))
    });
    // A prompt that a signal cut short still waits for a key.
    runtime.shutdown_background();
    code
}
