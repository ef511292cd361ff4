"""Fit the weights of traits. Each fit starts from zero, with a penalty on large weights."""

import numpy as np
from scipy import optimize, special

from gpuhet.image.bodies.grow import spread
from gpuhet.image.bodies.joins import describe_pairs
from gpuhet.image.nuclei.debris import describe, plausible, weigh
from gpuhet.image.nuclei.outlines import find_outlines, paint, refine, select
from gpuhet.image.nuclei.working import prepare
from gpuhet.image.objects import find_objects
from gpuhet_kernels.image.parameters import Joins, Traits
from tools.fit.examples import cut_in_two
from tools.fit.objective import BACKEND, count_objects, credits, overlaps

OFFSETS = np.arange(-0.9, 1.6, 0.3)  # steps: where each outline is tried
# Penalties on the squared weights of standardised traits, beside a loss that is a mean.
EVIDENCE_PENALTY, OFFSET_PENALTY, JOIN_PENALTY = 3e-4, 0.03, 1e-3
# These describe the microscope, which must not decide whether an object is a nucleus.
NO_EVIDENCE = ("coarseness", "field_texture")
USUAL_F1 = 0.8  # what one more object costs, where a perfect match gains 2
FALSE_JOIN = 3.0  # in a simulation; cells that touch must not be lost from a count


def _minimise(group, traits, weights, loss, penalty, unused=()):
    """The weights that minimise `loss`, which maps the weighted sums to losses and their slopes."""
    weights = weights / weights.sum()
    centre = weights @ traits
    scale = np.sqrt(weights @ (traits - centre) ** 2) + 1e-9
    centre[0], scale[0] = 0, 1  # the first trait is the constant
    scale[[group._fields.index(name) for name in unused]] = np.inf
    standard, penalties = (traits - centre) / scale, penalty * (np.arange(len(scale)) > 0)

    def total(x):
        losses, slopes = loss(standard @ x)
        gradient = (weights * slopes) @ standard + 2 * penalties * x
        return weights @ losses + penalties @ x**2, gradient

    x = optimize.minimize(total, np.zeros(len(scale)), jac=True, method="L-BFGS-B").x / scale
    x[0] -= x @ centre
    return group(*map(float, x))


def _logistic(answers):
    return lambda sums: (np.logaddexp(0, sums) - answers * sums, special.expit(sums) - answers)


def _candidates(example, parameters):
    """An example's plausible outlines: their traits, and a function that paints them."""
    image = prepare(BACKEND, example.image, example.diameter, parameters.seeds)
    outlines = find_outlines(BACKEND, image, parameters)
    if not len(outlines.fields):
        return np.empty((0, len(Traits._fields))), None
    traits = describe(BACKEND, image, outlines)
    chosen = np.flatnonzero(plausible(BACKEND, image, outlines, traits))

    def shared_pixels(offset=None):
        moved = select(outlines, chosen)
        offsets = weigh(BACKEND, parameters.offsets, traits)[chosen]
        offsets = offsets if offset is None else np.full_like(offsets, offset)
        refine(BACKEND, image, moved, parameters.edges, offsets)
        labels, _ = paint(BACKEND, image, moved, example.image.shape)
        shared = overlaps(labels[0], example.truth)
        return np.pad(shared, [(0, len(chosen) + 1 - len(shared)), (0, 0)])

    return traits.T[chosen], shared_pixels


def _offset_table(examples, parameters):
    """Each outline's traits, its weight in the objective, and its credit at each of `OFFSETS`."""
    rows = []
    for example in examples:
        traits, shared_pixels = _candidates(example, parameters)
        if len(traits):
            tables = [shared_pixels(offset) for offset in OFFSETS]
            weights = np.full(len(traits), example.weight / count_objects(tables[0]))
            rows.append((traits, weights, np.transpose([credits(table) for table in tables])))
    return map(np.concatenate, zip(*rows, strict=True))


def fit_offsets(examples, parameters):
    """How far to move each outline, so that it best matches the one that was drawn."""
    traits, weights, table = _offset_table(examples, parameters)

    def loss(offsets):  # the table, smoothed between its columns
        distances = (OFFSETS - offsets[:, None]) / 0.18
        shares = special.softmax(-(distances**2) / 2, axis=1)
        credit = (shares * table).sum(axis=1)
        return -credit, -(shares * (table - credit[:, None]) * distances).sum(axis=1) / 0.18

    return _minimise(Traits, traits, weights, loss, OFFSET_PENALTY)


def _evidence_table(examples, parameters):
    """Each outline's traits, the change in F1 from keeping it, and whether that is a gain."""
    rows = []
    for example in examples:
        traits, shared_pixels = _candidates(example, parameters)
        if len(traits):
            shared = shared_pixels()
            gains = 2 * credits(shared) - USUAL_F1
            inside = shared[1:, 1:]  # (outlines, drawn objects)
            drawn = inside.sum(axis=1) > shared[1:, 0]
            largest = np.zeros(len(gains), bool)
            largest[inside.argmax(axis=0)[inside.any(axis=0)]] = True
            if example.source == "cil6843":  # only a cell's largest outline is surely a nucleus
                gains = np.select([largest, drawn], [1, 0], -USUAL_F1)
            else:  # a nucleus that is outlined badly is still not debris
                gains = np.where(drawn & largest, np.maximum(gains, 0.1), gains)
            rows.append((traits, example.weight * np.abs(gains) / count_objects(shared), gains > 0))
    return map(np.concatenate, zip(*rows, strict=True))


def fit_evidence(examples, parameters):
    """Which outlines are nuclei."""
    traits, weights, answers = _evidence_table(examples, parameters)
    return _minimise(Traits, traits, weights, _logistic(answers), EVIDENCE_PENALTY, NO_EVIDENCE)


def _join_table(examples, parameters):
    """Each close pair's traits, its weight, and whether both nuclei are in one true cell."""
    rows = []
    for example in [*examples, *map(cut_in_two, examples)]:
        nuclei, diameter = example.nuclei, example.diameter
        objects = find_objects(BACKEND, nuclei)
        arguments = nuclei, len(objects.areas), [example.image], None, diameter, parameters.bodies
        pairs = describe_pairs(BACKEND, objects, spread(BACKEND, *arguments)[1])
        cells = overlaps(nuclei[0], example.truth)[1:].argmax(axis=1)
        first, slot = np.nonzero(pairs.partners >= 0)
        same = (cells[first] == cells[pairs.partners[first, slot]]) & (cells[first] > 0)
        weights = np.where(same | (example.source == "cil6843"), 1, FALSE_JOIN)
        rows.append((pairs.traits[first, slot], weights * example.weight / len(cells), same))
    return map(np.concatenate, zip(*rows, strict=True))


def fit_joins(examples, parameters):
    """Which neighbours are parts of one cell."""
    traits, weights, answers = _join_table(examples, parameters)
    return _minimise(Joins, traits, weights, _logistic(answers), JOIN_PENALTY)
