//! The ways to cut a run off.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::support::project::Project;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kill {
    Interrupt,
    InterruptTwice,
    Terminate,
    HangUp,
    ClosedOutput,
    OnlyHullctl,
    Everything,
}

/// So long after the run has reported so many steps. Step 0 is the start of planning.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub step: usize,
    pub delay: Duration,
}

pub struct Strike {
    pub has_hit: bool,
    /// The run came to its own end with an error, or with something left to do.
    pub has_failed: bool,
    pub has_succeeded: bool,
    pub said: String,
}

impl Kill {
    pub const ALL: [Self; 7] = [
        Self::Everything,
        Self::OnlyHullctl,
        Self::Interrupt,
        Self::ClosedOutput,
        Self::InterruptTwice,
        Self::Terminate,
        Self::HangUp,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Interrupt => "SIGINT",
            Self::InterruptTwice => "SIGINT twice",
            Self::Terminate => "SIGTERM",
            Self::HangUp => "SIGHUP",
            Self::ClosedOutput => "stdout and stderr closed",
            Self::OnlyHullctl => "SIGKILL of hullctl alone",
            Self::Everything => "SIGKILL of everything, work folder wiped",
        }
    }

    /// Runs hullctl and cuts it off, unless it has ended by then.
    pub fn strike(self, project: &Project, args: &str, moment: Moment) -> Strike {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = project.command(args);
        command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).process_group(0);
        let mut child = command.spawn().unwrap();
        drop(command);
        let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
        let is_step = |line: &str| {
            ["Planning ", ": applying", ": creating ", ": deleting ", ": recovered ", "Asking ", "Deleting "]
                .iter()
                .any(|word| line.contains(word))
        };
        let mut said = String::new();
        let reached =
            lines.by_ref().inspect(|line| said += &format!("{line}\n")).filter(|line| is_step(line)).nth(moment.step);
        std::thread::sleep(moment.delay);
        if reached.is_none() || child.try_wait().unwrap().is_some() {
            lines.for_each(|line| said += &format!("{line}\n"));
            let has_succeeded = child.wait().unwrap().success();
            return Strike { has_hit: false, has_failed: !has_succeeded, has_succeeded, said };
        }
        if self == Self::ClosedOutput {
            drop(lines);
            let code = child.wait().unwrap().code();
            assert!(code.is_some(), "hullctl {args} did not outlive its reader\n{said}");
            return Strike { has_hit: true, has_failed: code != Some(0), has_succeeded: code == Some(0), said };
        }
        self.send(Pid::from_child(&child));
        lines.for_each(|line| said += &format!("{line}\n"));
        let code = child.wait().unwrap().code();
        // A signal can still come too late, as the process exits.
        let has_hit = code == self.exit_code();
        if self == Self::Everything {
            project.remove("work");
        }
        Strike { has_hit, has_failed: !has_hit && code != Some(0), has_succeeded: code == Some(0), said }
    }

    /// A terminal signals the whole foreground group, and a supervisor the one process.
    fn send(self, hullctl: Pid) {
        match self {
            Self::Interrupt => _ = kill_process_group(hullctl, Signal::INT),
            Self::InterruptTwice => {
                Self::Interrupt.send(hullctl);
                std::thread::sleep(Duration::from_millis(20));
                Self::Interrupt.send(hullctl);
            }
            Self::Terminate => _ = kill_process(hullctl, Signal::TERM),
            Self::HangUp => _ = kill_process_group(hullctl, Signal::HUP),
            Self::OnlyHullctl => _ = kill_process(hullctl, Signal::KILL),
            Self::Everything => kill_with_descendants(hullctl),
            Self::ClosedOutput => {}
        }
    }

    fn exit_code(self) -> Option<i32> {
        match self {
            Self::Interrupt | Self::InterruptTwice => Some(130),
            Self::Terminate => Some(143),
            Self::HangUp => Some(129),
            Self::ClosedOutput | Self::OnlyHullctl | Self::Everything => None,
        }
    }
}

/// As a power cut would. All are frozen first, so that none starts another or notices that one has died.
pub fn kill_with_descendants(root: Pid) {
    let signal = |id: &u32, signal| _ = kill_process(Pid::from_raw(id.cast_signed()).unwrap(), signal);
    let (mut frozen, mut found) = (BTreeSet::new(), vec![root.as_raw_pid().cast_unsigned()]);
    while !found.is_empty() {
        found.iter().for_each(|id| signal(id, Signal::STOP));
        frozen.extend(found);
        let mut system = System::new();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
        let children =
            system.processes().values().filter(|one| one.parent().is_some_and(|id| frozen.contains(&id.as_u32())));
        found = children.map(|one| one.pid().as_u32()).filter(|id| !frozen.contains(id)).collect();
    }
    frozen.iter().for_each(|id| signal(id, Signal::KILL));
}
