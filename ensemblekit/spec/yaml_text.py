"""YAML to plain values and back. Reading stops at the nodes, which know their lines and type nothing."""

import re
from pathlib import Path
from typing import Any

import yaml

from ensemblekit.base.errors import SpecError
from ensemblekit.parts.options.forms import DECIMAL, Place, Written

MAX_BYTES = 2**20
MAX_DEPTH = 40
MAX_VALUES = 30_000  # once aliases are expanded
_NO_BREAK, _NO_BREAK_HINT = "\xa0", "YAML does not take a no-break space for a space"
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "seq", "map", "merge")}


class _Fault(yaml.MarkedYAMLError):
    """Valid YAML that a spec may not be."""

    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    """Counts as it goes, so that an oversized spec is refused before it has all been parsed."""

    depth = values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth, self.values = self.depth + 1, self.values + 1
        event = self.peek_event()  # type: ignore[no-untyped-call]
        _check_limits(self.depth, self.values, event.start_mark)
        if (tag := getattr(event, "tag", None)) and tag not in _PLAIN_TAGS:
            raise _Fault(f"a spec holds plain values, so it cannot use the tag `{tag}`", event.start_mark)
        node = super().compose_node(parent, index)
        if tag == _TAG + "str" and isinstance(node, yaml.ScalarNode):
            node.style = "'"
        self.depth -= 1
        return node


class Document:
    """The values in some YAML, and where each was written."""

    def __init__(
        self, text: str | bytes, name: str, folder: Path | None = None, package: str | None = None
    ) -> None:
        self.name, self._folder, self._package = name, folder, package
        self._marks: dict[Place, Any] = {}
        self._values = 0
        if len(text) > MAX_BYTES:
            raise SpecError(f"{name}: a spec may have at most {MAX_BYTES:,} bytes.")
        try:
            root = yaml.compose(text, _Loader)
            self.value = None if root is None else self._plain(root, (), root.start_mark, 1)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            raise SpecError(f"{self._at(mark)}: {_explained(error)}") from None
        except (yaml.YAMLError, ValueError, OverflowError) as error:
            reason = getattr(error, "reason", error)
            raise SpecError(f"{name}: this is not YAML text in UTF-8 or UTF-16 ({reason}).") from None

    def where(self, place: Place) -> str:
        """Return `file:line:column` of the value at `place`, or else of the nearest one around it."""
        while place and place not in self._marks:
            place = place[:-1]
        return self._at(self._marks.get(place))

    def _at(self, mark: Any) -> str:
        return self.name if mark is None else f"{self.name}:{mark.line + 1}:{mark.column + 1}"

    def _plain(self, node: yaml.Node, place: Place, mark: Any, depth: int) -> Any:
        self._values += 1
        self._marks[place] = mark
        _check_limits(depth, self._values, mark)
        if isinstance(node, yaml.SequenceNode):
            items = enumerate(node.value)
            return [self._plain(item, (*place, index), item.start_mark, depth + 1) for index, item in items]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth)
        if node.tag == _TAG + "null":
            return None
        return Written(node.value, not getattr(node, "style", None), self._folder, self._package)

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in sorted(node.value, key=lambda pair: pair[0].tag != _TAG + "merge"):
            if not isinstance(key, yaml.ScalarNode):
                raise _Fault("a key must be a name", key.start_mark)
            if key.value.startswith(_NO_BREAK) and not key.style:
                raise _Fault(_NO_BREAK_HINT, key.start_mark)
            if key.value in lines:
                raise _Fault(
                    f"duplicate key `{key.value}`, first given on line {lines[key.value]}", key.start_mark
                )
            lines[key.value] = key.start_mark.line + 1
            if key.tag != _TAG + "merge":
                name = Written(key.value, not key.style)
                values[name] = self._plain(value, (*place, key.value), key.start_mark, depth + 1)
                continue
            for merged in reversed(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                if not isinstance(merged, yaml.MappingNode):
                    raise _Fault("`<<` merges only mappings", key.start_mark)
                values |= self._plain(merged, place, self._marks[place], depth + 1)
        return values


class _Dumper(yaml.SafeDumper):
    """Also quotes what only YAML 1.2 reads as a number, such as `1e3`, and escapes what is unprintable."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(_TAG + "str", data, None if data.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_implicit_resolver(_TAG + "float", re.compile(f"(?:{DECIMAL.pattern})$"), list("-+.0123456789"))


def write_yaml(value: Any) -> str:
    return yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=100, allow_unicode=True
    )


def _check_limits(depth: int, values: int, mark: Any) -> None:
    if depth > MAX_DEPTH:
        raise _Fault(f"a spec may be nested at most {MAX_DEPTH} deep, and no alias may contain itself", mark)
    if values > MAX_VALUES:
        raise _Fault(f"a spec may hold at most {MAX_VALUES:,} values, with its aliases expanded", mark)


def _explained(error: yaml.MarkedYAMLError) -> str:
    if "'\\t'" in (error.problem or ""):
        return "YAML does not allow a tab here. Use spaces."
    if isinstance(error, _Fault):
        return f"{error.problem}."
    if _NO_BREAK in (getattr(error.problem_mark, "buffer", None) or ""):
        return f"{error.problem}. {_NO_BREAK_HINT}."
    if error.context is None:
        return f"this is not valid YAML: {error.problem}."
    line = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
    return f"this is not valid YAML: {error.context}{line}, {error.problem}."
