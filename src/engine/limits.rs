//! How many engines run at once.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sysinfo::{MINIMUM_CPU_UPDATE_INTERVAL, System};
use tokio::sync::{AcquireError, Semaphore, SemaphorePermit};
use tokio_util::task::AbortOnDropHandle;

/// Applies mostly wait for the cloud. Plans need the processor too, so they start with few.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// How many plans run at once to begin with.
    pub plans: usize,
    /// While the processor has time to spare, the plans widen to this.
    pub most_plans: usize,
    /// How many applies run at once.
    pub applies: usize,
}

const MEBIBYTE: u64 = 1 << 20;
/// The use of the processor, in percent, below which more plans are let in.
const SPARE_TIME_BELOW: f32 = 85.0;

impl Limits {
    /// What fits this computer's cores and memory, or its control group's.
    pub(crate) fn fitting(provider_host: bool) -> Self {
        let mut system = System::new();
        system.refresh_memory();
        let own_groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let memory = memory_limits(&own_groups, Path::new("/sys/fs/cgroup")).fold(system.total_memory(), u64::min);
        // An engine with its share of a plugin, or with one of its own; measured with the AWS plugin.
        let each = if provider_host { 70 } else { 700 } * MEBIBYTE;
        let fit = usize::try_from(memory / 4 * 3 / each).unwrap_or(usize::MAX).clamp(1, 128);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let most_plans = if provider_host { 16 * cores } else { 2 * cores };
        Self { plans: fit.min(2 * cores), most_plans: fit.min(most_plans), applies: fit }
    }

    /// The same limit for plans and for applies, as `--parallelism` sets it.
    pub fn both(limit: usize) -> Self {
        Self { plans: limit, most_plans: limit, applies: limit }
    }
}

/// The limits of the control groups in `own_groups`, and of all above them. `sysinfo` reads only the topmost, which is
/// a container's and never a service's.
fn memory_limits(own_groups: &str, mount: &Path) -> impl Iterator<Item = u64> {
    let files = own_groups.lines().flat_map(move |line| {
        let (top, group, name) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (mount.to_owned(), group, "memory.max"),
            [_, "memory", group] => (mount.join("memory"), group, "memory.limit_in_bytes"),
            _ => return Vec::new(),
        };
        Path::new(group.trim_start_matches('/')).ancestors().map(|group| top.join(group).join(name)).collect()
    });
    files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
}

/// Lets more plans in while they wait for the cloud, and fewer once the cloud throttles.
pub(super) struct PlanGate {
    shared: Arc<Gate>,
    _widening: AbortOnDropHandle<()>,
}

struct Gate {
    places: Semaphore,
    width: AtomicUsize,
    most: AtomicUsize,
}

impl PlanGate {
    pub fn new(limits: Limits) -> Self {
        let (width, most) = (limits.plans.into(), limits.most_plans.into());
        let shared = Arc::new(Gate { places: Semaphore::new(limits.plans), width, most });
        Self { _widening: AbortOnDropHandle::new(tokio::spawn(widen(shared.clone()))), shared }
    }

    pub async fn enter(&self) -> Result<SemaphorePermit<'_>, AcquireError> {
        loop {
            let place = self.shared.places.acquire().await?;
            let most = self.shared.most.load(Ordering::Relaxed);
            let narrower = |width: usize| (width > most).then(|| width - 1);
            match self.shared.width.fetch_update(Ordering::Relaxed, Ordering::Relaxed, narrower) {
                Ok(_) => place.forget(),
                Err(_) => return Ok(place),
            }
        }
    }

    /// For the rest of the command.
    pub fn narrow_to(&self, most: usize) {
        self.shared.most.fetch_min(most.max(1), Ordering::Relaxed);
    }

    pub fn width(&self) -> usize {
        self.shared.width.load(Ordering::Relaxed)
    }
}

async fn widen(gate: Arc<Gate>) {
    let mut system = System::new();
    loop {
        let (width, most) = (gate.width.load(Ordering::Relaxed), gate.most.load(Ordering::Relaxed));
        if width >= most {
            return;
        }
        system.refresh_cpu_usage();
        tokio::time::sleep(MINIMUM_CPU_UPDATE_INTERVAL).await;
        system.refresh_cpu_usage();
        if gate.places.available_permits() == 0 && system.global_cpu_usage() < SPARE_TIME_BELOW {
            let more = width.min(most - width);
            gate.width.fetch_add(more, Ordering::Relaxed);
            gate.places.add_permits(more);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn the_memory_limits_are_those_of_the_own_group_and_of_all_above_it() {
        let mount = tempfile::tempdir().unwrap();
        for (name, limit) in [
            ("memory.max", "9\n"),
            ("slice/memory.max", "4\n"),
            ("slice/own/memory.max", "max\n"),
            ("slice/other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "8\n"),
            ("memory/own/memory.limit_in_bytes", "5\n"),
        ] {
            let path = mount.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        let limits = |own_groups| memory_limits(own_groups, mount.path()).collect::<Vec<_>>();
        assert_eq!(limits("0::/slice/own\n"), [4, 9]);
        assert_eq!(limits("4:memory:/own\n3:cpu:/slice/other\n"), [5, 8]);
        // A container may have its own group mounted at the top, under the host's name for it.
        assert_eq!(limits("4:memory:/containers/one\n"), [8]);
    }

    #[tokio::test]
    async fn a_narrowed_gate_lets_nobody_in_until_enough_have_left() {
        let gate = PlanGate::new(Limits::both(4));
        let mut inside: Vec<_> = (0..4).map(|_| gate.enter().now_or_never().unwrap()).collect();
        gate.narrow_to(2);
        inside.truncate(2);
        assert!(gate.enter().now_or_never().is_none());
        inside.truncate(1);
        assert!(gate.enter().now_or_never().is_some() && gate.width() == 2);
    }
}
