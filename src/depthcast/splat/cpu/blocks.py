"""A block of 4×4 pixels as one vector, row after row. Most splats fit in one block, laid at their own corner."""

from typing import Any

import numpy as np

from depthcast.support.compiling import inlined
from depthcast.support.vector import get, loader, shuffler, store, transpose_fours

Block = Any
SIDE, BLOCK = 4, 16

load_four, load_sixteen = loader(SIDE), loader(BLOCK)
join_fours, _join_eights = shuffler(range(8)), shuffler(range(16))
_repeat = shuffler([0, 1, 2, 3] * SIDE)
first_four, second_four, _third, _fourth = (shuffler(range(SIDE * row, SIDE * row + SIDE)) for row in range(SIDE))
_upper, _lower = shuffler(range(8)), shuffler(range(8, 16))
swap_1, swap_2, swap_4 = (shuffler(number ^ distance for number in range(8)) for distance in (1, 2, 4))
_column_0, _column_1, _column_2, _column_3 = (
    shuffler(lane // SIDE * SIDE + column for lane in range(BLOCK)) for column in range(SIDE)
)


@inlined
def load_block(plane: np.ndarray, index: int, stride: int) -> Block:
    upper = join_fours(load_four(plane, index), load_four(plane, index + stride))
    return _join_eights(upper, join_fours(load_four(plane, index + 2 * stride), load_four(plane, index + 3 * stride)))


@inlined
def store_block(plane: np.ndarray, index: int, stride: int, block: Block) -> None:
    store(plane, index, first_four(block, block))
    store(plane, index + stride, second_four(block, block))
    store(plane, index + 2 * stride, _third(block, block))
    store(plane, index + 3 * stride, _fourth(block, block))


@inlined
def in_every_row(values: np.ndarray, index: int) -> Block:
    four = load_four(values, index)
    return _repeat(four, four)


@inlined
def columns_of(block: Block) -> tuple[Block, Block, Block, Block]:
    """Each column, repeated across a block."""
    return _column_0(block, block), _column_1(block, block), _column_2(block, block), _column_3(block, block)


@inlined
def folded(block: Block) -> Any:
    """The two upper rows plus the two lower ones."""
    return _upper(block, block) + _lower(block, block)


@inlined
def everywhere_sum(block: Block) -> Block:
    """The sum of a block, at each of its pixels."""
    eight = folded(block)
    eight += swap_4(eight, eight)
    eight += swap_2(eight, eight)
    eight += swap_1(eight, eight)
    return _join_eights(eight, eight)


@inlined
def get_eight(array: np.ndarray, i: int) -> Any:
    first = get(array, i), get(array, i + 1), get(array, i + 2), get(array, i + 3)
    return first + (get(array, i + 4), get(array, i + 5), get(array, i + 6), get(array, i + 7))


@inlined
def read_fours(array: np.ndarray, places: Any, offset: int) -> Any:
    """Four neighbouring fields from each of eight places, as a vector for each field."""
    return transpose_fours(
        (
            join_fours(load_four(array, places[0] + offset), load_four(array, places[4] + offset)),
            join_fours(load_four(array, places[1] + offset), load_four(array, places[5] + offset)),
            join_fours(load_four(array, places[2] + offset), load_four(array, places[6] + offset)),
            join_fours(load_four(array, places[3] + offset), load_four(array, places[7] + offset)),
        )
    )
