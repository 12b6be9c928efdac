"""Declared state, against plain arrays."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from grbf_stream._compiled.state import State, axis, table


class Leaf(State):
    width: int = axis()
    padded: np.ndarray = table("width+")


class Branch(State):
    leaf: Leaf


class Tree(State):
    height: int = axis()
    width: int = axis()
    exact: np.ndarray = table("height", "width")
    blocks: np.ndarray = table(2, "height/")
    branch: Branch


@given(st.lists(st.dictionaries(st.sampled_from(["height", "width"]), st.integers(0, 40)), min_size=1))
def test_a_resize_keeps_what_fits_and_zeroes_the_rest(changes):
    tree, sizes, random = Tree(), {"height": 0, "width": 0}, np.random.default_rng(0)

    def tables(state):
        return state.exact, state.blocks, state.branch.leaf.padded

    for change in changes:
        for values in tables(tree):
            values[...] = random.random(values.shape)
        before = [values.copy() for values in tables(tree)]
        tree.resize(**change)
        sizes |= change
        height, width = sizes.values()
        shapes = (height, width), (2, -(-height // 16)), (-(-width // 16) * 16,)
        for old, shape, new, copied in zip(before, shapes, tables(tree), tables(tree.copy()), strict=True):
            expected = np.pad(old, (0, 48))[tuple(map(slice, shape))]
            assert np.array_equal(new, expected) and np.array_equal(copied, expected)
