#!/usr/bin/env python3
"""Checks that imports point one way: a module of `src` uses only those in lower layers. Tests may use any."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "src"
# From the ground up. Modules in one layer do not know each other.
LAYERS = [
    ["checksum", "error"],
    ["files", "labels", "options"],
    ["prediction"],
    ["picture", "graph"],
    ["nets", "reference", "video"],
    ["cpu", "gpu"],
    ["runtime"],
    ["tasks"],
    ["checkpoint"],
    ["model"],
    ["blocking", "dataset", "diagnostics", "pipeline"],
    ["train"],
    ["web"],
]
HEIGHTS = {module: height for height, layer in enumerate(LAYERS) for module in layer}
# The command is a crate of its own, so the compiler keeps it to the public API.
EXEMPT = {"lib", "cli", "testing", "tests"}


def owners() -> dict[str, str]:
    """The module behind each name that the crate's root exports."""
    exports = re.findall(r"pub use (\w+)::([^;]+);", (SOURCE / "lib.rs").read_text())
    return {name: module for module, names in exports for name in re.findall(r"\w+", names.split("::")[-1])}


def first_names(code: str, depth: int) -> Iterator[str]:
    """What follows the crate's root in each path, in a file that lies `depth` modules below it."""
    for path in re.findall(rf"(?<![\w:])(?:crate::|(?:super::){{{depth}}})(\{{[^;]*\}}|\w+)", code):
        yield from re.findall(r"(?:^|[{,])\s*(\w+)", re.sub(r"::\{[^}]*\}", "", path))


def faults() -> Iterator[str]:
    exported = owners()
    for path in sorted(SOURCE.rglob("*.rs")):
        parts = path.relative_to(SOURCE).with_suffix("").parts
        if EXEMPT.intersection(parts):
            continue
        if parts[0] not in HEIGHTS:
            yield f"{path}: {parts[0]} has no layer"
            continue
        code = re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]\nmod tests {")[0])
        for module in sorted({exported.get(name, name) for name in first_names(code, len(parts))} - {parts[0]}):
            if HEIGHTS.get(module, len(LAYERS)) >= HEIGHTS[parts[0]]:
                yield f"{path}: {parts[0]} uses {module}, which is not below it"


sys.exit("\n".join(faults()) or None)
