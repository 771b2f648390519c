"""The serving wheel must be complete without the rest of semgen."""

import ast
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
SERVING, FULL = (
    tomllib.loads((directory / "pyproject.toml").read_text())
    for directory in (ROOT / "serving", ROOT)
)
INCLUDED_PATHS = SERVING["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
DISTRIBUTIONS = {"yaml": "pyyaml", "ruamel": "ruamel.yaml"}  # where the module's name differs


def list_source_files(paths):
    return {file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])}


def list_imported_modules(file):
    """Return the modules that `file` imports, also inside functions."""
    modules = set()
    # The host's Python may be 3.12, so newer syntax must fail here.
    for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 12))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "is_lazy", False), f"{file} needs Python 3.15"
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            submodules = {f"{node.module}.{alias.name}" for alias in node.names}
            modules |= {node.module, *filter(find_source_file, submodules)}
    return modules


def find_source_file(module):
    path = ROOT.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py")), None)


@pytest.mark.parametrize(
    ("prefixes", "extras"),
    [(("semgen/__init__.py", "semgen/core"), []), (("semgen",), ["external", "huggingface"])],
    ids=["core", "extras"],
)
def test_files_import_only_each_other_and_declared_dependencies(prefixes, extras):
    project = SERVING["project"]
    extra_lines = [line for extra in extras for line in project["optional-dependencies"][extra]]
    declared = {Requirement(line).name for line in project["dependencies"] + extra_lines}
    files = list_source_files(
        ROOT / path for path in INCLUDED_PATHS.values() if path.startswith(prefixes)
    )
    assert ROOT / "semgen" / "core" / "bundle.py" in files

    def is_installed(module):
        package = module.partition(".")[0]
        if package == "semgen":
            return find_source_file(module) in files
        return package in sys.stdlib_module_names or DISTRIBUTIONS.get(package, package) in declared

    missing = {
        (str(file.relative_to(ROOT)), module)
        for file in files
        for module in list_imported_modules(file)
        if not is_installed(module)
    }
    assert missing == set()


def test_wheel_has_the_sources_and_version_of_the_full_distribution():
    assert {source: f"../{target}" for source, target in INCLUDED_PATHS.items()} == {
        source: source for source in INCLUDED_PATHS
    }
    assert SERVING["project"]["version"] == FULL["project"]["version"]
