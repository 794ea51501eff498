"""From the structure of an older format version to that of the next."""

from collections.abc import Callable
from typing import Any

import numpy as np

_CALLABLE_FIELDS = ("loss", "penalty", "inverse_link", "function", "terms", "distance")
_ANY_INTEGERS = ("Classes", "key", "labels", "leaves", "_columns", "categories", "named")


def _bound(node: Any) -> Any:
    if isinstance(node, dict) and "tuple" in node:
        return {"tuple": [*map(_bound, node["tuple"])]}
    return {"Bound": node} if isinstance(node, dict) and "pytree" in node else node


def _from_version_1(node: Any) -> Any:
    if isinstance(node, list):
        return [*map(_from_version_1, node)]
    if not isinstance(node, dict):
        return node
    node = {key: _from_version_1(value) for key, value in node.items()}
    if "type" not in node:
        return node
    fields = node["fields"]
    fields |= {name: _bound(fields[name]) for name in _CALLABLE_FIELDS if name in fields}
    match node["type"]:
        case "Fit":
            nothing: Any = {"list": []}
            fields |= {"given": fields["model"], "outline": nothing, "constants": nothing}
        case "Columns" | "OneHot":
            fields["strict"] = False
        case "Measure":
            fields["flipped"] = False
        case "LDA":
            fields["rows"] = None
        case "Online":
            fields["solver"] = fields["solver"] and {"unsaved": "optimizer"}
            fields["seen"] = fields["spread"]["fields"]["weight"]
            fields |= dict.fromkeys(("lead", "reach", "memory"))
    return node


_NEW_IN_3: dict[str, dict[str, Any]] = {
    "LinearModel": {"has_offset": False, "has_size": False},
    "LinearSVM": {"has_offset": False, "has_size": False},
    "OneHot": {"is_compact": False},
    "Bare": {"rests": {"tuple": []}},
    "Measure": {"numbers": {"dict": []}},
}


def _from_version_2(node: Any) -> Any:
    if isinstance(node, list):
        return [*map(_from_version_2, node)]
    if not isinstance(node, dict):
        return node
    node = {key: _from_version_2(value) for key, value in node.items()}
    if isinstance(node.get("type"), str):
        node["fields"] |= _NEW_IN_3.get(node["type"], {})
    return node


MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: _from_version_1, 2: _from_version_2}


def has_wrong_dtype(node: Any, arrays: dict[str, np.ndarray]) -> bool:
    """Version 1's checksum leaves out the dtypes, but a real number makes an absurd count."""
    if isinstance(node, list):
        return any(has_wrong_dtype(each, arrays) for each in node)
    if not isinstance(node, dict):
        return False
    if "array" not in node:
        return has_wrong_dtype([v for key, v in node.items() if key not in _ANY_INTEGERS], arrays)
    array = arrays[node["array"]]
    return array.dtype.kind in "iu" and bool((abs(array.astype(float)) >= 2**29).any())
