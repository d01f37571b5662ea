"""Follows `needs` from stack to stack."""

from collections.abc import Callable, Collection
from functools import cache
from graphlib import TopologicalSorter
from itertools import chain

from tasklib.config.stack import Stack, StackRef
from tasklib.config.workspace import Workspace


class Ancestry:
    """It crosses stages too, and resolves each stack only once."""

    def __init__(self, workspace: Workspace) -> None:
        self.stack: Callable[[StackRef], Stack] = cache(lambda ref: workspace.resolve(ref.project, ref.stage))

    def of(self, *refs: StackRef) -> list[StackRef]:
        """Lists all that these stacks need, directly or not, with the nearest first."""
        found: dict[StackRef, None] = {}
        queue = list(refs)
        for ref in queue:
            new = [need for need in self.stack(ref).needs if need not in found]
            found |= dict.fromkeys(new)
            queue += new
        return list(found)

    def nearest(
        self, refs: Collection[StackRef], among: Collection[StackRef]
    ) -> dict[StackRef, list[StackRef]]:
        """Maps each stack to those of `among` that it needs, directly or through stacks outside `among`."""
        needs = {ref: self.stack(ref).needs for ref in (*refs, *self.of(*refs))}
        found: dict[StackRef, list[StackRef]] = {}
        for ref in TopologicalSorter(needs).static_order():
            reached = ([need] if need in among else found[need] for need in needs[ref])
            found[ref] = list(dict.fromkeys(chain.from_iterable(reached)))
        return {ref: found[ref] for ref in refs}
