import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recbole_dancer.dancer.propensity.grid import Grid, uniform_hash
from recbole_dancer.data.ages import Timeline

instants = st.integers(0, 12)


@given(
    st.lists(instants, min_size=1, max_size=5),
    st.lists(st.tuples(instants, instants), min_size=1, max_size=4),
    st.integers(1, 4),
)
def test_the_grid_holds_the_cells_of_a_brute_force_search(births, stays, n_periods):
    first, last = np.sort(np.array(stays, float), axis=1).T
    grid = Grid(Timeline(np.array(births, float), first, last, "day", (0,), 3.0, n_periods))
    expected = {
        (u, i, min((now - birth) // 3, n_periods - 1))
        for (u, stay), (i, birth) in itertools.product(enumerate(stays), enumerate(births))
        for now in range(max(min(stay), birth), max(stay) + 1)
    }
    cells = grid.decode(np.arange(grid.size))
    assert sorted(zip(cells.user, cells.item, cells.period, strict=True)) == sorted(expected)
    assert grid.encode(cells).tolist() == list(range(grid.size))
    per_item_period = np.zeros((len(births), n_periods))
    np.add.at(per_item_period, (cells.item, cells.period), 1)
    assert (grid.cells_per_item_period == per_item_period).all()


def test_a_grid_of_ten_billion_cells_is_counted_and_drawn_without_being_built():
    n = 100_000
    grid = Grid(Timeline(np.zeros(n), np.zeros(n), np.ones(n), "day", (0,), 10.0, 1))
    numbers, stands_for = grid.sample(1000, np.random.default_rng(0))
    assert (grid.size, stands_for) == (10**10, 10**7)
    assert 0.45 * n < grid.decode(numbers).user.mean() < 0.55 * n


def test_hashes_are_uniform_and_differ_by_seed():
    one = uniform_hash(np.arange(100_000), 0)
    other = uniform_hash(np.arange(100_000), 1)
    assert np.abs(np.histogram(one, 10, (0, 1))[0] - 10_000).max() < 400
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.02
