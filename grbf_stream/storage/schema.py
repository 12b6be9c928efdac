"""What a stored model means. This is format 2: each record is a msgpack map of the fields below.

It holds no padding, spare room or scratch, and nothing about how the kernels lay their memory out. A reader ignores
fields that it does not know, so a field can be dropped, or added with a default, under the same format number.

In shapes, D counts the features, K the classes and M the neurons. "Scaled" values are in the units of the nearest
`Scaler`. Of a scatter matrix, only the upper triangle has a meaning.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from grbf_stream.storage.arrays import F32, F64, I64

Count = Annotated[int, Meta(ge=0, le=2**53)]
Name = Annotated[str, Meta(min_length=1, max_length=256)]
Label = Name | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | bool


class Record(Struct, kw_only=True, gc=False):
    pass


class Jump(Record):
    """Stamps that a clock does not believe yet. `rows.clock.Jump` explains the fields."""

    stamps: Count = 0
    is_pause: bool = False
    latest: float = 0.0
    longest_gap: float = 0.0
    observed: float = 0.0
    passed: float = 0.0


class Clock(Record):
    """A stream's time, in seconds. `rows.clock.Clock` explains the fields."""

    samples: Count = 0
    observed: float = 0.0
    now: float = 0.0
    latest: float = 0.0
    longest_gap: float = 0.0
    pace: float = 0.0
    stalled: Count = 0
    oddities: Count = 0
    doubted: Count = 0
    jump: Jump = field(default_factory=Jump)
    setback: float = 0.0


class Age(Record):
    """How much has been learned."""

    samples: Count
    seconds: float


class Span(Record):
    length: float  # seconds if it is timed, and otherwise samples
    is_timed: bool


class Scaler(Record):
    """A scaled value is (value − origin) · per_unit. Each array has shape (D,)."""

    started: bool  # it has seen a value
    status: I64  # 0 for a feature that was never seen, 1 for one on probation, 2 for one in use
    origin: F64
    per_unit: F64  # 0 until the feature has changed
    seen: F64  # the values that the mean and variance stand for
    mean: F64  # scaled, like the variances
    variance: F64
    peak_variance: F64
    changes: I64  # how many of `early` are filled
    early: F64  # (D, 16): the first distinct values, in the user's units


class Metric(Record):
    """Σ_f, the covariance that neurons share. Each array has shape (D, D)."""

    mass: float  # the samples in `scatter`
    scatter: F32
    covariance: F32  # as of the last refresh
    whitener: F32  # the upper triangular U with Uᵀ Σ_f U = I
    log_scale: float  # ln det U


class Moments(Record):
    """Fields as full covariances."""

    scatter: F32  # (M, D, D); or (M, 0, D) if the fields no longer learn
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
    group: I64  # (M,): each neuron's class, level or state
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


class Landmarks(Record):
    offered: Count  # samples
    rows: F32  # (L, D), scaled
    born: I64  # (L,): the value of `offered` when each was kept
    ripe: I64  # (L,): 1 for those old enough to count
    scales: F32  # (D,): inverse standard deviations


class Tail(Record):
    """The spread of the negative log-likelihood."""

    seen: Count
    nlls: F32  # the latest, up to 512. Number i lies at i mod 512
    middle: float  # their median
    edge: float  # their 90th percentile
    ordinary: float  # the most at which a sample is still learned
    lasting_middle: float  # slow averages of the median and the edge
    lasting_edge: float
    slope: float  # the mean excess over the edge


class Density(Record):
    age: Age
    anneal: Span
    scaler: Scaler
    mixture: Mixture
    landmarks: Landmarks
    tail: Tail
    moving: float  # the moving average of ln A


class Reservoir(Record):
    """Evidence: an even draw of N real samples, each with the moving averages (gains 0.1 and 0.01) up to it."""

    seen: Count  # the samples that it was drawn from
    most: Count  # the N that it may grow to
    scaler: Scaler
    averages: F64  # (2, D), scaled, as they now stand
    kept: F32  # (N, 3, D), scaled: the sample and its two averages. NaN is a missing value
    numbers: I64  # (N,): each one's place in its stream, from 1


class Teaching(Record):
    number: Count
    label: Label | None
    is_fault: bool
    group: str | None  # the id of the group of alerts that it names
    reservoir: Reservoir


class Flatline(Record):
    """Runs of equal values. Each array has shape (D,)."""

    values: I64  # evidence: the values in the warm-up, the repeats among them, and their longest run
    repeats: I64
    longest: I64
    limit: F64  # the run at which a feature is stuck, or 0 for never
    last: F64  # the latest value, how often it has been repeated, and whether that is too often
    rest: I64
    is_stuck: I64


class Alarm(Record):
    is_open: bool
    age: Count  # samples since it opened or closed
    calm: Count  # calm samples in a row
    peak: float  # the highest level since it opened
    strikes: Annotated[int, Meta(ge=0, le=31)]  # how many times the calm that closes it has been doubled
    has_closed: bool  # ever
    reviewed: Count  # the age at which it was last explained


class Residuals(Record):
    """W watched features, less what C context features explain, in their own spreads."""

    columns: I64  # (W,)
    origin: F64  # (W,)
    unit: F64  # (W,), 0 for a constant
    harmless: F64  # (W,): the sign that never alerts, or 0
    context_columns: I64  # (C,)
    context_origin: F64  # (C,)
    context: F64  # (C,): the last known offsets from the origin
    context_weight: F64  # (C,): 1 / √(the scatter that the slopes came from)
    slopes: F64  # (C, W)


class Baseline(Record):
    """A cache of the fit to the evidence: S states, of which the first is the warm-up, with P shapes among them."""

    names: list[Label | None]  # (S,)
    teaching: I64  # (S,): the number that each was taught under, or 0
    is_fault: I64  # (S,)
    residuals: Residuals
    mixture: Mixture  # on the residuals
    weight: F64  # (S,): of each state's neurons
    typical: F64  # (S,): the median negative log-likelihood
    edge: float  # how far above the median one sample in ten lies
    spike: float  # the same at the rate of false alerts
    to_fault: float  # the log odds at which the stream has moved to a fault
    middle: F32  # (S, W)
    reach: F32  # (S, 2, W): the least and most that a sample adds to the averages
    shape: I64  # (S,): each state's place among the shapes
    whiteners: F32  # (P, 2, W, W): of the fast and the slow average
    covariances: F32  # (P, W, W): of single samples
    usual: F64  # (S, 2): the averages' median whitened length
    limit: F64  # (S, 2): the length that opens an alert


class Tracking(Record):
    """Where the stream stands against the baseline."""

    state: Count
    evidence: F64  # (S,): the CUSUM of the log odds for having moved to each state
    averages: F32  # (S, 2, W): the fast and slow averages of the offsets from each state's middle
    moving: float  # the moving average of the negative log-likelihood above the typical
    levels: F64  # (4,): of the fast and slow averages, the last sample, and `moving`. Above 1 an alert opens
    reviewed: F32  # (W,): the fast average when the alarm was last explained


class Monitor(Record):
    age: Age
    is_watching: bool
    missing: I64  # (D,): the values that each feature has lacked
    # The evidence.
    reservoir: Reservoir  # of the warm-up
    teachings: list[Teaching]  # oldest first
    labelled: list[F64]  # for each class, its latest rows (up to 64, D), oldest first, in the user's units
    labels_seen: I64  # (K,)
    flatline: Flatline
    # The running state, which outlives a fit.
    alarm: Alarm
    fault: int  # what the latest sample showed: 1 + a faulty class, minus a faulty state, or 0
    labels_due: I64  # (K,): the count at which each class is fitted again
    has_new_labels: bool  # one has reached it
    tracking: Tracking | None = None
    # The fit. A watching model that has none is fitted again, from the evidence, as it is loaded.
    baseline: Baseline | None = None


class Model(Record):
    rule: Literal["auto", "moments", "published"]
    features: Annotated[list[Name], Meta(max_length=1024)]
    classes: Annotated[list[Label], Meta(max_length=1024)]
    outcomes: bytes  # for each of the latest labelled samples, 1 if the classifier was right
    classifier: Classifier | None  # None until the first label
    density: Density
    monitor: Monitor
