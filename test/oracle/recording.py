"""Writes the files of test/expected."""

import json
from pathlib import Path

EXPECTED = Path(__file__).parent.parent / "expected"


def layout(value, indent=""):
    """JSON with one case on each line, so that a change is easy to read."""
    inner = indent + " "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {layout(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(case, (dict, list)) for case in value):
        lines = [inner + json.dumps(case, ensure_ascii=False, separators=(",", ":")) for case in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    return json.dumps(value)


def record(name, packages, results):
    made_with = ", ".join(f"{package.__name__} {package.__version__}" for package in packages)
    (EXPECTED / f"{name}.json").write_text(layout({"madeWith": made_with, **results}) + "\n", encoding="utf-8")
