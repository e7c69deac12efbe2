"""Times hullctl and its peers, and prints Markdown. Exits with 2 if a target is missed."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import kubernetes, report
from .cloud import REPOSITORY, emulator
from .contenders import CORES, Contender, Hullctl, SingleState, Stock, Terragrunt, Unbatched, Unguarded, Workload
from .measure import Failure
from .race import Race, Results

ON_THE_REFERENCE = {
    "check": "check with a warm cache",
    "throttled": "the same under EC2's request limits",
    "cold": "check with an empty cache",
    "converge": "converge with nothing to do, beside check",
    "tag": "converge of a tag on every node",
    "bootstrap": "bootstrap, and destroy between the runs",
    "destroy": "the same",
    "quick": "--help, output and state list",
    "parallelism": "Terragrunt's check at three widths",
}
SCENARIOS = ON_THE_REFERENCE | {
    "local": "check of the local provider, at each of --local-nodes, with and without batches",
    "aws": "check of the built-in aws provider, with and without its safety checks",
    "kubernetes": "installing Kubernetes on machines that boot, and a check of it; needs root",
}
WITH_TARGETS = ["check", "throttled", "converge", "tag", "bootstrap", "destroy", "quick", "local", "aws"] + ["kubernetes"] * (os.geteuid() == 0)
PEERS: dict[str, type[Contender]] = {"terragrunt": Terragrunt, "single": SingleState, "stock": Stock}


def parse() -> argparse.Namespace:
    listing = "\n".join(f"  {name:12} {what}" for name, what in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        "scripts/bench",
        description=__doc__,
        epilog=f"scenarios, before any option:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("scenarios", nargs="*", default=WITH_TARGETS, metavar="SCENARIO", help="default: those that have a target")
    add("--runs", type=int, default=3, help="of each measurement (3)")
    add("--patience", type=float, default=math.inf, metavar="SECONDS", help="stop repeating after this long")
    add("--engines", nargs="+", choices=["terraform", "tofu"], default=["tofu"], help="default: tofu")
    add("--peers", nargs="*", choices=PEERS, help="default: single, and terragrunt at the fewest nodes")
    add("--nodes", type=int, nargs="+", default=[20, 100], metavar="N", help="default: 20 100; aws takes the first")
    add("--round-trip", type=int, default=100, metavar="MILLISECONDS", help="of each request to the cloud (100)")
    add("--local-nodes", type=int, nargs="+", default=[50, 500], metavar="N", help="default: 50 500")
    add("--hullctl", type=Path, metavar="PATH", help="default: a release build, made first")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario {', '.join(unknown)}: choose from {', '.join(SCENARIOS)}")
    if min(options.runs, *options.nodes, *options.local_nodes) < 1:
        parser.error("--runs and node counts must be at least 1")
    return options


def races(options: argparse.Namespace) -> Iterator[tuple[Workload, list[type[Contender]], list[str]]]:
    """Each workload, with its peers and its scenarios."""
    chosen = [name for name in options.scenarios if name in ON_THE_REFERENCE]
    for engine in options.engines:
        for nodes in options.nodes if chosen else []:
            usual = ["single"] + ["terragrunt"] * (nodes == min(options.nodes))
            peers = [PEERS[name] for name in (usual if options.peers is None else options.peers)]
            yield Workload("reference", nodes, engine), peers, chosen
        for nodes in options.local_nodes if "local" in options.scenarios else []:
            yield Workload("local", nodes, engine), [Unbatched], ["check"]
        if "aws" in options.scenarios:
            yield Workload("aws", options.nodes[0], engine), [Unguarded], ["check"]


def release_build() -> Path:
    target = REPOSITORY / "target"
    subprocess.run(["cargo", "build", "--release", "--locked", "--target-dir", target], cwd=REPOSITORY, check=True)
    return target / "release/hullctl"


def describe_machine(engines: list[str]) -> str:
    versions = [subprocess.check_output([engine, "version"], text=True).splitlines()[0] for engine in engines]
    # This build of Terragrunt calls its version "latest".
    pins = (REPOSITORY / "scripts/testbeds/environment.yml").read_text().split()
    wanted = ("terragrunt=", "terraform-provider-aws=", "moto=")
    versions += [pin.replace("=", " ") for pin in pins if pin.startswith(wanted)]
    facts = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    model = next((value.strip() for name, _, value in facts if name.strip() == "model name"), "an unnamed processor")
    return f"{CORES} cores of {model}; {'; '.join(versions)}."


def main() -> int:
    options = parse()
    hullctl = options.hullctl.resolve() if options.hullctl else release_build()
    print(describe_machine(options.engines))
    results: Results = {}
    for workload, peers, scenarios in races(options):
        with tempfile.TemporaryDirectory(prefix="bench-") as folder, emulator(Path(folder), options.round_trip) as cloud:
            kinds: list[type[Contender]] = [Hullctl, *peers]
            contenders = [kind(workload, Path(folder, kind.__name__.lower()), cloud, hullctl) for kind in kinds]
            costs = Race(contenders, cloud, options.runs, options.patience).run(scenarios)
        results.setdefault(workload, {}).update(costs)
        print(f"\n### {workload}\n\n{report.figures(costs)}", flush=True)
    verdicts = list(report.verdicts(results))
    if "kubernetes" in options.scenarios:
        verdicts.extend(kubernetes.verdicts(hullctl, options.engines[0]))
    if verdicts:
        print(f"\n### Targets\n\n{report.targets(verdicts)}")
    return 0 if all(holds for *_, holds in verdicts) else 2


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"scripts/bench: {error}")
