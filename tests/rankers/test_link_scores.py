import numpy as np
import pytest
from scipy import sparse

from recbole_dancer.rankers.solvers.sparse_kernels import add_damped_similarity


@pytest.mark.parametrize("seed", range(4))
def test_damped_likeness_is_that_of_dense_matrices(seed):
    rng = np.random.default_rng(seed)
    links, had = (
        (rng.random(shape) * (rng.random(shape) < share)).astype(np.float32)
        for shape, share in (((70, 70), 0.05 + 0.3 * seed), ((9, 70), 0.1))
    )
    had[3] = 0
    likeness = had @ links
    damped = np.arcsinh(likeness / (np.sqrt((likeness**2).mean(1, keepdims=True)) + 1e-6))
    scores, rows, own = np.ones_like(had), sparse.csr_array(links), sparse.csr_array(had)
    add_damped_similarity(
        rows.indptr, rows.indices, rows.data, own.indptr, own.indices, own.data, 2.0, -0.5, scores
    )
    np.testing.assert_allclose(scores, 1 + (2 - 0.5 * (had > 0)) * damped, atol=1e-5)
