"""Topic exchanges: `*` stands for one word, and `#` for zero or more.

Patterns share a trie, which is run as a nondeterministic automaton: each word moves a set of nodes
forward. No node is in the set twice, so matching costs at most words times nodes, however many
ways a pattern such as `#.#.#.x` could match. A key with no wildcard needs no place in the trie.
"""

from __future__ import annotations

from typing import Final, final

from leveret.broker.engine.core.memory import INDEX_NODE_BYTES
from leveret.broker.engine.messages.lazy_properties import LazyProperties
from leveret.broker.engine.routing.binding import Binding
from leveret.broker.engine.routing.routers.base import Router
from leveret.broker.engine.routing.routers.simple import DirectRouter

_SPENT_NODES: Final = 64


def split_words(key: str) -> list[str]:
    return key.split(".") if key else []


def _is_literal(key: str) -> bool:
    return "*" not in key and "#" not in key


@final
class _Node:
    def __init__(self, *, repeats: bool) -> None:
        self.repeats = repeats
        self.children: dict[str, _Node] = {}
        # The children for the two wildcards, to save looking them up.
        self.star: _Node | None = None
        self.hash: _Node | None = None
        self.has_words = False
        """Whether it has any other child."""
        self.bindings: dict[Binding, None] = {}
        self.step = 0

    def note_wildcards(self) -> None:
        self.star = self.children.get("*")
        self.hash = self.children.get("#")
        self.has_words = len(self.children) > (self.star is not None) + (self.hash is not None)


@final
class TopicRouter(Router):
    def __init__(self) -> None:
        self._literals = DirectRouter()
        self._root = _Node(repeats=False)
        self._step = 0

    def add(self, binding: Binding) -> None:
        if _is_literal(binding.key):
            self._literals.add(binding)
            return
        node = self._root
        for word in split_words(binding.key):
            if word not in node.children:
                node.children[word] = _Node(repeats=word == "#")
                node.note_wildcards()
            node = node.children[word]
        node.bindings[binding] = None

    def remove(self, binding: Binding) -> None:
        if _is_literal(binding.key):
            self._literals.remove(binding)
            return
        words = split_words(binding.key)
        path = [self._root]
        for word in words:
            path.append(path[-1].children[word])
        del path[-1].bindings[binding]
        while words and not path[-1].bindings and not path[-1].children:
            path.pop()
            del path[-1].children[words.pop()]
            path[-1].note_wildcards()

    def match(self, key: str, lazy: LazyProperties, found: list[Binding]) -> int:
        steps = self._literals.match(key, lazy, found)
        if not self._root.children:
            return steps
        self._step += 1
        nodes: list[_Node] = []  # Each step's set follows the one before, from `start` on.
        start = 0
        self._enter(self._root, nodes)
        for word in split_words(key):
            self._step += 1
            if start > _SPENT_NODES:
                nodes, start = nodes[start:], 0
            end = len(nodes)
            for index in range(start, end):
                node = nodes[index]
                if node.repeats:
                    self._enter(node, nodes)
                if node.has_words:
                    self._enter(node.children.get(word), nodes)
                self._enter(node.star, nodes)
            steps, start = steps + end - start, end
        for index in range(start, len(nodes)):
            for binding in nodes[index].bindings:
                found.append(binding)  # noqa: PERF402 - compiled, this beats extend
        return steps

    def memory_bytes(self, binding: Binding) -> int:
        if _is_literal(binding.key):
            return self._literals.memory_bytes(binding)
        return INDEX_NODE_BYTES * len(split_words(binding.key))

    def _enter(self, node: _Node | None, reached: list[_Node]) -> None:
        """Add a node to this step's set, and any `#` after it, which may match no word."""
        while node is not None and node.step != self._step:
            node.step = self._step
            reached.append(node)
            node = node.hash
