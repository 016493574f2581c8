import ast
import re
from collections import Counter

from tests.support import PROJECT_ROOT

PACKAGE_DIRECTORY = PROJECT_ROOT / "textrisk_tf"
MODULE_PATHS = sorted(PACKAGE_DIRECTORY.rglob("*.py"))


def read_documented_ranks():
    """Return each package's row in the architecture's table, where imports point down."""
    architecture = (PROJECT_ROOT / "docs" / "architecture.md").read_text("utf-8")
    table = architecture.partition("| Package | Job |")[2].partition("\n\n")[0]
    first_columns = re.findall(r"(?m)^\| (`.*?) \|", table)
    return {name: rank for rank, column in enumerate(first_columns) for name in re.findall(r"`([\w.]+)`", column)}


def get_package_name(module_name):
    return "serialization.legacy" if ".legacy" in module_name else module_name.split(".")[1]


def iter_imported_modules(path):
    """Yield the library's names that a module imports anywhere, even inside a function."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_follow_the_documented_order():
    ranks = read_documented_ranks() | {"__init__": -1}
    violations = []
    for path in MODULE_PATHS:
        importer = get_package_name(".".join(path.relative_to(PROJECT_ROOT).with_suffix("").parts))
        packages = {get_package_name(name) for name in iter_imported_modules(path) if name.startswith("textrisk_tf.")}
        assert importer in ranks, f"docs/architecture.md does not list {importer}"
        violations += [(path.name, name) for name in packages - {importer} if ranks[name] <= ranks[importer]]
    assert not violations


def test_only_conventional_module_names_are_shared():
    counts = Counter(path.stem for path in MODULE_PATHS)
    assert {name for name, count in counts.items() if count > 1} <= {"__init__", "base", "layer", "learner"}


def test_test_directories_mirror_the_packages():
    test_directories = {path.parent.name for path in (PROJECT_ROOT / "tests").glob("*/test_*.py")}
    assert test_directories - {"cli"} <= {path.name for path in PACKAGE_DIRECTORY.iterdir()}
