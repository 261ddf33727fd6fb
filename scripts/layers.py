#!/usr/bin/env python3
"""Checks the structure that docs/contributing/architecture.md describes.

Every module says what it is for, no modules import each other in a circle,
a layer uses only the layers below it, the runner names no step or operation,
and no error is a `String`.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CRATES = ["engine/src", "store/src", "handlers/src", "src"]
# Lowest first. Modules that are not listed are only checked for circles.
LAYERS = {
    "engine/src": "model config talos spec log state decide fleet runtime report",
    "engine/src/decide": "context observe guards steps ops runner",
    "handlers/src": "clients observers executor daemon client server hosts",
}
RUNNER = "engine/src/decide/runner"
SPECIFIC = re.compile(r"\b(?:Step|Action|OperationSpec)::[A-Z]|\.(?:upgrade|restore)\(")
TEXT_ERROR = re.compile(
    r"Result<(?:[^<>]|<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>)*,\s*String,?\s*>|type Err(?:or)? = String"
)

Module = tuple[str, ...]


def paths_in(code: str) -> Iterator[list[str]]:
    """Every path that starts with `crate` or `super`, with braces expanded."""
    for start in re.finditer(r"(?<![\w:])(?:crate|super)::", code):
        groups: list[list[str]] = []
        path: list[str] = []
        for token in re.finditer(r"\w+|::|\S", code[start.start() :]):
            word = token[0]
            if word == "{" and path[-1:] == ["::"]:
                groups.append(list(path))
            elif word == "::" or (path[-1:] in ([], ["::"]) and word not in ",}"):
                path.append(word)
            else:
                yield [part for part in path if part != "::"]
                if word == "}" and groups:
                    groups.pop()
                if not groups:
                    break
                path = list(groups[-1])


class Crate:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.code: dict[Module, str] = {}
        for file in (ROOT / folder).rglob("*.rs"):
            parts = file.relative_to(ROOT / folder).with_suffix("").parts
            if parts[-1] != "tests":
                module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
                code = file.read_text().partition("#[cfg(test)]\nmod tests {")[0]
                self.code[module] = re.sub(r"//.*", "", code)

    def owner(self, module: Module, name: str) -> Module:
        """The module that defines `name`, which `module` may only re-export."""
        defines = re.compile(
            rf"^pub\S* (?:async )?(?:struct|enum|trait|type|const|fn) {name}\b",
            re.MULTILINE,
        )
        if not name.isidentifier() or defines.search(self.code.get(module, "")):
            return module
        below = sorted(other for other in self.code if other[: len(module)] == module)
        return next((m for m in below if defines.search(self.code[m])), module)

    def target(self, source: Module, path: list[str]) -> Module:
        module = source
        for word in path:
            if word == "crate":
                module = ()
            elif word == "super":
                module = module[:-1]
            elif (*module, word) in self.code:
                module = (*module, word)
            elif word != "self":
                return self.owner(module, word)
        return module

    def faults(self) -> Iterator[str]:
        # An import counts between the two siblings at which the paths part.
        uses: dict[Module, set[Module]] = defaultdict(set)
        for source, code in self.code.items():
            for path in paths_in(code):
                target = self.target(source, path)
                for depth, (ours, theirs) in enumerate(zip(source, target)):
                    if ours == theirs:
                        continue
                    uses[source[: depth + 1]].add(target[: depth + 1])
                    parent = "/".join((self.folder, *source[:depth]))
                    order = LAYERS.get(parent, "").split()
                    if ours in order and theirs in order[order.index(ours) :]:
                        where = "/".join((self.folder, *source))
                        yield f"{where} uses `{theirs}`, which is a layer above it"
                    break
        try:
            graphlib.TopologicalSorter(uses).prepare()
        except graphlib.CycleError as error:
            circle = " <- ".join("::".join(module) for module in error.args[1])
            yield f"{self.folder} has modules that import each other: {circle}"


def faults() -> Iterator[str]:
    for folder in CRATES:
        crate = Crate(folder)
        yield from crate.faults()
        for module, code in crate.code.items():
            if TEXT_ERROR.search(code):
                yield f"{'/'.join((folder, *module))} has a String as an error; use an enum"
    for folder in [*CRATES, "lab/src"]:
        for file in (ROOT / folder).rglob("*.rs"):
            if not file.read_text().startswith("//! "):
                yield f"{file.relative_to(ROOT)} must start with `//!` and its purpose"
    for file in (ROOT / RUNNER).iterdir():
        if found := SPECIFIC.search(file.read_text()):
            yield f"{file.relative_to(ROOT)} has `{found[0]}`; use a trait or a policy"


if __name__ == "__main__":
    sys.exit("\n".join(sorted(set(faults()))) or 0)
