#!/usr/bin/env python3
"""Runs the engine's tests against every mutant that cargo-mutants lists for its decisions.

A build for each would take a day. So all of them go into one copy of the engine, behind a switch.
It needs cargo-mutants, and `pip install tree-sitter tree-sitter-rust`. Arguments are patterns for the mutants' names.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target" / "mutants"
FILES = ["engine/src/decide/**/*.rs", "engine/src/fleet.rs"]
# The quick ones first.
TESTS = ["guards", "decisions", "lifecycle", "simulation"]
CHOSEN = "crate::chosen_mutant()"
SWITCH = """
fn chosen_mutant() -> usize {
    static CHOSEN: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
        std::panic::set_hook(Box::new(|_| std::process::exit(1)));
        std::env::var("MUTANT").map_or(0, |number| number.parse().unwrap())
    });
    *CHOSEN
}
"""


class Mutant(NamedTuple):
    number: int
    name: str
    file: str
    genre: str
    start: int
    end: int
    replacement: bytes


def run(
    command: str, check: bool = False, **options: Any
) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command.split(),
        check=check,
        cwd=COPY,
        capture_output=True,
        text=True,
        **options,
    )


def list_mutants() -> list[Mutant]:
    files = " ".join(f"--file {file}" for file in FILES)
    listed = run(f"cargo mutants --list --json -p driftlog-engine {files}", check=True)

    def offset(file: str, place: dict[str, int]) -> int:
        *above, line = (ROOT / file).read_text().splitlines(True)[: place["line"]]
        return len(("".join(above) + line[: place["column"] - 1]).encode())

    return [
        Mutant(
            number,
            found["name"],
            found["file"],
            found["genre"],
            offset(found["file"], found["span"]["start"]),
            offset(found["file"], found["span"]["end"]),
            found["replacement"].encode(),
        )
        for number, found in enumerate(json.loads(listed.stdout), 1)
    ]


def place_of(mutant: Mutant, root: Node) -> Node | None:
    """The part of the source that the switch goes around. A swapped operator can regroup its whole expression."""
    node = root.descendant_for_byte_range(mutant.start, mutant.end)

    def enclosing(kind: str, field: str | None = None) -> Node | None:
        found = node
        while found and found.type != kind:
            found = found.parent
        return found.child_by_field_name(field) if found and field else found

    if enclosing("const_item") or re.search(
        rb"iter::once|\(::std::iter", mutant.replacement
    ):
        return None
    if mutant.genre == "FnValue":
        return enclosing("function_item", "body")
    if mutant.genre == "MatchArm":
        arms = enclosing("match_block")
        has_wildcard = arms and any(
            (arm.text or b"").startswith(b"_ =>") for arm in arms.children
        )
        return enclosing("match_arm", "pattern") if has_wildcard else None
    if mutant.genre == "StructField":
        return enclosing("struct_expression")
    if mutant.genre != "MatchArmGuard":
        node = node and node.parent
    while node and node.parent and node.parent.type == "binary_expression":
        node = node.parent
    return node if node and not node.type.startswith("let_") else None


def weave(source: bytes, mutants: list[Mutant]) -> tuple[bytes, set[int]]:
    """The source with the switches, and the mutants that it has. Comments mark each one's text."""
    root = Parser(Language(tree_sitter_rust.language())).parse(source).root_node
    places = defaultdict(list)
    for mutant in mutants:
        if node := place_of(mutant, root):
            places[node.id].append(mutant)

    def marked(mutant: Mutant, text: bytes) -> str:
        return f"/*<{mutant.number}*/{text.decode()}/*>*/"

    def write(node: Node) -> str:
        text, at = "", node.start_byte
        for child in node.children:
            text += source[at : child.start_byte].decode() + write(child)
            at = child.end_byte
        text += source[at : node.end_byte].decode()
        for mutant in places.get(node.id, []):
            chosen = f"{CHOSEN} == {mutant.number}"
            if mutant.replacement == b"::std::iter::empty()":
                # Two iterators would be of two types.
                most = f"if {chosen} {{ 0 }} else {{ usize::MAX }}"
                text = f"{{ ({text}).take({most}) }}"
            elif mutant.genre == "FnValue":
                value = marked(mutant, b"return " + mutant.replacement)
                text = f"{{ if {chosen} {{ {value}; }} {text[1:]}"
            elif mutant.genre == "MatchArm":
                text = marked(mutant, f"{text} if !({chosen})".encode())
            else:
                before = source[node.start_byte : mutant.start]
                after = source[mutant.end : node.end_byte]
                other = marked(mutant, before + mutant.replacement + after)
                text = f"(if {chosen} {{ {other} }} else {{ {text} }})"
        return text

    woven = {mutant.number for found in places.values() for mutant in found}
    return write(root).encode(), woven


def refused_by_the_compiler() -> set[int]:
    checked = run("cargo check -p driftlog-engine --message-format json")
    refused = set()
    for line in checked.stdout.splitlines():
        message = json.loads(line).get("message", {})
        spans = message.get("spans", []) if message.get("level") == "error" else []
        for span in sorted(spans, key=lambda span: not span["is_primary"]):
            path = COPY / span["file_name"]
            text = path.read_bytes() if path.exists() else b""
            marks = re.findall(rb"/\*(?:<(\d+)|>)\*/", text[: span["byte_start"] + 1])
            if marks and marks[-1]:
                refused.add(int(marks[-1]))
                break
    if checked.returncode and not refused:
        sys.exit(run("cargo check -p driftlog-engine --message-format short").stderr)
    return refused


def build(mutants: list[Mutant]) -> tuple[str, list[Mutant]]:
    """The test binary, and the mutants that compile."""
    with (COPY / "engine/src/lib.rs").open("a") as library:
        library.write(SWITCH)
    files = {mutant.file for mutant in mutants}
    while True:
        woven: set[int] = set()
        for file in files:
            own = [mutant for mutant in mutants if mutant.file == file]
            source, numbers = weave((ROOT / file).read_bytes(), own)
            (COPY / file).write_bytes(source)
            woven |= numbers
        refused = refused_by_the_compiler()
        mutants = [mutant for mutant in mutants if mutant.number in woven - refused]
        if not refused:
            break
    tests = "cargo test --release -p driftlog-engine --test engine --no-run"
    built = run(f"{tests} --message-format json", check=True)
    return re.findall(r'"executable":"([^"]+)"', built.stdout)[-1], mutants


def passes(binary: str, number: int) -> bool:
    """A mutant that hangs or eats memory is caught too."""
    caps = f"prlimit --cpu=30 --data={4 << 30}"
    environment = os.environ | {"MUTANT": str(number)}
    return all(
        run(f"{caps} {binary} {tests}::", env=environment).returncode == 0
        for tests in TESTS
    )


def main() -> None:
    os.environ.setdefault("CARGO_TARGET_DIR", str(COPY / "target"))
    ignored = shutil.ignore_patterns("target", ".git", "node_modules")
    shutil.copytree(ROOT, COPY, ignore=ignored, dirs_exist_ok=True)
    wanted = re.compile("|".join(sys.argv[1:]))
    listed = [mutant for mutant in list_mutants() if wanted.search(mutant.name)]
    binary, mutants = build(listed)
    if not passes(binary, 0):
        sys.exit("the tests fail without a mutant")
    missed = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = pool.map(lambda mutant: passes(binary, mutant.number), mutants)
        for mutant, has_passed in zip(mutants, outcomes, strict=True):
            if has_passed:
                missed += 1
                print(f"MISSED {mutant.name}", flush=True)
    print(f"{len(listed)} listed, {len(mutants)} compile, {missed} missed")


if __name__ == "__main__":
    main()
