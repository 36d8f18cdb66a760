"""The fuzzer's options and its report. It exits with 1 if any target has a fault."""

import argparse
import math
import secrets
import sys
from pathlib import Path

from tests.fuzz.harness import Plan, fuzz

_COLUMNS = ("accepted", "refused", "faults")
_ROW = "{:<16}{:>9}{:>10}{:>9}{:>8}  {}"


def main(targets):
    options = _options(targets)
    names = options.names or list(targets)
    plan = Plan(
        seed=options.seed,
        inputs=options.inputs or sys.maxsize,
        seconds=math.inf if options.inputs else options.seconds / len(names),
        cpu_seconds=options.cpu_seconds,
        memory_bytes=options.memory_mib * 2**20,
        replay=options.replay and options.replay.read_bytes(),
    )
    print(f"Seed {plan.seed}")
    print(_ROW.format("target", "inputs", *_COLUMNS, "codes"), flush=True)
    failed = False
    for name in names:
        tally = fuzz(targets[name], plan)
        counts = [tally.outcomes[column] for column in _COLUMNS]
        codes = " ".join(sorted(tally.codes))
        print(_ROW.format(name, sum(counts), *counts, codes).rstrip(), flush=True)
        for fault in tally.faults.values():
            _save(name, plan.seed, fault, options.save)
            failed = True
    return int(failed)


def _save(name, seed, fault, folder):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{seed}-{fault.number}"
    path.write_bytes(fault.data)
    print(
        f"{name} fails on input {fault.number} of seed {seed}: {fault.what.strip()}\n"
        f"To repeat it: python -m tests.fuzz {name} --replay {path}\n",
        file=sys.stderr,
    )


def _options(targets):
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="TARGET", help=f"all by default: {', '.join(targets)}")
    add("--seed", type=int, default=secrets.randbelow(10**6), help="random by default")
    add("--seconds", type=float, default=300, help="shared among the targets")
    add("--inputs", type=int, help="mutants to make for each target, instead of --seconds")
    add("--cpu-seconds", type=float, default=10, help="the cap on one input's processor time")
    add("--memory-mib", type=int, default=2048, help="the cap on a target's address space")
    add("--save", type=Path, default=Path("build/fuzz"), help="the folder for failing inputs")
    add("--replay", type=Path, metavar="FILE", help="feed only this saved input")
    options = parser.parse_args()
    if unknown := set(options.names) - set(targets):
        parser.error(f"there is no target {min(unknown)}; choose from {', '.join(targets)}")
    return options
