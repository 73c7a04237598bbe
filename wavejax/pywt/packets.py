"""PyWavelets' wavelet packet trees (Coifman and Wickerhauser 1992), with JAX arrays in the nodes.

A tree is a mutable Python object that decomposes its nodes on demand. To use one under `jit`,
`vmap` or `grad`, build it inside the transformed function and return arrays.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pywt
from jax import Array

from wavejax.errors import InputError, check_choice
from wavejax.pywt import arguments
from wavejax.pywt.arguments import Data, ModeLike, WaveletLike
from wavejax.pywt.single_level import dwtn, idwtn

Path = str | tuple[str, ...]
"""The node names from a node down to a descendant, concatenated or as a tuple."""


class BaseNode:
    """A node of a packet tree. Index it with a path to get, set or delete a descendant.

    Attributes:
      data: The node's coefficients, or `None` if it is empty. The root keeps the object given.
      parent: The node above it, or `None` for the root.
      path: The concatenated node names from the root.
      level: The depth below the root.
      wavelet: The tree's wavelet.
      mode: The tree's border mode.
      axes: The tree's transformed axes.
      PARTS: The names of the subnodes, each of length `PART_LEN`. Each is also an attribute.
    """

    PARTS: tuple[str, ...] = ()
    PART_LEN = 1
    _SUBBAND_KEYS: tuple[str, ...] = ()
    """The key in `dwtn`'s result of each of `PARTS`."""

    def __init__(self, parent: BaseNode | None, data: Data, node_name: str) -> None:
        self.parent = parent
        self.wavelet: Any = parent.wavelet if parent else None
        self.mode: Any = parent.mode if parent else None
        self.axes: Any = parent.axes if parent else None
        self.path: str = parent.path + node_name if parent else ""
        self.level: int = parent.level + 1 if parent else 0
        self._maxlevel: int | None = parent.maxlevel if parent else None
        self.data: Any = data
        self._data_shape = None if data is None else np.shape(data)
        vars(self).update(dict.fromkeys(self.PARTS))

    @property
    def maxlevel(self) -> int | None:
        """The deepest level. By default, the deepest that the filters fit, once there is data."""
        if self._maxlevel is None:
            root = self
            while root.parent:
                root = root.parent
            if node := next((node for node in root._iter_nodes() if not node.is_empty), None):
                shape = np.shape(node.data)
                size = min(shape[axis] for axis in arguments.normalize_axes(self.axes, len(shape)))
                self._maxlevel = root._maxlevel = root._maxlevel or node.level + pywt.dwt_max_level(
                    size, self.wavelet
                )
        return self._maxlevel

    @property
    def node_name(self) -> str:
        """The last name of the path."""
        return self.path[-self.PART_LEN :]

    @property
    def path_tuple(self) -> tuple[str, ...]:
        """The path, with one name for each level."""
        return tuple(map("".join, itertools.batched(self.path, self.PART_LEN, strict=True)))

    @property
    def is_empty(self) -> bool:
        """Whether the node has no data."""
        return self.data is None

    @property
    def has_any_subnode(self) -> bool:
        """Whether the node has a subnode."""
        return any(getattr(self, part) for part in self.PARTS)

    def decompose(self) -> tuple[BaseNode, ...]:
        """Replaces the subnodes with the subbands of the data, and returns them.

        An empty node keeps its subnodes, and gets empty ones where it has none.
        """
        if self._is_at_maxlevel():
            raise InputError(f"Cannot decompose node {self.path!r}: maxlevel={self.maxlevel}.")
        subbands = (
            {} if self.is_empty else dwtn(self.data, self.wavelet, self.mode, self._get_axes())
        )
        for part, key in zip(self.PARTS, self._SUBBAND_KEYS, strict=True):
            if subbands or not getattr(self, part):
                setattr(self, part, self._make_subnode(subbands.get(key), part))
        return tuple(getattr(self, part) for part in self.PARTS)

    def reconstruct(self, update: bool = False) -> Any:
        """Returns the inverse transform of the leaves below the node, or a leaf's own data.

        Deleted and empty subnodes count as zeros. `update` stores the result as the node's data.
        """
        if not self.has_any_subnode:
            return self.data
        pairs = zip(self._SUBBAND_KEYS, (getattr(self, part) for part in self.PARTS), strict=True)
        subbands = {key: node.reconstruct() for key, node in pairs if node}
        if all(subband is None for subband in subbands.values()):
            raise InputError(f"Cannot reconstruct node {self.path!r}: all its subnodes are empty.")
        data = idwtn(subbands, self.wavelet, self.mode, self._get_axes())
        if self._data_shape not in (None, data.shape):
            data = data[tuple(map(slice, self._data_shape))]
        if update:
            self.data = data
        return data

    def get_subnode(self, part: str, decompose: bool = True) -> Any:
        """Returns the subnode named `part`. If it is absent: `None`, or `decompose` creates it."""
        if part not in self.PARTS:
            raise InputError(f"Subnode name must be in {list(self.PARTS)}, not {part!r}.")
        if decompose and not getattr(self, part) and not self.is_empty:
            self.decompose()
        return getattr(self, part)

    def get_leaf_nodes(self, decompose: bool = False) -> list[BaseNode]:
        """Returns the leaves, after decomposing down to `maxlevel` if `decompose` is set."""
        leaves = []

        def collect(node: BaseNode) -> bool:
            is_last = node._is_at_maxlevel() and not node.is_empty
            if is_last or not (decompose or node.has_any_subnode):
                leaves.append(node)
                return False
            return True

        self.walk(collect, decompose=decompose)
        return leaves

    def walk(
        self,
        func: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        decompose: bool = True,
    ) -> None:
        """Calls `func(node, *args, **kwargs)` in preorder, and descends where it returns true."""
        if func(self, *args, **(kwargs or {})):
            for subnode in self._iter_subnodes(decompose):
                subnode.walk(func, args, kwargs, decompose)

    def walk_depth(
        self,
        func: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        decompose: bool = True,
    ) -> None:
        """Calls `func(node, *args, **kwargs)` on every node in postorder."""
        for subnode in self._iter_subnodes(decompose):
            subnode.walk_depth(func, args, kwargs, decompose)
        func(self, *args, **(kwargs or {}))

    def __getitem__(self, path: Path) -> Any:
        node = self
        for part in self._split_path(path):
            parent, node = node, node.get_subnode(part)
            if node is None:
                raise TypeError(f"Node {parent.path!r} has no data and no subnode {part!r}.")
        return node

    def __setitem__(self, path: Path, data: Data) -> None:
        node = self
        for part in self._split_path(path):
            if not node.get_subnode(part, decompose=False):
                setattr(node, part, node._make_subnode(None, part))
            node = getattr(node, part)
        data = data.data if isinstance(data, BaseNode) else data
        node.data = None if data is None else arguments.as_inexact(data)

    def __delitem__(self, path: Path) -> None:
        node = self[path]
        if node.parent:
            setattr(node.parent, node.node_name, None)
            node.parent = None

    def __str__(self) -> str:
        return f"{self.path}: {self.data}"

    def _make_subnode(self, data: Array | None, part: str) -> BaseNode:
        raise NotImplementedError("Use Node, Node2D or NodeND.")

    def _get_axes(self) -> tuple[int, ...]:
        return tuple(self.axes) if isinstance(self.axes, Sequence) else (self.axes,)

    def _is_at_maxlevel(self) -> bool:
        return self.maxlevel is not None and self.level >= self.maxlevel

    def _split_path(self, path: Path) -> list[str]:
        path = "".join(path) if isinstance(path, tuple) else path
        if not isinstance(path, str):
            raise TypeError(f"Invalid path type: expected a string or a tuple, got {type(path)}.")
        parts = list(map("".join, itertools.batched(path, self.PART_LEN, strict=False)))
        if self.maxlevel is not None and self.level + len(parts) > self.maxlevel:
            raise IndexError(f"Path {path!r} is out of range: maxlevel={self.maxlevel}.")
        return parts

    def _iter_subnodes(self, decompose: bool) -> Iterator[BaseNode]:
        if not self._is_at_maxlevel():
            yield from filter(None, (self.get_subnode(part, decompose) for part in self.PARTS))

    def _iter_nodes(self) -> Iterator[BaseNode]:
        """Yields the existing nodes in preorder."""
        yield self
        for subnode in filter(None, (getattr(self, part) for part in self.PARTS)):
            yield from subnode._iter_nodes()


class Node(BaseNode):
    """A node of a `WaveletPacket`. Its subnodes are the approximation `a` and the detail `d`."""

    PARTS = _SUBBAND_KEYS = A, D = ("a", "d")

    def _make_subnode(self, data: Array | None, part: str) -> BaseNode:
        return Node(self, data, part)


class Node2D(BaseNode):
    """A node of a `WaveletPacket2D`. Its subnodes `a`, `h`, `v` and `d` are as in `dwt2`."""

    PARTS = LL, HL, LH, HH = ("a", "h", "v", "d")
    _SUBBAND_KEYS = ("aa", "da", "ad", "dd")

    def expand_2d_path(self, path: str) -> tuple[str, str]:
        """Returns the filters of `path` along each axis: `l` for lowpass and `h` for highpass."""
        rows, columns = (path.translate(str.maketrans("ahvd", row)) for row in ("lhlh", "llhh"))
        return rows, columns

    def _make_subnode(self, data: Array | None, part: str) -> BaseNode:
        return Node2D(self, data, part)


class NodeND(BaseNode):
    """A node of a `WaveletPacketND`. Its subnodes have the keys of `dwtn`, such as `aad`."""

    def __init__(
        self, parent: BaseNode | None, data: Data, node_name: str, ndim: int, ndim_transform: int
    ) -> None:
        self.ndim, self.ndim_transform, self.PART_LEN = ndim, ndim_transform, ndim_transform
        self.PARTS = tuple(map("".join, itertools.product("ad", repeat=ndim_transform)))
        self._SUBBAND_KEYS = self.PARTS
        super().__init__(parent, data, node_name)

    def _make_subnode(self, data: Array | None, part: str) -> BaseNode:
        return NodeND(self, data, part, self.ndim, self.ndim_transform)


class _Root(BaseNode):
    """The methods that only the root of a tree has."""

    def _configure(
        self, wavelet: WaveletLike, mode: ModeLike, maxlevel: int | None, axes: Any
    ) -> None:
        arguments.get_mode_name(mode)
        self.wavelet, self.mode, self.axes = arguments.as_wavelet(wavelet), mode, axes
        self._maxlevel, self.data_size = maxlevel, self._data_shape
        if not self.is_empty:
            arguments.normalize_axes(axes, np.ndim(self.data))

    def reconstruct(self, update: bool = True) -> Any:
        """Returns the inverse transform of the leaves. `update` stores it as the root's data."""
        return super().reconstruct(update)

    def _collect_level(self, level: int, decompose: bool, order: str = "natural") -> list[BaseNode]:
        check_choice("order", order, ("natural", "freq"))
        if self.maxlevel is not None and level > self.maxlevel:
            raise InputError(f"level must be at most maxlevel={self.maxlevel}, got {level}.")
        nodes: list[BaseNode] = [self]
        for _ in range(level):
            nodes = [subnode for node in nodes for subnode in node._iter_subnodes(decompose)]
        return nodes if level >= 0 else []


def _compute_frequency_index(filters: str) -> int:
    """Decodes a sequence of filters as a Gray code, since each highpass mirrors the spectrum."""
    index = 0
    for name in filters:
        index = 2 * index + (index % 2 ^ (name in "dh"))
    return index


class WaveletPacket(_Root, Node):
    """A wavelet packet tree along one axis. `BaseNode` has the methods that all nodes share.

    Args:
      data: The signal, or `None` for a tree whose nodes you will set.
      wavelet: A discrete wavelet or its name.
      mode: The border mode.
      maxlevel: The deepest level, by default the deepest that the filters fit.
      axis: The axis to transform.

    Example:
      >>> tree = WaveletPacket([1, 3, 5, 7], "haar")
      >>> [node.path for node in tree.get_level(2, "freq")]
      ['aa', 'ad', 'dd', 'da']
      >>> del tree["d"]
      >>> tree.reconstruct().round().tolist()
      [2.0, 2.0, 6.0, 6.0]
    """

    def __init__(
        self,
        data: Data,
        wavelet: WaveletLike,
        mode: ModeLike = "symmetric",
        maxlevel: int | None = None,
        axis: int = -1,
    ) -> None:
        super().__init__(None, data, "")
        self._configure(wavelet, mode, maxlevel, axis)

    def get_level(
        self, level: int, order: str = "natural", decompose: bool = True
    ) -> list[BaseNode]:
        """Returns the nodes of `level` in `"natural"` (tree) or `"freq"` (frequency) order."""
        nodes = self._collect_level(level, decompose, order)
        if order == "freq":
            nodes.sort(key=lambda node: _compute_frequency_index(node.path))
        return nodes


class WaveletPacket2D(_Root, Node2D):
    """A wavelet packet tree along two `axes`. The other arguments are those of `WaveletPacket`.

    Example:
      >>> WaveletPacket2D(np.ones((3, 8, 8)), "haar")["av"].data.shape
      (3, 2, 2)
    """

    def __init__(
        self,
        data: Data,
        wavelet: WaveletLike,
        mode: ModeLike = "smooth",
        maxlevel: int | None = None,
        axes: Sequence[int] = (-2, -1),
    ) -> None:
        super().__init__(None, data, "")
        self._configure(wavelet, mode, maxlevel, tuple(arguments.check_two_axes(axes)))

    def get_level(self, level: int, order: str = "natural", decompose: bool = True) -> list[Any]:
        """Returns the nodes of `level`: a list if `"natural"`, or rows by frequency if `"freq"`."""
        nodes = self._collect_level(level, decompose, order)
        if order == "natural":
            return nodes

        def locate(node: BaseNode) -> list[int]:
            return list(map(_compute_frequency_index, self.expand_2d_path(node.path)))

        rows = itertools.groupby(sorted(nodes, key=locate), lambda node: locate(node)[0])
        return [list(row) for _, row in rows]


class WaveletPacketND(_Root, NodeND):
    """A wavelet packet tree along any `axes`, by default all. See `WaveletPacket` for the rest.

    Example:
      >>> WaveletPacketND(np.ones((4, 4, 4)), "haar")["aad", "ddd"].data.shape
      (1, 1, 1)
    """

    def __init__(
        self,
        data: Data,
        wavelet: WaveletLike,
        mode: ModeLike = "smooth",
        maxlevel: int | None = None,
        axes: int | Sequence[int] | None = None,
    ) -> None:
        if data is None and axes is None:
            raise InputError("If data is None, axes must be given.")
        axes = tuple(range(np.ndim(data)) if axes is None else np.atleast_1d(axes).tolist())
        super().__init__(None, data, "", len(axes) if data is None else np.ndim(data), len(axes))
        self._configure(wavelet, mode, maxlevel, axes)

    def get_level(self, level: int, decompose: bool = True) -> list[BaseNode]:
        """Returns the nodes of `level` in tree order."""
        return self._collect_level(level, decompose)
