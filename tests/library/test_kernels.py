"""Each kernel against its NumPy twin, on models that have learned for a while."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twins
from grbf_stream import GRBFClassifier, GRBFDetector
from grbf_stream.classic import CATC
from grbf_stream.classic import kernel as published
from grbf_stream.classifier import kernel as classifier
from grbf_stream.classifier import neighbours
from grbf_stream.density import kernel as density
from grbf_stream.density import tail
from grbf_stream.mixture import growth
from grbf_stream.mixture.mixture import TAILS
from plant import blobs, healthy
from twins import cut, in_units, scatter_of

CLASSES = 4


def as_dict(row):
    return {f"f{j:02}": value for j, value in enumerate(row)}


@pytest.fixture(scope="module", params=[(3, "moments"), (21, "moments"), (21, "published")], ids=str)
def case(request):
    """A classifier, and samples that it has not seen, with their labels' numbers."""
    features, rule = request.param
    rows, labels = blobs(640, 1, CLASSES, features)
    rows = rows + features**0.5 * np.random.default_rng(0).normal(size=rows.shape)
    model = GRBFClassifier(rule=rule)
    for row, label in zip(rows[:600], labels, strict=False):
        model.learn_one(as_dict(row), label)
    return model, rows[600:], model._classes.numbers(labels[600:])


@pytest.mark.parametrize("gaps", [0, 2])
def test_the_layers_vote_as_their_twins_do(case, gaps):
    model, rows, _ = case
    state = model._model.state
    for row in rows[:10].copy():
        row[:gaps] = np.nan
        answer = model.predict_proba_one(as_dict(row))
        x, ballots, mixture, voter = (
            in_units(state.scaler, row),
            cut(state.ballots, CLASSES),
            state.mixture,
            state.neighbours,
        )
        distances, listed = twins.plain_distances(mixture, x), mixture.shortlist[: mixture.listed]
        assert_allclose(mixture.distances[: mixture.count], distances, rtol=2e-3, atol=1e-3)
        assert_allclose(distances[listed], np.sort(distances)[: len(listed)], rtol=2e-3)
        posterior = twins.class_posterior(mixture, x, listed, CLASSES)
        assert_allclose(ballots[classifier.MIXTURE], np.log(posterior + classifier.DOUBT), atol=5e-3)
        assert_allclose(ballots[classifier.CENTROID], twins.centroid_vote(state.centroid, x), atol=5e-3)
        near = twins.exemplar_distances(voter, x, state.per_spread)
        assert_allclose(voter.reach, near[voter.neighbours], rtol=1e-3)
        assert_allclose(np.sort(voter.reach)[:3], np.sort(near)[:3], rtol=2e-3)
        sketched, exact = voter.sketch.distances[: len(near)], near - neighbours.NEAREST * len(x)
        assert_allclose(sketched * exact.sum() / sketched.sum(), exact, atol=0.01 * exact.mean())
        assert_allclose(
            np.exp(ballots[classifier.NEIGHBOURS]) - 1e-3,
            twins.exemplar_vote(voter, near, voter.neighbours, CLASSES),
            atol=1e-3,
        )
        z = (x - cut(state.middle, len(x))) * cut(state.per_spread, len(x))
        assert_allclose(np.exp(ballots[classifier.HIDDEN]) - 1e-3, twins.hidden_pass(state.hidden, z)[2], atol=1e-3)
        assert_allclose(ballots[classifier.SEQUENCE], twins.sequence_vote(state.sequence), atol=1e-3)
        assert_allclose(list(answer.values()), twins.stacked(state.stacking, ballots), atol=1e-4)


def test_the_layers_learn_as_their_twins_do(case):
    model, rows, labels = copy.deepcopy(case)
    state, size, moves = model._model.state, rows.shape[1], 0
    for row, label in zip(rows, labels, strict=True):
        model.predict_proba_one(as_dict(row))
        before, ballots, x = state.copy(), cut(state.ballots, CLASSES), in_units(state.scaler, row)
        model.learn_one(as_dict(row), model._classes.labels[label])
        running = cut(np.array([state.scaler.mean, state.scaler.variance]), size)
        assert_allclose(running, twins.scaler_observe(before.scaler, row), rtol=1e-9)
        assert_allclose(state.stacking.weights[:7], twins.stacking_learn(before.stacking, ballots, label), atol=1e-4)
        z = (x - cut(before.middle, size)) * cut(before.per_spread, size)
        inner, outer = twins.hidden_learn(before.hidden, z, label)
        assert_allclose(state.hidden.inner, inner, atol=1e-3)
        assert_allclose(state.hidden.outer, outer, atol=1e-3)
        assert_allclose(
            cut(state.smoothed, CLASSES),
            0.75 * cut(before.smoothed, CLASSES) + 0.25 * ballots[classifier.MIXTURE],
            atol=1e-4,
        )
        centre = cut(before.centroid.centres[label], size)
        assert_allclose(cut(state.centroid.centres[label], size), centre + 0.2 * (x - centre), atol=1e-3)
        assert_allclose(cut(state.neighbours.rows[state.neighbours.born - 1], size), x, rtol=1e-5)
        if state.mixture.count > before.mixture.count or state.mixture.refresh_due != before.mixture.refresh_due:
            continue
        for r, share, centre, scatter in twins.moved(before.mixture, x, label):
            moves += 1
            assert_allclose(cut(state.mixture.centres[r], size), centre, atol=2e-3, rtol=1e-3)
            if state.mixture.axes.rank:
                old, mass, mu = before.mixture, before.mixture.mass[r] + share, before.mixture.coupling
                deviation = (x - cut(old.centres[r], size)) @ cut(old.metric.whitener, size)
                rates = share * (1 - share / mass) / (mass + mu), growth.RULE_PULL * mu / mass, 1.0
                directions, variances = twins.adapted_axes(
                    cut(old.axes.directions[r], size), old.axes.variances[r], deviation, *rates
                )
                assert_allclose(cut(state.mixture.axes.directions[r], size), directions, atol=2e-3)
                assert_allclose(state.mixture.axes.variances[r], variances, rtol=2e-3)
            else:
                expected = scatter_of(before.mixture.moments.scatter[r], size) + scatter
                assert_allclose(
                    scatter_of(state.mixture.moments.scatter[r], size), expected, atol=1e-3 * expected.max()
                )
    assert moves > 20


def test_a_refresh_rebuilds_the_covariances(case):
    model, rows, _ = copy.deepcopy(case)
    mixture, size = model._model.state.mixture, rows.shape[1]
    before, mixture.is_stale = mixture.copy(), 1
    model.predict_proba_one(as_dict(rows[0]))
    variance = twins.scaler_variance(model._model.state.scaler)
    shared = twins.shared_covariance(scatter_of(before.metric.scatter, size), before.metric.mass, variance, 0.0)
    assert_allclose(cut(mixture.metric.covariance, size), shared, atol=1e-4 * shared.max())
    for r in range(mixture.count):
        covariance = twins.field_covariance(mixture, r)
        assert_allclose(mixture.log_scale[r], -np.linalg.slogdet(covariance)[1] / 2, atol=1e-2)
        if not mixture.axes.rank:
            expected = (scatter_of(mixture.moments.scatter[r], size) + mixture.coupling * shared) / (
                mixture.mass[r] + mixture.coupling
            )
            assert_allclose(covariance, expected, atol=1e-3 * expected.max())


def test_relevances_climb_the_likelihood_of_the_fine_vote(case):
    model, rows, labels = copy.deepcopy(case)
    state, checked = model._model.state, 0
    for row, label in zip(rows, labels, strict=True):
        model.predict_proba_one(as_dict(row))
        voter, per_spread, neighbours = (
            state.neighbours.copy(),
            state.per_spread.copy(),
            state.neighbours.neighbours.copy(),
        )
        x = in_units(state.scaler, row)

        def right(voter=voter, x=x, per_spread=per_spread, neighbours=neighbours, label=label):
            return twins.exemplar_vote(voter, twins.exemplar_distances(voter, x, per_spread), neighbours, CLASSES)[
                label
            ]

        start, slopes = right(), []
        for j in range(len(x)):
            voter.log_relevance[j] += 0.01
            slopes.append((np.log(right() + 0.1) - np.log(start + 0.1)) / 0.01)
            voter.log_relevance[j] -= 0.01
        model.learn_one(as_dict(row), model._classes.labels[label])
        if 0.05 < start < 0.95:
            step = 0.4 * np.array(slopes) / np.sqrt(cut(state.neighbours.squared_gradient, len(x)) + 0.01)
            change = cut(state.neighbours.log_relevance - voter.log_relevance, len(x))
            assert_allclose(change - change.mean(), step - step.mean(), atol=5e-3)
            checked += 1
    assert checked


@pytest.mark.parametrize("rule", ["moments", "published"])
def test_the_density_and_its_tail(rule):
    rows, detector = healthy(1035, features=10), GRBFDetector(rule=rule)
    for row in rows[:1025]:
        detector.learn_one(as_dict(row))
    state = detector._density.state
    for row in rows[1025:]:
        x, spreads = in_units(state.scaler, row), np.log(twins.scaler_variance(state.scaler)).sum() / 2
        levels = [twins.log_activity(state.mixture, x, level, growth.LEARNERS) for level in range(len(density.CAPS))]
        remote = density.LANDMARK_SAY * (TAILS + 10) * twins.remoteness(state.landmarks, x)
        assert_allclose(detector.log_likelihood_one(as_dict(row)), np.mean(levels) + spreads - remote, atol=0.1)
    nlls = state.tail.nlls
    assert_allclose([state.tail.middle, state.tail.edge], np.quantile(nlls, [0.5, 0.9]), atol=0.1)
    assert_allclose(state.tail.slope, np.maximum(nlls - state.tail.edge, 0).mean() / tail.EDGE_SHARE, rtol=1e-3)


@pytest.mark.parametrize("output_rule", ["local", "delta"])
def test_the_published_rules_as_printed(output_rule):
    rows, labels = blobs(300, 2, features=5)
    network = CATC(4, rank=3, output_rule=output_rule).fit(rows, labels)
    layer, x = network._layer, network._scaler(rows[:1])[0]
    layer.noise[:], layer.rate = 0.0, 0.05
    before, found = layer.copy(), np.empty(1)
    activations, log_activity = twins.published_activations(before, x)
    published.present(layer, network._padded(rows[:1]), np.array([1]), np.array([0]), network._rules(), found)
    assert_allclose(found, log_activity, atol=1e-3)
    for r in np.flatnonzero(activations > published.LEAST_ACTIVATION):
        rate, deviation = 0.05 * activations[r], x - cut(before.centres[r], 5)
        assert_allclose(cut(layer.centres[r] - before.centres[r], 5), rate * deviation, atol=1e-5)
        fields = cut(before.axes.directions[r], 5), before.axes.variances[r]
        directions, variances = twins.adapted_axes(
            *fields, deviation, rate, layer.coupling[0] / layer.loads[r], layer.variance
        )
        assert_allclose(cut(layer.axes.directions[r], 5), directions, atol=1e-4)
        assert_allclose(layer.axes.variances[r], variances, rtol=1e-4)
        expected = before.outputs[r] if output_rule == "local" else activations @ before.outputs
        assert_allclose(layer.outputs[r] - before.outputs[r], rate * (np.eye(3)[1] - expected), atol=1e-6)
