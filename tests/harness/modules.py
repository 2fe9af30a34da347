"""Which modules of a Rust crate import which, read from its source."""

import re
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

NOT_PRODUCT = re.compile(r"//[^\n]*|^#\[cfg\(test\)\]\nmod \w+ \{.*", re.MULTILINE | re.DOTALL)
USE = re.compile(r"^\s*(?:pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"(?<![\w:])(?:crate|super)(?:::\w+)+")
INNERMOST_GROUP = re.compile(r"((?:\w+::)+)\{([^{}]*)\}")


def cycles(source: Path) -> list[str]:
    """A cycle for each folder of `source` whose modules form one. Tests are left out."""
    code = {_module(source, file): NOT_PRODUCT.sub("", file.read_text()) for file in source.rglob("*.rs")}
    code = {module: text for module, text in code.items() if "tests" not in module}
    uses = {module: [_absolute(module, path) for path in _used(text)] for module, text in code.items()}

    def home(path: Module) -> Module:
        """The module that defines an item, past any re-export."""
        depth = max(depth for depth in range(len(path) + 1) if path[:depth] in code)
        module, name = path[:depth], path[depth : depth + 1]
        origins = [used for used in uses[module] if used[-1:] == name and used != module + name]
        return home(origins[0]) if origins and origins[0][: depth + 1] in code else module

    graphs: dict[Module, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for module, text in code.items():
        inline = [_absolute(module, path) for path in INLINE_PATH.findall(USE.sub("", text))]
        for target in map(home, uses[module] + inline):
            for depth, (importer, imported) in enumerate(zip(module, target, strict=False)):
                if importer != imported:
                    graphs[module[:depth]][importer].add(imported)
                    break

    found = []
    for folder, graph in graphs.items():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            found.append(f"{'::'.join(('crate', *folder))}: {' -> '.join(reversed(error.args[1]))}")
    return found


def _module(source: Path, file: Path) -> Module:
    parts = file.relative_to(source).with_suffix("").parts
    return parts[:-1] if parts[-1] in ("mod", "lib") else parts


def _used(text: str) -> Iterator[str]:
    def expand(group: re.Match[str]) -> str:
        return ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())

    for tree in USE.findall(text):
        while INNERMOST_GROUP.search(tree):
            tree = INNERMOST_GROUP.sub(expand, tree)
        yield from (path.split()[0].removesuffix("::self") for path in tree.split(","))


def _absolute(module: Module, path: str) -> Module:
    for part in path.split("::"):
        module = {"crate": (), "super": module[:-1], "self": module}.get(part, (*module, part))
    return module
