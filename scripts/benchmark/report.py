"""The figures and the targets, as Markdown."""

from collections.abc import Iterable, Iterator

from .contenders import Hullctl, SingleState, Terragrunt, Workload
from .measure import Cost, median
from .race import QUICK_COMMANDS, Costs, Results

TITLES = {
    "check": "check, warm cache",
    "cold": "check, empty cache",
    "converge": "converge, nothing to do",
    "tag": "converge of a tag on every node",
} | {command: f"`{command}`" for command in QUICK_COMMANDS}

TIMES_TERRAGRUNT = {"check": 15, "cold": 8, "tag": 8, "bootstrap": 3, "destroy": 3}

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


def reference_verdicts(costs: Costs) -> Iterator[Verdict]:
    middle = medians(costs)
    for (work, name), cost in middle.items():
        title, ours = TITLES.get(work, work), middle.get((work, Hullctl.name))
        if ours is None:
            continue
        speed = cost.seconds / ours.seconds
        if name == Terragrunt.name:
            yield title, f"{TIMES_TERRAGRUNT[work]}x Terragrunt", f"{speed:.1f}x", speed >= TIMES_TERRAGRUNT[work]
        if (work, name) == ("check", Terragrunt.name):
            share = ours.megabytes / cost.megabytes
            yield title, "at most 50% of Terragrunt's memory", f"{share:.0%}", share <= 0.5
        if (work, name) == ("check", SingleState.name):
            yield title, "faster than the single state", f"{speed:.2f}x", speed > 1
        if (work, name) == ("converge", Hullctl.name):
            extra = cost.seconds / middle["check", name].seconds - 1
            yield title, "within 10% of check", f"{extra:+.0%}", extra <= 0.1
        if work in QUICK_COMMANDS:
            yield title, "under 50 ms", f"{cost.seconds * 1000:.0f} ms", cost.seconds < 0.05


def local_verdicts(checks: dict[Workload, Cost]) -> Iterator[Verdict]:
    for workload, cost in checks.items():
        title, share = f"check ({workload})", cost.own_processor / cost.processor
        yield title, "hullctl's own processor time under 10%", f"{share:.1%}", share < 0.1
        yield title, "hullctl's own memory under 100 MB", f"{cost.own_megabytes:.0f} MB", cost.own_megabytes < 100
        for smaller, other in checks.items():
            if smaller.engine == workload.engine and smaller.nodes < workload.nodes:
                nodes, time = workload.nodes / smaller.nodes, cost.seconds / other.seconds
                yield title, f"at most {nodes:.1f}x the time of {smaller.nodes} nodes", f"{time:.1f}x", time <= nodes


def verdicts(results: Results, nodes: int) -> Iterator[Verdict]:
    for workload, costs in results.items():
        if (workload.provider, workload.nodes) == ("reference", nodes):
            for title, target, figure, holds in reference_verdicts(costs):
                yield f"{title} ({workload})", target, figure, holds
    local = {workload: costs for workload, costs in results.items() if workload.provider == "local"}
    yield from local_verdicts({workload: median(costs["check"][Hullctl.name]) for workload, costs in local.items()})


def targets(found: Iterable[Verdict]) -> str:
    rows = ((*rest, "met" if holds else "**missed**") for *rest, holds in found)
    return table(["work", "target", "measured", ""], rows)
