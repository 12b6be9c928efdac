"""Reads a model of format 1, which was an image of that version's memory. It runs none of that version's code.

Each part was a map of numbers and raw little-endian tables. The layouts below give each table's type and axes: `+`
marks an axis that was padded to a multiple of 16, and `/` one that counted blocks of 16.
"""

from typing import Any

import msgspec
import numpy as np

from grbf_stream.arrays import means, oldest_first
from grbf_stream.mixture.scaler import LIVE
from grbf_stream.monitor import checks, conditioning
from grbf_stream.storage import schema
from grbf_stream.storage.arrays import F32, F64, I64
from grbf_stream.storage.schema import classifier as stored
from grbf_stream.storage.schema import common, monitor

Part = dict[str, Any]

_SCALER = {
    "status changes": "f4 features+",
    "origin per_unit seen mean variance peak_variance": "f8 features+",
    "early": "f8 features 16",
}
_METRIC = {"scatter covariance whitener": "f4 features features+"}
_MOMENTS = {"scatter": "f4 neurons scatter_rows features+", "whitener": "f4 neurons rows features+"}
_AXES = {"directions": "f4 neurons rank features+", "variances": "f4 neurons rank", "rest": "f4 neurons"}
_MIXTURE = {
    "centres": "f4 neurons features+",
    "beacons": "f4 neurons/ features 16",
    "group mass unfactored activity log_scale": "f4 neurons+",
}
_CENTROID = {"centres": "f4 classes features+", "beacons": "f4 classes/ features 16"}
_NEIGHBOURS = {"rows": "f4 places features+", "label": "f4 places+", "log_relevance squared_gradient": "f4 features+"}
_HIDDEN = {"inner": "f4 features 32", "bias inner_squares": "f4 32", "outer": "f4 classes 32"}
_SEQUENCE = {"belief leaves": "f4 classes+", "follows": "f4 classes classes+"}
_CLASSIFIER = {"lately known": "f4 classes+", "middle per_spread": "f4 features+"}
_RESERVOIR = {"averages": "f8 2 features+", "kept": "f4 places 3 features", "numbers": "i8 places"}
_FLATLINE = {"last rest longest repeats values limit": "f8 features+", "is_stuck": "f4 features+"}
_MONITOR = {"missing": "f8 features+", "labelled": "f8 classes 64 features", "labels_seen labels_due": "i8 classes"}


def model(old: Part, subjects: dict[int, monitor.Subject]) -> schema.Model:
    """The record of the decoded model `old`. `subjects` gives, by a teaching's number, the alerts that it named.

    What does not fit format 1 raises `ValueError`, `LookupError` or `TypeError`.
    """
    classifier = old["classifier"] and _classifier(old["classifier"])
    with np.errstate(all="ignore"):
        parts = {"classifier": classifier, "monitor": _monitor(old["watch"], subjects)}
    return msgspec.convert(old | parts, schema.Model)


def _tables(old: Part, layout: dict[str, str], **used: int) -> Part:
    """The part, with its tables as arrays without padding. `used` cuts axes short that had spare room."""
    part = dict(old)
    for names, declaration in layout.items():
        kind, *axes = declaration.split()
        shape, cuts = [], []
        for axis in axes:
            name = axis.rstrip("+/")
            length = int(name) if name.isdecimal() else old[name]
            blocks = -(-length // 16)
            shape.append({"+": 16 * blocks, "/": blocks}.get(axis[-1], length))
            cuts.append(slice(None if axis[-1] == "/" else used.get(name, length)))
        for name in names.split():
            part[name] = np.frombuffer(old[name], f"<{kind}").reshape(shape)[tuple(cuts)]
    return part


def _record(kind: type[common.Record], part: Part, **more: Any) -> Any:
    """Take the fields that `kind` has, each in its type."""
    part, fields = part | more, {}
    for name, hint in kind.__annotations__.items():
        is_array = hint in (F32, F64, I64)
        fields[name] = hint.of(part[name]) if is_array else bool(part[name]) if hint is bool else part[name]
    return msgspec.convert(fields, kind)


def _rows(blocks: np.ndarray, count: int) -> np.ndarray:
    return blocks.transpose(0, 2, 1).reshape(16 * len(blocks), blocks.shape[1])[:count]


def _common(old: Part) -> Part:
    scaler = _record(common.Scaler, _tables(old["frame"], _SCALER))
    return {"scaler": scaler, "age": old["clock"], "anneal": _record(common.Span, old["anneal"])}


def _mixture(old: Part) -> stored.Mixture:
    count, has_axes = old["count"], old["axes"]["rank"]
    part = _tables(old, _MIXTURE, neurons=count)
    return _record(
        stored.Mixture,
        part,
        metric=_record(stored.Metric, _tables(old["metric"], _METRIC)),
        moments=None if has_axes else _record(stored.Moments, _tables(old["moments"], _MOMENTS, neurons=count)),
        axes=_record(stored.LocalAxes, _tables(old["axes"], _AXES, neurons=count)) if has_axes else None,
        whitened_centres=_rows(part["beacons"], count),
    )


def _classifier(old: Part) -> stored.Classifier:
    part, centroid = _tables(old, _CLASSIFIER), _tables(old["fast"], _CENTROID)
    neighbours = _tables(old["fine"], _NEIGHBOURS, places=old["fine"]["born"])
    grid = _tables(old["fine"]["sketch"], {"origin per_step": "f4 features+"})
    stacking = _tables(old["pool"], {"weights": "f4 layers+", "uncertainty": "f4 layers layers+"})
    return _record(
        stored.Classifier,
        part | _common(old),
        mixture=_mixture(old["slow"]),
        centroid=_record(
            stored.Centroid,
            centroid,
            metric=_record(stored.Metric, _tables(centroid["metric"], _METRIC)),
            whitened_centres=_rows(centroid["beacons"], old["classes"]),
        ),
        neighbours=_record(stored.Neighbours, neighbours, grid_origin=grid["origin"], grid_steps=grid["per_step"]),
        hidden=_record(stored.Hidden, _tables(old["hidden"], _HIDDEN | {"outer_squares": "f4 classes"})),
        sequence=_record(stored.Sequence, _tables(old["sequence"], _SEQUENCE)),
        last_label=_record(stored.Sequence, _tables(old["last_label"], _SEQUENCE)),
        smoothed=part["lately"],
        stacking=_record(stored.Stacking, stacking),
    )


def _draw(old: Part) -> tuple[np.ndarray, np.ndarray]:
    """A reservoir, oldest first: each sample with its averages of gain 0.1 and 0.01, (3, N, D); and its number."""
    part, scaler = _tables(old, _RESERVOIR, places=old["seen"]), _tables(old["frame"], _SCALER)
    order = np.argsort(part["numbers"], kind="stable")
    kept = scaler["origin"] + part["kept"][order] / np.where(scaler["per_unit"], scaler["per_unit"], 1.0)
    return np.where(scaler["status"] == LIVE, kept, np.nan).swapaxes(0, 1), part["numbers"][order]


def _rates(rows: np.ndarray, numbers: np.ndarray, is_counter: np.ndarray) -> np.ndarray:
    rates = np.diff(rows, axis=0, prepend=np.nan) / np.diff(numbers, prepend=0)[:, None]
    return np.where(is_counter[: rows.shape[1]], np.where(rates < 0, np.nan, rates), rows)


def _monitor(old: Part, subjects: dict[int, monitor.Subject]) -> monitor.Monitor:
    """The fit is left behind. What a monitor needs to make another is kept."""
    part, flatline = _tables(old["state"], _MONITOR), _tables(old["state"]["stillness"], _FLATLINE)
    (rows, *averages), numbers = _draw(part["sampler"])
    changes, zeros = np.diff(rows, axis=0), np.zeros(rows.shape[1])
    is_counter = ((changes > 0).sum(axis=0) >= conditioning.RISES) & ~(changes < 0).any(axis=0)
    fast, slow = (means((each - means(each)) ** 2) / means((rows - means(rows)) ** 2) for each in averages)
    persistence = np.clip(np.nan_to_num([2 * fast, np.minimum(fast, 3 * slow), slow]), 0.0, 1.0) * ~is_counter
    teachings: list[Part] = []
    # A group knew only its latest teaching. One that this corrected was taught from the same samples.
    by_samples = {reservoir["kept"]: subjects[number] for number, *_, reservoir in old["lessons"] if number in subjects}
    for number, label, is_fault, reservoir in old["lessons"]:
        (taught, *_), places = _draw(reservoir)
        facts = {"number": number, "label": label, "is_fault": is_fault, "samples": reservoir["seen"]}
        subject = subjects.get(number) or by_samples.get(reservoir["kept"]) or monitor.Subject()
        teachings.append(facts | {"rows": F64.of(_rates(taught, places, is_counter)), "subject": subject})
    labelled = []
    for ring, seen in zip(part["labelled"], part["labels_seen"].tolist(), strict=True):
        latest = oldest_first(ring, seen)
        labelled.append(F64.of(_rates(latest, np.arange(len(latest)), is_counter)))
    return _record(
        monitor.Monitor,
        part,
        age=part["clock"],
        seconds=part["clock"]["seconds"],
        stamp=0.0,
        is_alarmed=part["alarm"]["is_open"],
        evidence=_record(
            monitor.Evidence,
            part["sampler"],
            rows=_rates(rows, numbers, is_counter),
            stamps=numbers,
            persistence=persistence,
        ),
        teachings=teachings,
        labelled=labelled,
        conditioning=_record(
            monitor.Conditioning,
            dict.fromkeys(("since", "climb"), zeros),
            last=flatline["last"],
            rises=np.where(is_counter, conditioning.RISES, np.where((changes < 0).any(axis=0), conditioning.GAUGE, 0)),
            streak=conditioning.RISES * is_counter,
        ),
        checks=_checks(flatline, part["missing"], part["clock"]["seconds"]),
        fit=None,
    )


def _checks(flatline: Part, missing: np.ndarray, seconds: float) -> monitor.Checks:
    """Gaps were only counted, so a feature is allowed one as long as all of its missing values."""
    zeros = np.zeros(len(missing))
    return _record(
        monitor.Checks,
        flatline | dict.fromkeys(("at_favourite", "passed"), zeros),
        changes=flatline["values"] - flatline["repeats"],
        favourite=zeros + np.nan,
        longest=[flatline["longest"], np.minimum(missing, flatline["values"]), zeros],
        lacked=missing,
        runs=[flatline["rest"], zeros, zeros],
        status=[checks.RAISED * flatline["is_stuck"], zeros, zeros],
        raised_at=[zeros + seconds, zeros],
        row_rest=0.0,
        longest_row_rest=0.0,
    )
