"""The classifier's records. Of a scatter matrix, only the upper triangle has a meaning."""

from grbf_stream.storage.arrays import F32, I64
from grbf_stream.storage.schema.common import Age, Count, Record, Scaler, Span


class Metric(Record):
    """Σ_f, the covariance that neurons share. Each array has shape (D, D)."""

    mass: float  # the samples in `scatter`
    scatter: F32
    covariance: F32  # as of the last refresh
    whitener: F32  # the upper triangular U with Uᵀ Σ_f U = I
    log_scale: float  # ln det U


class Moments(Record):
    """Fields as full covariances."""

    scatter: F32  # (M, D, D)
    whitener: F32  # (M, D, D), as of each neuron's last rebuild


class LocalAxes(Record):
    """Fields as R directions and a spherical rest, in the space that Σ_f whitens (equation 48)."""

    directions: F32  # (M, R, D)
    variances: F32  # (M, R)
    rest: F32  # (M,)


class Mixture(Record):
    metric: Metric
    moments: Moments | None  # exactly one of these two
    axes: LocalAxes | None
    centres: F32  # (M, D), scaled
    whitened_centres: F32  # (M, D)
    group: I64  # (M,): each neuron's class
    mass: F32  # (M,): n_r
    unfactored: F32  # (M,): the mass taken since its last rebuild
    activity: F32  # (M,): the recent ⟨a_r⟩, which is its weight
    log_scale: F32  # (M,): −½ ln det Σ_r
    coupling: float  # μ
    log_constant: float  # of the Student-t density
    learned: Count  # samples
    refresh_due: Count  # the value of `learned` at which Σ_f is next rebuilt
    is_stale: bool  # features have been added since it last was


class Centroid(Record):
    metric: Metric
    centres: F32  # (K, D), scaled
    whitened_centres: F32  # (K, D)


class Neighbours(Record):
    born: Count  # samples ever kept. Number i lies in row i mod 2,048
    rows: F32  # (N, D), scaled
    label: I64  # (N,)
    log_relevance: F32  # (D,)
    squared_gradient: F32  # (D,), for AdaGrad
    grid_origin: F32  # (D,): the first pass of a search rounds (row − grid_origin) · grid_steps towards zero
    grid_steps: F32  # (D,)


class Hidden(Record):
    """A network of H ReLU units, with AdaGrad's sums of squared gradients."""

    inner: F32  # (D, H)
    bias: F32  # (H,)
    inner_squares: F32  # (H,)
    outer: F32  # (K, H)
    outer_squares: F32  # (K,)


class Sequence(Record):
    belief: F32  # (K,): the probabilities of the previous class
    follows: F32  # (K, K): fading counts, from the row's class to the column's
    leaves: F32  # (K,): their sums by row
    stays: float  # the fading count of steps that kept their class, and of all steps
    steps: float


class Stacking(Record):
    """The voters are, in order: mixture, centroid, neighbours, hidden, sequence, last label and smoothed vote."""

    weights: F32  # (7,)
    uncertainty: F32  # (7, 7): their covariance


class Classifier(Record):
    age: Age
    anneal: Span
    scaler: Scaler
    mixture: Mixture
    centroid: Centroid
    neighbours: Neighbours
    hidden: Hidden
    sequence: Sequence
    last_label: Sequence
    smoothed: F32  # (K,): the moving average of the mixture's log probabilities; 0 for a class not yet learned
    stacking: Stacking
    known: I64  # (K,): the samples learned of each class
    middle: F32  # (D,): the features' scaled means, and their inverse standard deviations
    per_spread: F32
