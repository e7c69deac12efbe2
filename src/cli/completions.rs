use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::ui::print_bytes;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(hullctl completions bash)
  hullctl completions fish > ~/.config/fish/completions/hullctl.fish")]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let mut script = Vec::new();
        // The generator would offer hidden commands too.
        let all = Cli::command();
        let shown = all.get_subcommands().filter(|command| !command.is_hide_set());
        let mut command = clap::Command::new("hullctl")
            .version(env!("CARGO_PKG_VERSION"))
            .args(all.get_arguments())
            .subcommands(shown);
        clap_complete::generate(self.shell, &mut command, "hullctl", &mut script);
        print_bytes(&script).map(|()| 0)
    }
}
