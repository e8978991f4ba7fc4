"""Where variables live while a program runs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from oarlock.program import LoDTensor, Program, SelectedRows, Stored, TensorArray
from oarlock.program.values import as_stored_value
from oarlock_client.errors import InvalidArgumentError


class VariableTable(dict[str, Stored]):
    """One scope's own variables. Indexing climbs to the parent; `get`, `pop` and `in` do not."""

    __slots__ = ("parent",)

    parent: "VariableTable | None"

    def __missing__(self, name: str) -> Stored:
        if self.parent is None:
            raise KeyError(name)
        return self.parent[name]


class Scope:
    """A node in a tree of variables. Lookup climbs the tree, and writes stay where they are made."""

    __slots__ = ("__weakref__", "_children", "parent", "read_only", "variables")

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.parent = parent
        self.read_only = False
        self.variables = VariableTable()
        self.variables.parent = None if parent is None else parent.variables
        self._children: set[Scope] = set()
        if parent is not None:
            parent._children.add(self)

    @classmethod
    def of(cls, program: Program) -> Self:
        """A read-only root with the program's weights. A run's write to one of them stays in that run."""
        root = cls()
        root.add_weights(program)
        root.read_only = True
        return root

    @property
    def root(self) -> "Scope":
        return self if self.parent is None else self.parent.root

    def add_weights(self, program: Program) -> None:
        """Give the root those of the program's weights that it lacks, without copying them."""
        root = self.root
        for name in () if root.read_only else program.weights.keys() - root.variables.keys():
            root.variables[name] = make_read_only(program.weights[name])

    def move_to_root(self, names: Iterable[str]) -> None:
        """Move these variables to the root, unless it is read-only."""
        root = self.root
        for name in () if root.read_only else list(names):
            root[name] = self.variables[name]
            if root is not self:
                del self.variables[name]

    def child(self) -> "Scope":
        return Scope(self)

    @property
    def children(self) -> list["Scope"]:
        return list(self._children)

    def count_descendants(self) -> int:
        return sum(1 + child.count_descendants() for child in self.children)

    def drop_children(self) -> None:
        for child in self.children:
            child.drop()

    def drop(self) -> None:
        """Release this scope's variables and children, and leave the tree."""
        if self._children:
            self.drop_children()
        self.variables.clear()
        if self.parent is not None:
            self.parent._children.discard(self)

    def find(self, name: str) -> Stored | None:
        try:
            return self.variables[name]
        except KeyError:
            return None

    def __getitem__(self, name: str) -> Stored:
        return self.variables[name]

    def __setitem__(self, name: str, value: Any) -> None:
        """A root keeps a copy that cannot be written, since regions compile its values in and must see each change."""
        self._check_writable(name)
        stored = as_stored_value(name, value)
        self.variables[name] = make_read_only(stored, copy=True) if self.parent is None else stored

    def __delitem__(self, name: str) -> None:
        self._check_writable(name)
        del self.variables[name]

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def __iter__(self) -> Iterator[str]:
        """The names in this scope itself."""
        return iter(self.variables)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.drop()

    def _check_writable(self, name: str) -> None:
        if self.read_only:
            raise InvalidArgumentError(f"cannot change {name!r} in a read-only scope")


def make_read_only(value: Stored, *, copy: bool = False) -> Any:
    if isinstance(value, LoDTensor):
        return LoDTensor(make_read_only(value.data, copy=copy), value.lod)
    if isinstance(value, SelectedRows):
        return replace(value, data=make_read_only(value.data, copy=copy))
    if isinstance(value, TensorArray):
        return value
    array = np.array(value, order="C") if copy else value.view()
    array.flags.writeable = False
    return array
