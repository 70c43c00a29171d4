"""Adds entries to the text of a matrix file, and leaves every existing character as it is."""

import json
from collections.abc import Mapping

import yaml


def with_replay(text: str, name: str, recipe: Mapping[str, object], values: Mapping[str, str]) -> str:
    """Add a framework, and an `include` entry that gives it one value on each axis."""
    text = _inserted(text, ["frameworks"], f"{json.dumps(name)}: {_flow(recipe)}")
    if _find(text, ["matrix", "include"]) is None:
        return _inserted(text, ["matrix"], f"include: [{_flow(values)}]")
    return _inserted(text, ["matrix", "include"], _flow(values))


def _flow(value: Mapping[str, object]) -> str:
    return yaml.safe_dump(dict(value), default_flow_style=True, sort_keys=False, width=1 << 20).strip()


def _find(text: str, keys: list[str]) -> yaml.Node | None:
    node: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    for key in keys:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        node = next((value for name, value in pairs if name.value == key), None)
    return node


def _inserted(text: str, keys: list[str], entry: str) -> str:
    """Make `entry` the first of a mapping or a list. Raise ValueError if there is no such collection."""
    node = _find(text, keys)
    if not isinstance(node, yaml.CollectionNode):
        raise ValueError(f"`{keys[-1]}` is not a mapping or a list")
    is_list = isinstance(node, yaml.SequenceNode)
    if node.flow_style:
        at = text.index("[" if is_list else "{", node.start_mark.index) + 1
        return f"{text[:at]}{entry}{', ' if node.value else ''}{text[at:]}"
    first = node.value[0].start_mark.index if is_list else node.value[0][0].start_mark.index
    at = text.rindex("-", 0, first) if is_list else first
    indent = text[text.rfind("\n", 0, at) + 1 : at]
    line_end = "\r\n" if "\r\n" in text else "\n"
    return f"{text[:at]}{'- ' * is_list}{entry}{line_end}{indent}{text[at:]}"
