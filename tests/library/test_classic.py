"""The paper's claims, on seeded data."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import twins
from grbf_stream import GRBFClassifier
from grbf_stream.classic import BMLC, CATC, ExtendedGRBF, RBFNetwork
from grbf_stream.classic.rbf import orthogonal_least_squares
from plant import blobs, grbf

NETWORKS = pytest.mark.parametrize("kind", [BMLC, CATC, ExtendedGRBF, RBFNetwork])
SEQUENTIAL = pytest.mark.parametrize("kind", [BMLC, CATC, ExtendedGRBF])
KERNELS = pytest.mark.parametrize("kernel", ["gaussian", "full-gaussian", "multiquadric", "thin-plate"])


def clusters(count, apart, seed=0):
    random = np.random.default_rng(seed)
    centres, which = apart * np.eye(3), np.arange(count) % 3
    shapes = np.eye(3) + random.normal(0, 0.35, (3, 3, 3))
    return centres[which] + np.einsum("ni,nij->nj", random.normal(size=(count, 3)), shapes[which]), which


@pytest.mark.parametrize("rank", [3, 2])
def test_the_rules_come_to_rest_where_the_paper_says(rank):
    X, _ = clusters(3000, apart=4.0)
    network = BMLC(3, rank=rank, coupling=0.0, scale=False).fit(X, np.zeros(3000, int))
    activations, axes = network.activations(X), network._layer.axes
    for r, (centre, covariance) in enumerate(zip(network.centres_, network.covariances_, strict=True)):
        local = np.cov(X.T, aweights=activations[:, r], bias=True)
        assert_allclose(centre, np.average(X, axis=0, weights=activations[:, r]), atol=0.1)  # (42)
        directions, variances = twins.cut(axes.directions[r], 3), axes.variances[r] * network._scaler.unit[0] ** 2
        projected = directions @ local @ directions.T
        assert_allclose(local @ directions.T, directions.T * np.diag(projected), atol=0.1 * local.max())  # (43)
        assert_allclose(np.diag(projected) / variances, 1.0, atol=0.12)  # (46)
        if rank == 3:
            assert_allclose(covariance, local, atol=0.1 * local.max())  # (47)
        else:
            assert_allclose(np.sort(variances), np.linalg.eigvalsh(local)[1:], rtol=0.15)


@pytest.mark.parametrize("rule", ["moments", "published"])
def test_the_default_learner_finds_the_same_centres_and_shapes(rule):
    X, y = clusters(6000, apart=15.0)
    network, model = BMLC(3, coupling=0.0).fit(X, y), GRBFClassifier(rule=rule)
    model.learn_many(pd.DataFrame(X), pd.Series(y))
    mixture, scaler = model._model.state.mixture, model._model.state.scaler
    origin, per_unit = twins.cut(scaler.origin, 3), twins.cut(scaler.per_unit, 3)
    for label in range(3):
        own = np.flatnonzero(mixture.group[: mixture.count] == label)
        weights, centres = mixture.activity[own], twins.cut(mixture.centres[own], 3)
        within = np.average([twins.field_covariance(mixture, r) for r in own], axis=0, weights=weights)
        shape = (within + np.cov(centres.T, aweights=weights, bias=True)) / np.outer(per_unit, per_unit)
        centre = origin + np.average(centres, axis=0, weights=weights) / per_unit
        assert_allclose(centre, network.centres_[label], atol=0.2)
        assert_allclose(shape, network.covariances_[label], atol=0.25 * shape.max())


def test_loads_are_balanced_and_the_likelihood_peaks():
    X = np.random.default_rng(0).uniform(size=(4000, 2))
    network = BMLC(16).fit(X, np.zeros(4000, int))
    assert_allclose(network.activations(X).mean(axis=0), 1 / 16, rtol=0.2)
    assert_allclose(network.loads_, 1 / 16, rtol=0.2)
    univar = [step for step in network.history_ if step.stage == "univar"]
    peak = max(univar, key=lambda step: step.log_likelihood)
    assert peak not in (univar[0], univar[-1]) and peak.value == pytest.approx(network.sigma_f_)


def test_weights_learned_afterwards_are_the_loads():
    X, which = clusters(6000, apart=15.0)
    X = X[(which == 0) | (np.arange(6000) % 4 == 0)]
    network = BMLC(4, learn_weights=True).fit(X, np.zeros(len(X), int))
    assert_allclose(network.weights_, network.activations(X).mean(axis=0), atol=0.03)
    assert network.weights_.max() > 0.29


@pytest.mark.parametrize("seed", range(3))
def test_the_extended_network_becomes_a_bmlc(seed):
    random, priors = np.random.default_rng(seed), np.array([0.5, 0.3, 0.15, 0.05])
    y = random.choice(4, 4000, p=priors)
    X = random.normal(size=(4000, 3)) + 3 * np.eye(4)[y, :3]
    labels = np.where(np.arange(4000) % 5 == 0, None, y)
    network = ExtendedGRBF(20, random_state=seed).fit(X, labels)
    assert_allclose(network.reverse_connections_.max(axis=1), 1.0, atol=0.02)
    assert_allclose(np.bincount(network.reverse_connections_.argmax(axis=1), minlength=4) / 20, priors, atol=0.07)
    assert np.mean(network.predict(X) == BMLC(20).fit(X, y).predict(X)) > 0.96


def test_output_rules():
    X, y = blobs(1500, classes=4)
    local, delta = (CATC(12, output_rule=rule).fit(X, y) for rule in ("local", "delta"))
    assert_allclose(local.output_weights_.sum(axis=1), 1.0)
    assert local.output_weights_.min() >= 0 > delta.output_weights_.min()
    assert min(local.score(X, y), delta.score(X, y)) > 0.9


@pytest.mark.parametrize("alpha", [0.01, 0.1])
def test_the_threshold_rejects_a_share_alpha_and_all_noise(alpha):
    X, y = blobs(12_000, features=8)
    network = BMLC(6).fit(X[:4000], y[:4000])
    threshold = network.threshold(X[4000:8000], alpha)
    assert np.mean(network.score_samples(X[8000:]) < threshold) == pytest.approx(alpha, rel=0.35)
    noise = np.random.default_rng(0).uniform(-20, 20, (1000, 8))
    assert not BMLC(6, cutoff=threshold).fit(X[:4000], y[:4000]).activations(noise).any()


@KERNELS
def test_exact_interpolation_interpolates(kernel):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(80, 3)), random.normal(size=80)
    assert_allclose(RBFNetwork(kernel=kernel, centres="samples").fit(X, y).predict(X), y, atol=1e-6)


@KERNELS
@pytest.mark.parametrize("centres", ["kmeans", "ols"])
def test_rbf_networks_classify_and_regress(kernel, centres):
    X, labels = blobs(800, seed=3, features=2)
    for y in (np.array(labels), np.sin(X[:, 0]) + X[:, 1]):
        assert RBFNetwork(kernel=kernel, centres=centres).fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.8


def test_orthogonal_least_squares_picks_what_brute_force_picks():
    random, chosen = np.random.default_rng(0), []
    candidates, targets = random.normal(size=(60, 25)) @ random.normal(size=(25, 25)), random.normal(size=(60, 2))

    def error(column):
        design = np.column_stack([np.ones(60), candidates[:, [*chosen, column]]])
        return np.sum((design @ np.linalg.lstsq(design, targets)[0] - targets) ** 2)

    for _ in range(8):
        chosen.append(min(set(range(25)) - set(chosen), key=error))
    assert orthogonal_least_squares(candidates, targets, 8) == chosen


@NETWORKS
def test_no_arguments_on_unscaled_data(kind):
    X, y = blobs(600)
    X = np.column_stack([X * [1e-6, 1, 1e6, 3] + [0, 1e6, 0, 0], np.ones(600)])
    assert cross_val_score(clone(kind()), X, y, cv=2).mean() > 0.93
    assert_allclose(kind().fit(X, y).predict_proba(X).sum(axis=1), 1.0)


@SEQUENTIAL
def test_one_sample_at_a_time(kind):
    X, y = blobs(2500)
    network, right = kind(), []
    for row, label in zip(X.tolist(), y, strict=True):
        right.append(network.predict_one(dict(enumerate(row))) == label)
        network.learn_one(dict(enumerate(row)), label)
    centres = network.centres_
    network.learn_one(dict(enumerate(X[0])), y[0])
    assert np.mean(right) > 0.9 and not np.array_equal(network.centres_, centres)
    with pytest.raises(ValueError, match="finite number for each"):
        network.learn_one({0: 1.0}, y[0])


@NETWORKS
def test_bad_input(kind):
    X, y = blobs(40)
    with pytest.raises(ValueError, match="NaN"):
        kind().fit(np.where(X > 3, np.nan, X), y)
    with pytest.raises(ValueError, match="inconsistent"):
        kind().fit(X, y[1:])
    with pytest.raises(ValueError, match="n_neurons"):
        kind(41).fit(X, y)
    with pytest.raises(ValueError, match="features"):
        kind().fit(X, y).predict(X[:, :2])
    for rows, count in itertools.product((X, np.ones_like(X)), (1, 40)):
        assert kind().fit(rows[:count], ["only"] * count).predict_proba(X).tolist() == [[1.0]] * 40


def test_the_figures_command(tmp_path):
    X, y = blobs(600)
    pd.DataFrame(X).add_prefix("f").assign(label=y).to_csv(tmp_path / "data.csv", index=False)
    output = grbf("figures", tmp_path / "data.csv", "--out", tmp_path / "figures.png")
    assert all(name in output for name in ("BMLC", "CATC", "ExtendedGRBF", "RBFNetwork"))
    assert (tmp_path / "figures.png").read_bytes().startswith(b"\x89PNG")
