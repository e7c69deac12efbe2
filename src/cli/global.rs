//! The options that every command takes, and what is built from them.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use clap::builder::FalseyValueParser;
use clap::{ArgAction, ValueEnum};
use serde::Serialize;

use super::ui::{LogFormat, Terminal, Text, print_json};
use crate::config::{Address, Cluster, ClusterFiles, shell_word};
use crate::engine::{DriverOptions, fetch};
use crate::error::{Code, OrCode};
use crate::operation::Session;
use crate::pod::executor::PodOptions;
use crate::shutdown::Shutdown;
use crate::store::StoreUrl;

pub const FILE: &str = "file";
const DEFAULT_FILE: &str = "cluster.yaml";
const NO_EXECUTOR: &str =
    "`--executor kubernetes` needs an `executor` section in the cluster file, with a `namespace` and an `image`";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The cluster file; `-` is standard input. Repeat it to merge later files over earlier ones
    #[arg(id = FILE, short, long = FILE, global = true, env = "HULLCTL_FILE", value_name = "FILE")]
    #[arg(default_value = DEFAULT_FILE)]
    pub files: Vec<PathBuf>,
    /// The store, in place of the file's: a folder, s3://BUCKET/PATH or kubernetes://NAMESPACE
    #[arg(long, global = true, env = "HULLCTL_STATE", value_name = "URL")]
    pub state: Option<String>,
    /// terraform, tofu or a path [default: the cluster's own; for a new one, the first on PATH]
    #[arg(long, global = true, env = "HULLCTL_ENGINE", value_name = "NAME|PATH")]
    pub engine: Option<String>,
    /// Where OpenTofu is downloaded from if there is no engine, or `off` [default: its releases on GitHub]
    #[arg(long, global = true, env = "HULLCTL_ENGINE_MIRROR", hide_env_values = true, value_name = "URL")]
    pub engine_mirror: Option<String>,
    /// Where bootstrap, converge, check and destroy run the engine: here, or in Pods as the file's `executor` says
    #[arg(
        long,
        global = true,
        env = "HULLCTL_EXECUTOR",
        default_value = "local",
        value_name = "PLACE",
        ignore_case = true
    )]
    pub executor: Place,
    /// How many engines run at once [default: what fits the cores and the memory]
    #[arg(short = 'j', long, global = true, env = "HULLCTL_PARALLELISM", value_name = "N", value_parser = parallelism)]
    pub parallelism: Option<NonZeroUsize>,
    /// The format of what goes to standard output
    #[arg(
        short,
        long,
        global = true,
        env = "HULLCTL_OUTPUT",
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    pub output: Format,
    /// Share plugin processes between engines, which is many times faster
    #[arg(
        long,
        global = true,
        env = "HULLCTL_PROVIDER_HOST",
        default_value = "on",
        value_name = "SWITCH",
        ignore_case = true
    )]
    pub provider_host: Switch,
    /// Find the unchanged among many nodes with one engine, which is faster
    #[arg(
        long,
        global = true,
        env = "HULLCTL_BATCH_PLANS",
        default_value = "on",
        value_name = "SWITCH",
        ignore_case = true
    )]
    pub batch_plans: Switch,
    /// The format of what goes to standard error; with json, nothing is asked
    #[arg(
        long,
        global = true,
        env = "HULLCTL_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    pub log_format: LogFormat,
    /// Say more, such as what hooks print; twice for each engine command
    #[arg(short, long, global = true, env = "HULLCTL_VERBOSE", action = ArgAction::Count, value_parser = verbosity)]
    pub verbose: u8,
    /// Say only warnings, errors and results
    #[arg(short, long, global = true, env = "HULLCTL_QUIET", value_parser = FalseyValueParser::new())]
    pub quiet: bool,
}

impl Global {
    /// A command line to suggest. Pasted, it must mean this cluster, and not the default file's.
    pub fn command_line(&self, command: &str) -> String {
        let named = if self.files == [Path::new(DEFAULT_FILE)] { &[] } else { &self.files[..] };
        let files: String = named.iter().map(|file| format!(" -f {}", shell_word(&file.to_string_lossy()))).collect();
        let state = self.state.as_deref().map(|url| format!(" --state {}", shell_word(url)));
        format!("hullctl {command}{files}{}", state.unwrap_or_default())
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Place {
    Local,
    Kubernetes,
}

/// More than any cluster has units means no limit.
fn parallelism(text: &str) -> Result<NonZeroUsize> {
    Ok(text.parse::<NonZeroUsize>()?.min(NonZeroU16::MAX.into()))
}

fn verbosity(text: &str) -> Result<u8> {
    text.parse().or_else(|_| text.parse::<bool>().map(u8::from)).context("give a number, true or false")
}

pub struct App {
    pub global: Global,
    pub terminal: Arc<Terminal>,
    /// Made with the first session, so that until there is something to save a signal just ends the process.
    shutdown: OnceLock<Shutdown>,
}

impl App {
    pub fn new(global: Global) -> Result<Self> {
        let terminal = Terminal::start(global.log_format, global.verbose, global.quiet)?;
        Ok(Self { global, terminal, shutdown: OnceLock::new() })
    }

    pub fn text(&self) -> Result<ClusterFiles> {
        ClusterFiles::read(&self.global.files)
    }

    /// The whole file, checked, and a session on its store.
    pub async fn cluster(&self) -> Result<(Cluster, Session)> {
        let cluster = self.text()?.cluster()?;
        let session = self.session(&cluster.address).await?;
        Ok((cluster, session))
    }

    /// A session for a command that needs only `prefix` and `state` from the file.
    pub async fn store_session(&self) -> Result<Session> {
        self.session(&self.text()?.address()?).await
    }

    /// Loaded, for a command that only reads the store, and leaves signals to the program that it runs.
    pub async fn reading_session(&self) -> Result<Session> {
        let session = Session::open(&self.in_named_store(&self.text()?.address()?)?).await?;
        session.ledger.load().await?;
        Ok(session)
    }

    fn in_named_store(&self, address: &Address) -> Result<Address> {
        let store = self.global.state.as_deref().map(|url| store_url(url, "--state")).transpose()?;
        Ok(Address { store: store.map_or(address.store.clone(), |url| url.to_string()), ..address.clone() })
    }

    pub async fn session(&self, address: &Address) -> Result<Session> {
        let (global, address) = (&self.global, self.in_named_store(address)?);
        let mut session = Session::open(&address).await?;
        let hosted = global.provider_host == Switch::On;
        session.operator = self.terminal.clone();
        session.shutdown = self.shutdown()?;
        session.batch_plans = global.batch_plans == Switch::On;
        session.engine = global.engine.clone();
        let mirror = global.engine_mirror.as_deref().unwrap_or(fetch::RELEASES);
        session.download.mirror = (mirror != "off").then(|| mirror.to_owned());
        session.driver = DriverOptions::new(global.parallelism, hosted)?;
        if global.executor == Place::Kubernetes {
            let section = address.executor.context(NO_EXECUTOR).or_code(Code::InvalidInput)?;
            session.pods = Some(PodOptions { section, parallelism: global.parallelism, provider_host: hosted });
        }
        Ok(session)
    }

    /// Prints a command's result in the format that was asked for.
    pub fn print(&self, json: &impl Serialize, text: impl FnOnce() -> Text) -> Result<()> {
        if self.global.output == Format::Json { print_json(json) } else { text().print() }
    }

    pub fn shutdown(&self) -> Result<Shutdown> {
        if self.shutdown.get().is_none() {
            let _ = self.shutdown.set(Shutdown::on_signals()?);
        }
        Ok(self.shutdown.get().cloned().unwrap_or_default())
    }

    /// A signal decides the exit code, as it would have without our handler.
    pub fn exit_code(&self, of_command: u8) -> u8 {
        self.shutdown.get().and_then(Shutdown::signal).map_or(of_command, |signal| 128 + signal as u8)
    }
}

/// A store named on the command line, where a path is relative to the current folder.
pub fn store_url(text: &str, flag: &'static str) -> Result<StoreUrl> {
    StoreUrl::parse(text, &std::path::absolute(Path::new("."))?).context(flag).or_code(Code::InvalidInput)
}
