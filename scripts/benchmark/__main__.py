"""Times hullctl and its peers, and prints Markdown. Exits with 2 if a target is missed."""

import argparse
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import report
from .cloud import REPOSITORY, emulator
from .contenders import CORES, Contender, Hullctl, SingleState, Stock, Terragrunt, Workload
from .measure import Failure
from .race import Race, Results

ON_THE_REFERENCE = {
    "check": "check with a warm cache",
    "cold": "check with an empty cache",
    "converge": "converge with nothing to do, beside check",
    "tag": "converge of a tag on every node",
    "bootstrap": "bootstrap, and destroy between the runs",
    "destroy": "the same",
    "quick": "--help, output and state list",
    "parallelism": "Terragrunt's check at three widths",
}
SCENARIOS = ON_THE_REFERENCE | {
    "local": "check of the local provider, at each of --local-nodes",
    "aws": "check of the built-in aws provider, with the provider host on and off",
    "sizes": "check of the reference, at each of --sizes",
}
WITH_TARGETS = ["check", "cold", "converge", "tag", "bootstrap", "destroy", "quick", "local"]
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
    add("--peers", nargs="*", choices=PEERS, help="default: terragrunt and single; for aws, stock (the host off)")
    add("--nodes", type=int, default=20, help="of the reference and of aws (20)")
    add("--local-nodes", type=int, nargs="+", default=[50, 500], metavar="N", help="default: 50 500")
    add("--sizes", type=int, nargs="+", default=[1, 100], metavar="N", help="default: 1 100")
    add("--hullctl", type=Path, metavar="PATH", help="default: a release build, made first")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario {', '.join(unknown)}: choose from {', '.join(SCENARIOS)}")
    if min(options.runs, options.nodes, *options.local_nodes, *options.sizes) < 1:
        parser.error("--runs and node counts must be at least 1")
    return options


def races(options: argparse.Namespace) -> Iterator[tuple[Workload, list[type[Contender]], list[str]]]:
    """Each workload, with its peers and its scenarios."""
    peers = [PEERS[name] for name in (["terragrunt", "single"] if options.peers is None else options.peers)]
    stock: list[type[Contender]] = [Stock] if options.peers is None or Stock in peers else []
    for engine in options.engines:
        if chosen := [name for name in options.scenarios if name in ON_THE_REFERENCE]:
            yield Workload("reference", options.nodes, engine), peers, chosen
        for nodes in options.local_nodes if "local" in options.scenarios else []:
            yield Workload("local", nodes, engine), [], ["check"]
        if "aws" in options.scenarios:
            yield Workload("aws", options.nodes, engine), stock, ["check"]
        for nodes in options.sizes if "sizes" in options.scenarios else []:
            yield Workload("reference", nodes, engine), peers, ["check"]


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
        with tempfile.TemporaryDirectory(prefix="bench-") as folder, emulator(Path(folder, "cloud")) as cloud:
            kinds: list[type[Contender]] = [Hullctl, *peers]
            contenders = [kind(workload, Path(folder, kind.__name__.lower()), cloud, hullctl) for kind in kinds]
            costs = Race(contenders, cloud, options.runs, options.patience).run(scenarios)
        results.setdefault(workload, {}).update(costs)
        print(f"\n### {workload}\n\n{report.figures(costs)}", flush=True)
    verdicts = list(report.verdicts(results, options.nodes))
    if verdicts:
        print(f"\n### Targets\n\n{report.targets(verdicts)}")
    return 0 if all(holds for *_, holds in verdicts) else 2


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"scripts/bench: {error}")
