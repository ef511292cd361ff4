"""Search for the constants that no regression gives, by CMA-ES."""

import cma
import numpy as np

from tools.fit.objective import objective

STEP = 0.1  # of each constant's unit, at the start
BATCHES = 3  # each generation is ranked on a third of the images
# A constant moves in proportion to its value, which keeps its sign, unless it has a unit here.
UNITS = {
    "per_trough": 8,
    "cost_per_texture": 15,
    "cost_per_sharpness": 10,
    "cost_of_small_piece": 2,
    "cost_per_stretch": 1.5,
    "per_aim": 2,
    "per_step": 3,
    "per_border": 3,
    "imbalance": 0.4,
    "neck": 0.3,
    "local_inner": 0.8,
    "local_outer": 0.8,
    "smoothing": 1,
    "pixel_offset": 0.4,
    "downhill_discount": 1,
}


def _moved(parameters, groups, steps):
    steps = iter(steps)
    for name in groups:
        group = getattr(parameters, name)
        values = [
            value + UNITS[key] * next(steps) if key in UNITS else value * np.exp(next(steps))
            for key, value in group._asdict().items()
        ]
        parameters = parameters._replace(**{name: type(group)(*map(float, values))})
    return parameters


def search(examples, parameters, groups, generations, seed):
    """Improve the named groups, from `parameters`. They stay if the search ends on worse."""
    size, rng = sum(len(getattr(parameters, name)) for name in groups), np.random.default_rng(seed)
    strategy = cma.CMAEvolutionStrategy(
        np.zeros(size), STEP, {"seed": seed + 1, "verbose": -9, "CMA_diagonal": True}
    )
    means = []
    for generation in range(generations):
        if generation % BATCHES == 0:  # deal each source's images out evenly
            dealt = sorted(examples, key=lambda example: (example.source, rng.random()))
        batch, trials = dealt[generation % BATCHES :: BATCHES], strategy.ask()
        strategy.tell(trials, [-objective(batch, _moved(parameters, groups, t)) for t in trials])
        means.append(strategy.mean.copy())
    moved = _moved(parameters, groups, np.mean(means[-max(generations // 3, 1) :], axis=0))
    return max(parameters, moved, key=lambda candidate: objective(examples, candidate))
