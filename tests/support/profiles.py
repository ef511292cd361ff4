"""Transfer problems that are hard for a solver."""

import numpy as np

KINDS = (
    "plain", "sparse", "counts", "empty", "duplicates", "low rank", "nearly alike", "pure", "tiny"
)  # fmt: skip


def hard_profiles(rng, kind, n, k):
    """(n, k) profiles of one of KINDS."""
    values = rng.dirichlet(np.full(k, rng.choice([0.3, 1, 10])), n)
    if kind == "sparse":
        values *= (rng.random((n, k)) < 0.4) | (values == values.max(1, keepdims=True))
    elif kind == "counts":
        values = rng.multinomial(rng.choice([10, 1000]), values).astype(float)
    elif kind == "empty":
        values[:, rng.permutation(k)[: rng.integers(1, k)]] = 0
        values += 1e-3 * values.any(0)
    elif kind == "duplicates":
        values = values[rng.integers(rng.integers(1, 4), size=n) % n]
    elif kind == "low rank":
        values = rng.dirichlet(np.ones(2), n) @ values[:2]
    elif kind == "nearly alike":
        values = values[0] + values * 10 ** rng.uniform(-6, -1)
    elif kind == "pure":
        values = np.eye(k)[values.argmax(1)]
    elif kind == "tiny":
        values = 10 ** rng.uniform(-12, 0, (n, k))
    return values / values.sum(1, keepdims=True)


def hard_problems(rng, count, n, k1, k2):
    """Sources and targets: unrelated, exactly related, or (where they can be) equal."""
    sources = np.array([hard_profiles(rng, rng.choice(KINDS), n, k1) for _ in range(count)])
    targets = np.array([hard_profiles(rng, rng.choice(KINDS), n, k2) for _ in range(count)])
    for index in range(0, count, 4):
        targets[index] = sources[index] @ hard_profiles(rng, rng.choice(KINDS), k1, k2)
    if k1 == k2:
        targets[1::4] = sources[1::4]
    return sources, targets
