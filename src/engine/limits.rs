//! How many engines run at once.

/// Plans are bound by the processor, and applies by waiting for the cloud, so each has its own limit.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub plans: usize,
    pub applies: usize,
}

const MEBIBYTE: u64 = 1 << 20;

impl Limits {
    /// What fits this computer's cores and memory, or its container's.
    pub fn fitting(provider_host: bool) -> Self {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        let memory = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        // An engine and its plugin, measured with the AWS plugin.
        let each = if provider_host { 250 } else { 700 } * MEBIBYTE;
        let fit = usize::try_from(memory / 4 * 3 / each).unwrap_or(usize::MAX).clamp(1, 64);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // Twice the cores, since a plan also waits for the cloud.
        Self { plans: fit.min(2 * cores), applies: fit }
    }

    pub fn both(limit: usize) -> Self {
        Self { plans: limit, applies: limit }
    }
}
