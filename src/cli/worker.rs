use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use tracing::Level;

use super::global::Global;
use super::ui::{LogFormat, start_log};
use crate::pod::Objects;
use crate::pod::objects::Names;
use crate::pod::worker::{Command, TerminationLog, Worker, WorkerExit};
use crate::shutdown::Shutdown;

/// Apply, destroy or validate a module from ConfigMaps, in place of Gardener's terraformer
///
/// It is meant for a Pod, and is what runs when the binary is called `terraformer`. The exit code is the engine's, or 1
/// for any other failure. Of the global options it takes --engine, -v and -q.
#[derive(clap::Args)]
#[command(version, args_override_self = true)]
pub struct Args {
    command: Verb,
    /// The ConfigMap with main.tf and variables.tf
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    configuration_configmap_name: String,
    /// The ConfigMap with terraform.tfstate; it is created if need be
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    state_configmap_name: String,
    /// The Secret with terraform.tfvars
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    variables_secret_name: String,
    /// [default: KUBECONFIG, else the Pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The namespace of the three objects [default: the context's or the Pod's]
    #[arg(short, long, env = "NAMESPACE")]
    namespace: Option<String>,
    /// The folder that holds tf, tfvars, tfstate and terraform-termination-log [default: /]
    #[arg(long, value_name = "DIR")]
    base_dir: Option<String>,
    /// debug, info, error, or a number above 0 for more than info [default: info]
    #[arg(long, value_name = "LEVEL", value_parser = level)]
    zap_log_level: Option<Level>,
    /// Make console and debug the defaults
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true",
          value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    zap_devel: Option<bool>,
    /// The format of the log [default: json]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    zap_encoder: Option<Encoder>,
    /// Has no effect: there are no stack traces
    #[arg(long, value_name = "LEVEL")]
    zap_stacktrace_level: Option<String>,
    /// Has no effect: times are RFC 3339
    #[arg(long, value_name = "ENCODING")]
    zap_time_encoding: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Verb {
    Apply,
    Destroy,
    Validate,
}

#[derive(Clone, Copy, ValueEnum)]
enum Encoder {
    Json,
    Console,
}

/// The process's arguments, in which a program named `terraformer` stands for `hullctl worker`.
pub fn arguments() -> Vec<std::ffi::OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments.first().is_some_and(|program| Path::new(program).ends_with("terraformer")) {
        arguments.splice(..1, ["hullctl".into(), "worker".into()]);
    }
    arguments
}

impl Args {
    /// Has its own log and exit codes, and so takes no `App`.
    pub async fn run(self, global: &Global) -> Result<u8> {
        let shutdown = Shutdown::on_signals()?;
        self.start_log(global)?;
        let base_dir = PathBuf::from(given(&self.base_dir).unwrap_or("/"));
        let outcome = match TerminationLog::open(&base_dir) {
            Ok(log) => {
                let outcome = self.work(base_dir, global, &shutdown).await.into();
                log.write(&outcome).unwrap_or_else(|error| tracing::error!("{error:#}"));
                outcome
            }
            Err(error) => WorkerExit::from(Err(error)),
        };
        if !outcome.is_success() {
            tracing::error!("{}", outcome.errors);
        }
        Ok(outcome.code)
    }

    async fn work(&self, base_dir: PathBuf, global: &Global, shutdown: &Shutdown) -> Result<WorkerExit> {
        let config = crate::kubernetes::config(given(&self.kubeconfig).map(Path::new), None).await?;
        let namespace = given(&self.namespace).unwrap_or(&config.default_namespace).to_owned();
        let names = Names {
            configuration: self.configuration_configmap_name.clone(),
            variables: self.variables_secret_name.clone(),
            state: self.state_configmap_name.clone(),
        };
        let objects = Objects::new(config.try_into()?, &namespace, names);
        let command = match self.command {
            Verb::Apply => Command::Apply,
            Verb::Destroy => Command::Destroy,
            Verb::Validate => Command::Validate,
        };
        Ok(Worker { objects, base_dir, engine: global.engine.clone() }.run(command, shutdown.token()).await)
    }

    fn start_log(&self, global: &Global) -> Result<()> {
        let devel = self.zap_devel == Some(true);
        let format = match self.zap_encoder {
            Some(Encoder::Console) => LogFormat::Text,
            None if devel => LogFormat::Text,
            _ => LogFormat::Json,
        };
        let level = match self.zap_log_level {
            Some(level) => level,
            None if devel || global.verbose > 0 => Level::DEBUG,
            None if global.quiet => Level::WARN,
            None => Level::INFO,
        };
        start_log(format, level, None)
    }
}

/// To Go's flags, the empty text is no value.
fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|value| !value.is_empty())
}

fn level(text: &str) -> Result<Level> {
    Ok(match text.to_lowercase().as_str() {
        "debug" | "1" => Level::DEBUG,
        "info" => Level::INFO,
        "error" | "panic" => Level::ERROR,
        number if number.parse::<u8>().is_ok_and(|number| number > 1) => Level::TRACE,
        _ => bail!("give debug, info, error or a number above 0"),
    })
}
