"""Running one command, and what its whole process tree cost. Reads /proc, so it needs Linux."""

import os
import signal
import statistics
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

SAMPLE_EVERY = 0.05
MEGABYTES_IN_A_PAGE = os.sysconf("SC_PAGE_SIZE") / 1e6


class Failure(Exception):
    """A command failed or didn't do its work, so its time would mean nothing."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor: float
    megabytes: float
    own_processor: float
    own_megabytes: float


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs))))


def stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the third on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


class Memory(threading.Thread):
    """Samples the anonymous resident memory of a session: a mapped plugin binary is shared, and is not counted."""

    def __init__(self, leader: int) -> None:
        super().__init__(daemon=True)
        self.leader = leader
        self.ended = threading.Event()
        self.peak = self.own_peak = 0.0

    def run(self) -> None:
        while not self.ended.wait(SAMPLE_EVERY):
            sizes = {pid: self.size(pid) for pid in map(int, filter(str.isdigit, os.listdir("/proc")))}
            self.peak = max(self.peak, sum(sizes.values()))
            self.own_peak = max(self.own_peak, sizes.get(self.leader, 0))

    def size(self, pid: int) -> float:
        try:
            if os.getsid(pid) != self.leader:
                return 0
            _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
        except OSError:
            return 0
        return (resident - shared) * MEGABYTES_IN_A_PAGE


def measure(command: Sequence[str], folder: Path, env: Mapping[str, str]) -> Cost:
    log = folder / "last.log"
    with log.open("w") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    memory = Memory(process.pid)
    memory.start()
    try:
        # Until it is reaped, its own processor time can be told from its children's.
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    except KeyboardInterrupt:
        process.send_signal(signal.SIGINT)
        process.wait()
        raise
    finally:
        seconds = time.perf_counter() - began
        memory.ended.set()
    own_ticks = sum(map(int, stat(process.pid)[11:13]))
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise Failure(f"`{' '.join(command)}` exited with {process.returncode}:\n{log.read_text()[-3000:]}")
    processor = usage.ru_utime + usage.ru_stime
    return Cost(seconds, processor, memory.peak, own_ticks / os.sysconf("SC_CLK_TCK"), memory.own_peak)
