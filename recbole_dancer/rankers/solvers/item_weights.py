"""Which items go with which: sparse (items, items) weights, from who had what."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.compiled import kernel, unsigned
from recbole_dancer.errors import SettingsError

_TASKS_PER_THREAD = 8


def ease_weights(had: sparse.csr_array, penalty: float) -> Floats:
    """EASE (Steck 2019): column j is the ridge regression of item j on all the others."""
    gram = (had.T @ had).toarray(order="F")
    gram[np.diag_indices_from(gram)] += penalty
    factorise, invert = lapack.get_lapack_funcs(("potrf", "potri"), [gram])
    root, failed = factorise(gram, overwrite_a=True)
    if failed:
        raise SettingsError(f"EASE has no solution at reg_weight={penalty}. Raise it.")
    upper, _ = invert(root, overwrite_c=True)
    weights = np.add(upper, upper.T, order="C")
    weights /= -upper.diagonal()
    np.fill_diagonal(weights, 0)
    return weights


def ease_links(had: sparse.csr_array, penalty: float, most_items: int, k: int) -> sparse.csr_array:
    """EASE among the items with most weight, keeping each one's `k` strongest links."""
    weight = had.sum(0)
    items = np.argsort(-weight, kind="stable")[: min(most_items, np.count_nonzero(weight))]
    items = items.astype(np.int32)
    weights, k = ease_weights(had[:, items], penalty), min(k, len(items))
    best = np.argpartition(weights, -k, axis=1)[:, -k:]
    values = np.take_along_axis(weights, best, axis=1)
    line, place = np.nonzero(values > 0)
    entries = values[line, place], (items[line], items[best[line, place]])
    return sparse.csr_array(entries, (had.shape[1],) * 2)


def cosine_links(
    had: sparse.csr_array, k: int, threads: int, shrink: float = 1.0, ticket: Ints | None = None
) -> sparse.csr_array:
    """Row i holds the `k` items j with the greatest x_i . x_j / (|x_i| |x_j| + shrink).

    Of equals, those with the lowest `ticket` are kept.
    """
    by_item, n_items = had.T.tocsr(), had.shape[1]
    norm = np.sqrt(by_item.power(2).sum(1))
    links, values = np.zeros((n_items, k), np.int32), np.zeros((n_items, k), np.float32)
    sides = [part for side in (by_item, had) for part in (side.indptr, side.indices, side.data)]
    shared = [*sides, norm, np.float32(shrink), np.arange(n_items) if ticket is None else ticket]
    shared += [links, values]
    ends = np.linspace(0, n_items, threads * _TASKS_PER_THREAD + 1).astype(int)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda own: _nearest(*own, *shared), pairwise(ends)))
    starts = np.arange(n_items + 1, dtype=np.int32 if n_items * k < 2**31 else np.int64) * k
    result = sparse.csr_array((values.ravel(), links.ravel(), starts), (n_items, n_items))
    result.eliminate_zeros()
    return result


@kernel
def _nearest(
    first: int, last: int, item_starts: Ints, users: Ints, item_values: Floats, user_starts: Ints,
    items: Ints, user_values: Floats, norm: Floats, shrink: np.float32, ticket: Ints, links: Ints,
    values: Floats,
) -> None:  # fmt: skip
    """Fill rows `first` to `last` of `links` and `values`."""
    total, met = np.zeros(len(norm), np.float32), np.empty(len(norm) + 1, unsigned)
    met_by, k = np.full(len(norm), -1, np.int32), links.shape[1]
    for i in range(first, last):
        count = 0
        for a in range(item_starts[i], item_starts[i + 1]):
            user, value = users[a], item_values[a]
            for b in range(unsigned(user_starts[user]), unsigned(user_starts[user + 1])):
                met[unsigned(count)] = j = unsigned(items[b])
                count += met_by[j] != i
                met_by[j] = i
                total[j] += value * user_values[b]
        total[i] = 0
        cosine = np.empty(count, np.float32)
        for n in range(count):
            cosine[n] = total[met[n]] / (norm[i] * norm[met[n]] + shrink)
            total[met[n]] = 0
        least = np.partition(cosine, count - k)[count - k] if count > k else np.float32(0)
        tied, kept = np.sort(ticket[met[:count][cosine == least]]), 0
        edge = tied[k - (cosine > least).sum() - 1] if least > 0 else -1
        for n in range(count):
            if cosine[n] > least or (cosine[n] == least and ticket[met[n]] <= edge):
                links[i, kept], values[i, kept] = met[n], cosine[n]
                kept += 1
