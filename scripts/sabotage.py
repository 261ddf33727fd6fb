#!/usr/bin/env python3
"""Breaks each of the fifteen rules in a copy of the engine, and fails unless the simulation notices."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target" / "sabotage"


class Breach(NamedTuple):
    rule: str
    file: str
    sound: str
    broken: str


BREACHES = [
    Breach(
        "1. record, then act",
        "decide/runner/attempt.rs",
        "Precondition::Go { log_mark } => {",
        "Precondition::Go { .. } if step == crate::log::Step::Cordon"
        " && !context.view.kubernetes_node(&run.plan.name)"
        ".is_some_and(|node| node.cordoned) => { decision.hold(Hold::Looking); decision.tasks.insert("
        "Task::Kubernetes(crate::decide::KubernetesAction::Cordon { node: run.plan.name.clone() })); }"
        "Precondition::Go { log_mark } => {",
    ),
    Breach(
        "2. evidence decides",
        "decide/steps/verify.rs",
        "lagging.map(|(component, image)|",
        "lagging.filter(|_| false).map(|(component, image)|",
    ),
    Breach(
        "3. a step may run twice",
        "talos/install_log.rs",
        "if name == image => Self::Installed,",
        "if name == image => Self::NotBegun,",
    ),
    Breach(
        "4. unknown keeps its place",
        "decide/guards/budget.rs",
        "(node.health != Health::Ready || out.contains(id))",
        "(node.health == Health::Ready && out.contains(id))",
    ),
    Breach(
        "5. quorum",
        "decide/guards/quorum.rs",
        "let blackouts = view.blackouts();",
        "let blackouts = view.blackouts(); if blackouts.is_empty() { return blackouts; }",
    ),
    Breach(
        "6. the Lease",
        "decide/lease.rs",
        "let Some(holder) = lease.holder.clone() else",
        "let Some(holder) = lease.holder.clone().filter(|_| false) else",
    ),
    Breach(
        "7. no second try of a fallback",
        "state/node.rs",
        "self.fallbacks.get(version) == Some(&false)",
        "self.fallbacks.get(version).is_some_and(|_| false)",
    ),
    Breach(
        "8. change only what was asked",
        "decide/ops/upgrade/talos.rs",
        "installer::choose(facts,",
        "installer::choose(&crate::model::NodeFacts { build: crate::model::Build { schematic: None, "
        "..facts.build.clone() }, ..facts.clone() },",
    ),
    Breach(
        "9. identity",
        "decide/context/decision.rs",
        "self.halted = true;",
        "self.halted = self.holds.contains(&Hold::Looking);",
    ),
    Breach(
        "10. secrets",
        "decide/observe/configs.rs",
        "hash: hash.clone(),",
        'hash: format!("{hash}{}", live.active.to_yaml()),',
    ),
    Breach(
        "11. every wait has a deadline",
        "decide/steps/deadline.rs",
        "is_late && has_looked",
        "is_late && has_looked && false",
    ),
    Breach(
        "12. its own node",
        "decide/guards/order.rs",
        "view.readings.own_node.as_ref() == Some(&plan.name)",
        "view.readings.own_node.as_ref() == Some(&plan.goal)",
    ),
    Breach(
        "13. a file counts only when it is whole",
        "runtime/intake.rs",
        "if writer.is_some() {",
        "if writer.is_some() && false {",
    ),
    Breach(
        "13. memory belongs to the identity",
        "state/memory.rs",
        "cluster.paused = cluster.paused.take().or(former.paused);",
        "",
    ),
    Breach(
        "13. what has run outlasts the log",
        "decide/observe/memory.rs",
        "if !operations.is_empty() {",
        "if !operations.is_empty() && false {",
    ),
    Breach(
        "14. nothing is skipped in silence",
        "decide/observe/warnings.rs",
        "if warnings != view.cluster.warnings {",
        "if warnings != view.cluster.warnings && false {",
    ),
    Breach(
        "15. find out before the cordon",
        "decide/ops/config/mod.rs",
        "[vec![Step::DryRun], drained(",
        "[vec![], drained(",
    ),
]


def simulate() -> str | None:
    """The first failure, if there is one."""
    test = ["cargo", "test", "--package", "driftlog-engine", "--test", "engine"]
    built = subprocess.run(
        [*test, "--no-run"], cwd=COPY, capture_output=True, text=True, check=False
    )
    if built.returncode != 0:
        sys.exit(built.stderr)
    for scenario in ["upgrades", "together", "slips"]:
        ran = subprocess.run(
            [*test, f"simulation::{scenario}"],
            # Some rules are at stake in only a few seeds, so it takes more than a test run has.
            env={**os.environ, "DRIFTLOG_SEEDS": "0..400"},
            cwd=COPY,
            capture_output=True,
            text=True,
            check=False,
        )
        if found := re.search(
            r"^DRIFTLOG_SEEDS=(\d+) fails: (.{0,90})", ran.stdout, re.MULTILINE
        ):
            return f"{scenario}, seed {found[1]}: {found[2]}"
    return None


def main() -> None:
    os.environ.setdefault("CARGO_TARGET_DIR", str(COPY / "target"))
    shutil.copytree(
        ROOT,
        COPY,
        ignore=shutil.ignore_patterns("target", ".git", "node_modules"),
        dirs_exist_ok=True,
    )
    wanted = [
        breach
        for breach in BREACHES
        if not sys.argv[1:] or breach.rule.split(".")[0] in sys.argv[1:]
    ]
    missed = []
    for breach in wanted:
        path = COPY / "engine" / "src" / breach.file
        original = path.read_text()
        if original.count(breach.sound) != 1:
            sys.exit(f"{breach.rule}: {breach.file} must have `{breach.sound}` once")
        path.write_text(original.replace(breach.sound, breach.broken))
        failure = simulate()
        path.write_text(original)
        print(f"{breach.rule}: {failure or 'MISSED'}", flush=True)
        missed += [] if failure else [breach.rule]
    if missed:
        sys.exit(f"the simulation misses: {', '.join(missed)}")


if __name__ == "__main__":
    main()
