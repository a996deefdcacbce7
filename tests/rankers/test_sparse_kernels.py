import numpy as np
import pytest
from scipy import sparse

from recbole_dancer.rankers.solvers.sparse_kernels import add_damped_similarity


@pytest.mark.parametrize("seed", range(4))
def test_damped_similarity_matches_dense_matrices(seed):
    rng = np.random.default_rng(seed)

    def random_matrix(shape, density):
        return (rng.random(shape) * (rng.random(shape) < density)).astype(np.float32)

    weights = random_matrix((70, 70), 0.05 + 0.3 * seed)
    history = random_matrix((9, 70), 0.1)
    history[3] = 0
    similarity = history @ weights
    damped = np.arcsinh(similarity / (np.sqrt((similarity**2).mean(1, keepdims=True)) + 1e-6))

    def csr_parts(dense):
        matrix = sparse.csr_array(dense)
        return matrix.indptr, matrix.indices, matrix.data

    scores = np.ones_like(history)
    add_damped_similarity(*csr_parts(weights), *csr_parts(history), 2.0, -0.5, scores)
    np.testing.assert_allclose(scores, 1 + (2 - 0.5 * (history > 0)) * damped, atol=1e-5)
