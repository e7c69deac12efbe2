"""One workload's life, with the contenders taking turns at each step."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from .cloud import Cloud
from .contenders import CORES, Contender, Hullctl, SingleState, Terragrunt, Unguarded, Verb, Workload
from .link import BURST, REFILL_PER_SECOND
from .measure import Cost, Failure

QUICK_COMMANDS = ("--help", "output", "state list")

# By work, then by contender.
Costs = dict[str, dict[str, list[Cost]]]
Results = dict[Workload, Costs]


@dataclass
class Race:
    contenders: Sequence[Contender]
    cloud: Cloud
    runs: int
    patience: float
    costs: Costs = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))

    def run(self, scenarios: Collection[str]) -> Costs:
        for contender in self.contenders:
            contender.warm()
            self.time("bootstrap", contender, partial(self.change, "bootstrap"))
        for contender in self.only(Hullctl) + self.only(Unguarded):
            # The first check initialises the module of the batches.
            contender.do("check")
        if "check" in scenarios or "converge" in scenarios:
            self.unchanged("converge" in scenarios)
        if "throttled" in scenarios:
            with self.cloud.throttled():
                self.repeat("throttled", check_with_full_buckets, self.only(Hullctl) + self.only(SingleState))
        if "quick" in scenarios:
            for command in QUICK_COMMANDS:
                self.repeat(command, partial(quick, command), self.only(Hullctl))
        if "parallelism" in scenarios:
            for width in (CORES, 2 * CORES, 4 * CORES):
                self.repeat(f"check, {width} at once", partial(check_at, width), self.only(Terragrunt))
        if "cold" in scenarios:
            self.repeat("cold", lambda contender: contender.check_from_cold(), self.rivals)
        if "tag" in scenarios:
            self.repeat("tag", partial(self.change, "converge"), self.rivals)
        if "bootstrap" in scenarios or "destroy" in scenarios:
            self.cycle()
        else:
            del self.costs["bootstrap"]
        return self.costs

    @property
    def rivals(self) -> list[Contender]:
        """Terragrunt is timed only for its bootstrap and its checks, since it takes many minutes."""
        return [contender for contender in self.contenders if not isinstance(contender, Terragrunt)]

    def only(self, kind: type[Contender]) -> list[Contender]:
        return [contender for contender in self.contenders if type(contender) is kind]

    def unchanged(self, with_converge: bool) -> None:
        """Check and converge alternate, since they are compared with each other."""
        while due := self.due("check", self.contenders):
            for contender in due:
                self.time("check", contender, lambda it: it.do("check"))
                if with_converge and isinstance(contender, Hullctl):
                    self.time("converge", contender, lambda it: it.do("converge"))

    def cycle(self) -> None:
        standing: Sequence[Contender] = self.rivals
        while standing:
            for contender in standing:
                self.time("destroy", contender, partial(self.change, "destroy"))
            standing = self.due("bootstrap", standing)
            for contender in standing:
                self.time("bootstrap", contender, partial(self.change, "bootstrap"))

    def change(self, verb: Verb, contender: Contender) -> Cost:
        """Asks the cloud afterwards whether the work was done."""
        if verb == "converge":
            contender.retag()
        cost = contender.do(verb)
        wanted = 0 if verb == "destroy" else contender.workload.nodes
        if contender.workload.provider != "local" and (found := self.cloud.running(contender.tag)) != wanted:
            raise Failure(f"after {verb} by {contender.name}, {found} instances have its tag, and not {wanted}")
        return cost

    def repeat(self, work: str, action: Callable[[Contender], Cost], contenders: Sequence[Contender]) -> None:
        while due := self.due(work, contenders):
            for contender in due:
                self.time(work, contender, action)

    def due(self, work: str, contenders: Sequence[Contender]) -> list[Contender]:
        def is_due(costs: list[Cost]) -> bool:
            return not costs or len(costs) < self.runs and sum(cost.seconds for cost in costs) < self.patience

        return [contender for contender in contenders if is_due(self.costs[work][contender.name])]

    def time(self, work: str, contender: Contender, action: Callable[[Contender], Cost]) -> None:
        cost = action(contender)
        self.costs[work][contender.name].append(cost)
        print(f"{contender.workload}: {work}: {contender.name}: {cost.seconds:.2f} s", file=sys.stderr)


def quick(command: str, contender: Contender) -> Cost:
    assert isinstance(contender, Hullctl)
    return contender.call(*command.split())


def check_with_full_buckets(contender: Contender) -> Cost:
    time.sleep(BURST / REFILL_PER_SECOND)
    return contender.do("check")


def check_at(parallelism: int, contender: Contender) -> Cost:
    assert isinstance(contender, Terragrunt)
    return contender.run_all(parallelism, *contender.engine_arguments("check"))
