"""Packages import only from the layers below them. docs/architecture.md draws these."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import fusiond
import fusiond_client

LAYERS = [
    "__main__",
    "cli",
    "demo",
    "web",
    "bridges",
    "server",
    "backends",
    "standalone cluster",
    "history estimators",
    "training",
    "backend",
    "evaluation",
    "timeline",
    "engine tables",
    "fusion",
    "config keys",
    "policy",
    "columns",
    "terminal state_folder",
    "__init__ errors limits text",
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}
SOURCE = Path(fusiond.__file__).parent


def imported_by(path):
    """Dotted names, those imported inside functions included."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_between_packages():
    for path in SOURCE.rglob("*.py"):
        package = path.relative_to(SOURCE).with_suffix("").parts[0]
        for name in imported_by(path):
            top, *rest = name.split(".")
            if top == "fusiond" and rest and rest[0] != package:
                yield path.relative_to(SOURCE), package, rest


def test_every_package_has_a_layer():
    found = {path.relative_to(SOURCE).with_suffix("").parts[0] for path in SOURCE.rglob("*.py")}
    assert found <= set(DEPTH)


def test_imports_go_only_downward():
    upward = [
        f"{path} imports {imported[0]}"
        for path, package, imported in imports_between_packages()
        if DEPTH[imported[0]] <= DEPTH[package]
    ]
    assert upward == []


def public_names(package):
    """As the package's docstring lists them. A star stands for all of a module's."""
    text = ast.get_docstring(ast.parse((SOURCE / package / "__init__.py").read_text("utf-8")))
    _, listing = text.split("Public names, by module:")
    return {
        f"{module}.{name}".removeprefix("__init__.")
        for module, names in re.findall(r"- ([\w.]+): ([^-]+)", listing)
        for name in names.replace(",", " ").split()
    }


def test_packages_use_just_the_names_that_the_others_list():
    used = {}
    for _, _, (package, *name) in imports_between_packages():
        if (SOURCE / package).is_dir():
            used.setdefault(package, set()).add(".".join(name))
    for package, names in used.items():
        listed = public_names(package)
        whole = {name.removesuffix(".*") for name in listed if name.endswith(".*")}
        named = {name for name in names if name.split(".")[0] not in whole}
        assert named == {name for name in listed if not name.endswith(".*")}, package


def test_the_client_does_not_import_the_daemon():
    for path in Path(fusiond_client.__file__).parent.rglob("*.py"):
        assert "fusiond" not in {name.split(".")[0] for name in imported_by(path)}, path


def test_no_modules_import_each_other_in_a_circle():
    imports = {}
    for root in (SOURCE, Path(fusiond_client.__file__).parent):
        for path in root.rglob("[!_]*.py"):
            module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            names = set(imported_by(path))
            imports[module] = names | {name.rpartition(".")[0] for name in names}
    assert list(TopologicalSorter(imports).static_order())  # which raises, and names the circle
