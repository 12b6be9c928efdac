"""The kernels' arithmetic again, slowly and plainly, in float64. Each twin reads a state as it was before a sample."""

import numpy as np
from scipy import special, stats

from grbf_stream.classifier import centroid, hidden, neighbours, sequence, stacking
from grbf_stream.density import landmarks
from grbf_stream.mixture import growth, metric, mixture
from grbf_stream.mixture.mixture import TAILS


def cut(values, size):
    """Without the padding on the last axis."""
    return np.array(values[..., :size], float)


def scatter_of(kept, size):
    """The whole of a matrix whose upper triangle is kept."""
    upper = np.triu(cut(kept, size))
    return upper + np.triu(upper, 1).T


def in_units(scaler, row):
    return (row - cut(scaler.origin, len(row))) * cut(scaler.per_unit, len(row))


def scaler_variance(scaler):
    return cut(np.maximum(scaler.variance, 1e-4 * scaler.peak_variance), scaler.features)


def scaler_observe(scaler, row):
    """The running mean and variance after an ordinary sample."""
    mean, variance, seen = cut(np.array([scaler.mean, scaler.variance, scaler.seen]), len(row))
    offset, gain = in_units(scaler, row) - mean, 1 / (seen + 1)
    return mean + gain * offset, (1 - gain) * (variance + gain * offset**2)


def shared_covariance(scatter, mass, variance, heat):
    pull = metric.DIAGONAL_PULL * len(variance)
    own = (np.diag(scatter) + variance) / (mass + 1)
    floor = own * (pull / (mass + pull) + metric.RIDGE) + (metric.GLOBAL_FLOOR + heat) * variance
    return scatter / (mass + pull) + np.diag(floor)


def field_covariance(neurons, r):
    size = neurons.features
    if not neurons.axes.rank:
        root = cut(neurons.moments.whitener[r], size)
        return np.linalg.inv(root @ root.T)
    back = np.linalg.inv(cut(neurons.metric.whitener, size))
    return back.T @ axes_covariance(neurons.axes, r) @ back


def axes_covariance(axes, r):
    """(48)"""
    directions = cut(axes.directions[r], axes.features)
    return directions.T * (axes.variances[r] - axes.rest[r]) @ directions + axes.rest[r] * np.eye(axes.features)


def mahalanobis(offset, covariance):
    """Over the values that are present."""
    has = ~np.isnan(offset)
    return offset[has] @ np.linalg.solve(covariance[np.ix_(has, has)], offset[has])


def log_field(neurons, r, x):
    has, covariance = ~np.isnan(x), field_covariance(neurons, r)
    centre = cut(neurons.centres[r], neurons.features)
    return stats.multivariate_t(centre[has], covariance[np.ix_(has, has)], df=TAILS).logpdf(x[has])


def plain_distances(neurons, x):
    covariance = cut(neurons.metric.covariance, neurons.features)
    return np.array([mahalanobis(x - centre, covariance) for centre in cut(neurons.centres[: neurons.count], len(x))])


def class_posterior(neurons, x, listed, classes):
    logs = [log_field(neurons, r, x) + np.log(neurons.activity[r] + mixture.LEAST_WEIGHT) for r in listed]
    return np.bincount(neurons.group[listed].astype(int), special.softmax(logs), classes)


def log_activity(neurons, x, group, shortlist):
    """(6), in the frame's units."""
    own = np.flatnonzero(neurons.group[: neurons.count] == group)
    weights = neurons.activity[own] + mixture.LEAST_WEIGHT
    nearest = np.argsort(plain_distances(neurons, x)[own])[:shortlist]
    return special.logsumexp([log_field(neurons, r, x) for r in own[nearest]], b=weights[nearest] / weights.sum())


def moved(neurons, x, group):
    """Rule 33 with the gain a_r / n_r: for each neuron that learns, its share, new centre and added scatter."""
    own = np.flatnonzero(neurons.group[: neurons.count] == group)
    own = own[np.argsort(plain_distances(neurons, x)[own])[:3]]
    shares = special.softmax([growth.SHARPNESS * log_field(neurons, r, x) for r in own])
    for r, share in zip(own, shares, strict=True):
        if share >= growth.LEAST_SHARE:
            centre, gain = cut(neurons.centres[r], len(x)), share / (neurons.mass[r] + share)
            yield r, share, centre + gain * (x - centre), share * (1 - gain) * np.outer(x - centre, x - centre)


def adapted_axes(directions, variances, deviation, rate, pull, target):
    """Rules 39 and 45, and Gram-Schmidt."""
    along = directions @ deviation
    q, r = np.linalg.qr((directions + rate * np.outer(along / variances, deviation)).T)
    return (q * np.sign(np.diag(r))).T, (variances + rate * (along**2 - variances + pull * target)) / (1 + rate * pull)


def centroid_vote(layer, x):
    covariance = cut(layer.metric.covariance, len(x))
    squares = np.array([mahalanobis(x - centre, covariance) for centre in cut(layer.centres, len(x))])
    power = (TAILS + np.isfinite(x).sum()) / 2
    return np.log(special.softmax(-power * np.log1p(squares / TAILS)) + centroid.DOUBT)


def exemplar_distances(layer, x, per_spread):
    scales = np.exp(cut(layer.log_relevance, len(x))) * cut(per_spread, len(x))
    return np.nansum(scales * np.abs(cut(layer.rows[: layer.born], len(x)) - x), axis=1) + neighbours.NEAREST * len(x)


def exemplar_vote(layer, distances, listed, classes):
    say = distances[listed] ** -neighbours.FALL_OFF
    return np.bincount(layer.label[listed].astype(int), say / say.sum(), classes)


def hidden_pass(layer, z):
    inputs = np.nan_to_num(np.arcsinh(z))
    units = np.maximum(inputs @ layer.inner / len(z) ** 0.5 + layer.bias, 0)
    return inputs, units, special.softmax(layer.outer @ units)


def hidden_learn(layer, z, label):
    inputs, units, probabilities = hidden_pass(layer, z)
    errors = np.eye(layer.classes)[label] - probabilities
    outer_squares = hidden.KEEP * layer.outer_squares + errors**2 * np.mean(units**2)
    slope = (units > 0) * (errors @ layer.outer)
    inner_squares = hidden.KEEP * layer.inner_squares + slope**2 * (inputs @ inputs + 1) / (len(z) + 1)
    inner = layer.inner + hidden.INNER_RATE * np.outer(inputs, slope / np.sqrt(inner_squares + 0.01))
    return inner, layer.outer + hidden.OUTER_RATE * np.outer(errors / np.sqrt(outer_squares + 1), units)


def sequence_vote(layer):
    count = layer.classes
    staying = (layer.stays + 1 / count) / (layer.steps + 1)
    steps = cut(layer.follows, count) + staying * np.eye(count) + (1 - staying) / count
    return np.log(cut(layer.belief, count) @ (steps / steps.sum(axis=1, keepdims=True)) + sequence.DOUBT)


def stacked(state, ballots):
    return special.softmax(state.weights[: state.layers] @ ballots)


def stacking_learn(state, ballots, label):
    slope, uncertainty = ballots[:, label] - ballots @ stacked(state, ballots), cut(state.uncertainty, state.layers)
    stride = np.linalg.solve(np.linalg.inv(uncertainty) + np.outer(slope, slope), slope)
    return np.maximum(state.weights[: state.layers] + stride, stacking.LEAST_WEIGHT)


def remoteness(marks, x):
    distances = np.einsum("j,bjl->bl", cut(marks.scales, len(x)), np.abs(marks.places - x[None, :, None])) / len(x)
    nearest = np.where(marks.ripe > 0, distances, np.inf).min(axis=0)
    return np.log(nearest[np.isfinite(nearest)] + landmarks.NEAREST).mean()


def given_the_others(regimes, z):
    """The likeliest neuron; and in it, each feature's residual and variance, from the covariance's own blocks."""
    size, count = len(z), regimes.count
    covariances, offsets = np.linalg.inv(regimes.precision[:count, :size, :size]), z - regimes.centres[:count, :size]
    squares = np.array(
        [offset @ np.linalg.solve(each, offset) for each, offset in zip(covariances, offsets, strict=True)]
    )
    winner = np.argmax(regimes.log_weight[:count] - 0.5 * (TAILS + size) * np.log1p(squares / TAILS))
    covariance, offset, found = covariances[winner], offsets[winner], []
    for j, others in enumerate(~np.eye(size, dtype=bool)):
        slopes = np.linalg.solve(covariance[others][:, others], covariance[others, j])
        found.append((offset[j] - slopes @ offset[others], covariance[j, j] - slopes @ covariance[others, j]))
    return winner, *np.transpose(found)


def published_activations(layer, x):
    """(3), (6) and (7)"""
    centres = cut(layer.centres, layer.features)
    logs = [stats.multivariate_normal(c, axes_covariance(layer.axes, r)).logpdf(x) for r, c in enumerate(centres)]
    logs = logs + np.log(layer.weight) + layer.log_share
    return special.softmax(logs), special.logsumexp(logs)
