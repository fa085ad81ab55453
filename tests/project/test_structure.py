"""Rules on the source that neither ruff nor import-linter can state."""

import ast
import inspect
import pkgutil
from pathlib import Path

import askagain
from askagain.diagnosis.detectors.restart import RESTART
from askagain.diagnosis.registry import all_causes

SOURCE = Path(askagain.__file__).parent
CAUSES = [*all_causes(), RESTART]


def nodes_in(*packages):
    for path in (path for package in packages for path in (SOURCE / package).rglob("*.py")):
        yield from ((path, node) for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def constants_of(node):
    parts = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return {part.value for part in parts if isinstance(part, ast.Constant)}


def holds_codes(node):
    name = node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
    return name in ("code", "codes", "factor", "found", "only_with", "claims")


def test_no_code_compares_a_causes_name_outside_its_own_file():
    homes = {cause.code: Path(inspect.getfile(type(cause))) for cause in CAUSES}
    comparisons = [
        f"{path.name}:{node.lineno}"
        for path, node in nodes_in("diagnosis", "tuning", "api", "cli", "reporting")
        if isinstance(node, ast.Compare)
        if any(map(holds_codes, sides := [node.left, *node.comparators]))
        if any(homes.get(value, path) != path for side in sides for value in constants_of(side))
    ]
    assert comparisons == []


def test_no_code_does_arithmetic_on_a_severity():
    def is_a_severity(node):
        is_a_member = (
            isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "Severity"
        )
        return is_a_member or getattr(node, "attr", getattr(node, "id", "")) in (
            "severity",
            "divergence",
        )

    sums = [
        f"{path.name}:{node.lineno}"
        for path, node in nodes_in("diagnosis", "difference", "rereading", "schema", "tuning")
        if isinstance(node, ast.BinOp) and (is_a_severity(node.left) or is_a_severity(node.right))
    ]
    assert sums == []


def test_no_package_hides_a_public_function():
    """Importing `askagain.x` would replace a function `askagain.x` with the module."""
    assert {module.name for module in pkgutil.iter_modules([SOURCE])}.isdisjoint(askagain.__all__)
