"""The figures and the targets, as Markdown."""

from collections.abc import Iterable, Iterator

from .contenders import Hullctl, SingleState, Terragrunt, Unbatched, Unguarded, Workload
from .measure import Cost, median
from .race import QUICK_COMMANDS, Costs, Results

TITLES = {
    "check": "check, warm cache",
    "throttled": "check, throttled",
    "cold": "check, empty cache",
    "converge": "converge, nothing to do",
    "tag": "converge of a tag on every node",
} | {command: f"`{command}`" for command in QUICK_COMMANDS}

# By peer, work and number of nodes (None for any): the least speed, and the most memory, as multiples of the peer's.
TARGETS: dict[tuple[str, str, int | None], tuple[float, float | None]] = {
    (SingleState.name, "check", 20): (2.5, 2),
    (SingleState.name, "check", 100): (1.5, 3),
    (SingleState.name, "throttled", None): (1.0, None),
    (SingleState.name, "tag", 20): (1.5, None),
    (SingleState.name, "tag", 100): (1.0, None),
    (SingleState.name, "bootstrap", 20): (1.0, 2.5),
    (SingleState.name, "bootstrap", 100): (0.8, 6),
    (SingleState.name, "destroy", 20): (1.0, 2.5),
    (SingleState.name, "destroy", 100): (0.8, 6),
    (Terragrunt.name, "check", None): (15, None),
    (Unbatched.name, "check", 500): (3, None),
    (Unguarded.name, "check", None): (1 / 1.15, None),
}

# What is measured, its target, its figure, and whether the target holds.
Verdict = tuple[str, str, str, bool]


def table(head: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    head = list(head)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head, ["---"] * len(head), *rows])


def medians(costs: Costs) -> dict[tuple[str, str], Cost]:
    return {(work, name): median(runs) for work, each in costs.items() for name, runs in each.items()}


def figures(costs: Costs) -> str:
    middle = medians(costs)

    def row(work: str, name: str) -> list[object]:
        cost, ours = middle[work, name], middle.get((work, Hullctl.name))
        times = [run.seconds for run in costs[work][name]]
        digits = 3 if cost.seconds < 1 else 1 if cost.seconds > 10 else 2
        spread = f"{min(times):.{digits}f} to {max(times):.{digits}f}" if len(times) > 1 else ""
        # These end before they are sampled.
        memory = "" if work in QUICK_COMMANDS else f"{cost.megabytes:.0f}"
        ratio = f"{cost.seconds / ours.seconds:.1f}x" if ours and name != Hullctl.name else ""
        wall = f"{cost.seconds:.{digits}f}"
        return [TITLES.get(work, work), name, len(times), wall, spread, f"{cost.processor:.2f}", memory, ratio]

    head = ["work", "tool", "runs", "median, s", "range, s", "processor, s", "peak memory, MB", "time / hullctl's"]
    return table(head, (row(work, name) for work, name in middle))


def race_verdicts(workload: Workload, costs: Costs) -> Iterator[Verdict]:
    middle = medians(costs)
    for (work, name), cost in middle.items():
        title, ours = TITLES.get(work, work), middle.get((work, Hullctl.name))
        if ours is None:
            continue
        speed = cost.seconds / ours.seconds
        if target := TARGETS.get((name, work, workload.nodes)) or TARGETS.get((name, work, None)):
            least_speed, most_memory = target
            yield title, f"{least_speed:.3g}x the speed of: {name}", f"{speed:.2f}x", speed >= least_speed
            if most_memory:
                memory = ours.megabytes / cost.megabytes
                yield title, f"at most {most_memory}x its memory", f"{memory:.1f}x", memory <= most_memory
        if (work, name) == ("converge", Hullctl.name):
            extra = cost.seconds / middle["check", name].seconds - 1
            yield title, "within 10% of check", f"{extra:+.0%}", extra <= 0.1
        if work in QUICK_COMMANDS:
            yield title, "under 50 ms", f"{cost.seconds * 1000:.0f} ms", cost.seconds < 0.05


def verdicts(results: Results) -> Iterator[Verdict]:
    for workload, costs in results.items():
        for title, target, figure, holds in race_verdicts(workload, costs):
            yield f"{title} ({workload})", target, figure, holds
        if workload.provider == "local":
            own = median(costs["check"][Hullctl.name]).own_megabytes
            yield f"check ({workload})", "hullctl's own memory under 100 MB", f"{own:.0f} MB", own < 100


def targets(found: Iterable[Verdict]) -> str:
    rows = ((*rest, "met" if holds else "**missed**") for *rest, holds in found)
    return table(["work", "target", "measured", ""], rows)
