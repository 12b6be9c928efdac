"""Reads a model of format 1, which was an image of that version's memory. It runs none of that version's code.

Each part was a map of numbers and raw little-endian tables. The layouts below give each table's type and axes: `+`
marks an axis that was padded to a multiple of 16, and `/` one that counted blocks of 16.
"""

from typing import Any

import msgspec
import numpy as np

from grbf_stream.storage import schema
from grbf_stream.storage.arrays import F32, F64, I64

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
_LANDMARKS = {"places": "f4 6 features 16", "born": "i8 96", "ripe": "f4 96", "scales": "f4 features+"}
_RESERVOIR = {"averages": "f8 2 features+", "kept": "f4 places 3 features", "numbers": "i8 places"}
_FLATLINE = {"last rest longest repeats values limit": "f8 features+", "is_stuck": "f4 features+"}
_MONITOR = {"missing": "f8 features+", "labelled": "f8 classes 64 features", "labels_seen labels_due": "i8 classes"}
_RESIDUALS = {
    "columns": "i8 features",
    "origin unit harmless": "f8 features",
    "context_columns": "i8 contexts",
    "context_origin context context_weight": "f8 contexts",
    "slopes": "f8 contexts features",
}
_BASELINE = {
    "weight typical evidence": "f8 states",
    "is_fault lesson shape": "i8 states",
    "middle": "f4 states features+",
    "reach averages": "f4 states 2 features+",
    "whiteners": "f4 shapes 2 features features+",
    "usual limit": "f8 states 2",
    "levels": "f8 4",
    "reviewed": "f4 features+",
}


def model(old: Part, groups: dict[int, str]) -> schema.Model:
    """The record of the decoded model `old`. `groups` gives, by a teaching's number, the alerts that it named.

    What does not fit format 1 raises `ValueError`, `LookupError` or `TypeError`.
    """
    classifier = old["classifier"] and _classifier(old["classifier"])
    parts = {"classifier": classifier, "density": _density(old["density"]), "monitor": _monitor(old["watch"], groups)}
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


def _record(kind: type[schema.Record], part: Part, **more: Any) -> Any:
    """Take the fields that `kind` has, each in its type."""
    part, fields = part | more, {}
    for name, hint in kind.__annotations__.items():
        is_array = hint in (F32, F64, I64)
        fields[name] = hint.of(part[name]) if is_array else bool(part[name]) if hint is bool else part[name]
    return msgspec.convert(fields, kind)


def _rows(blocks: np.ndarray, count: int) -> np.ndarray:
    return blocks.transpose(0, 2, 1).reshape(16 * len(blocks), blocks.shape[1])[:count]


def _common(old: Part) -> Part:
    scaler = _record(schema.Scaler, _tables(old["frame"], _SCALER))
    if "clock" not in old:
        return {"scaler": scaler}
    return {"scaler": scaler, "age": old["clock"], "anneal": _record(schema.Span, old["anneal"])}


def _mixture(old: Part) -> schema.Mixture:
    count, has_axes = old["count"], old["axes"]["rank"]
    part = _tables(old, _MIXTURE, neurons=count)
    return _record(
        schema.Mixture,
        part,
        metric=_record(schema.Metric, _tables(old["metric"], _METRIC)),
        moments=None if has_axes else _record(schema.Moments, _tables(old["moments"], _MOMENTS, neurons=count)),
        axes=_record(schema.LocalAxes, _tables(old["axes"], _AXES, neurons=count)) if has_axes else None,
        whitened_centres=_rows(part["beacons"], count),
    )


def _classifier(old: Part) -> schema.Classifier:
    part, centroid = _tables(old, _CLASSIFIER), _tables(old["fast"], _CENTROID)
    neighbours = _tables(old["fine"], _NEIGHBOURS, places=old["fine"]["born"])
    grid = _tables(old["fine"]["sketch"], {"origin per_step": "f4 features+"})
    stacking = _tables(old["pool"], {"weights": "f4 layers+", "uncertainty": "f4 layers layers+"})
    return _record(
        schema.Classifier,
        part | _common(old),
        mixture=_mixture(old["slow"]),
        centroid=_record(
            schema.Centroid,
            centroid,
            metric=_record(schema.Metric, _tables(centroid["metric"], _METRIC)),
            whitened_centres=_rows(centroid["beacons"], old["classes"]),
        ),
        neighbours=_record(schema.Neighbours, neighbours, grid_origin=grid["origin"], grid_steps=grid["per_step"]),
        hidden=_record(schema.Hidden, _tables(old["hidden"], _HIDDEN | {"outer_squares": "f4 classes"})),
        sequence=_record(schema.Sequence, _tables(old["sequence"], _SEQUENCE)),
        last_label=_record(schema.Sequence, _tables(old["last_label"], _SEQUENCE)),
        smoothed=part["lately"],
        stacking=_record(schema.Stacking, stacking),
    )


def _density(old: Part) -> schema.Density:
    marks, count = _tables(old["landmarks"], _LANDMARKS), old["landmarks"]["offered"]
    kept = {"rows": _rows(marks["places"], count), "born": marks["born"][:count], "ripe": marks["ripe"][:count]}
    nlls = np.frombuffer(old["tail"]["surprises"], "<f4")[: old["tail"]["seen"]]
    return _record(
        schema.Density,
        old | _common(old),
        mixture=_mixture(old["mixture"]),
        landmarks=_record(schema.Landmarks, marks | kept),
        tail=_record(schema.Tail, old["tail"], nlls=nlls),
    )


def _reservoir(old: Part) -> schema.Reservoir:
    return _record(schema.Reservoir, _tables(old, _RESERVOIR, places=old["seen"]) | _common(old))


def _monitor(old: Part, groups: dict[int, str]) -> schema.Monitor:
    part = _tables(old["state"], _MONITOR)
    tracking = None
    baseline = None
    if part["is_watching"]:
        fit = _tables(part["reference"], _BASELINE)
        tracking = _record(schema.Tracking, fit)
        baseline = _record(
            schema.Baseline,
            fit,
            names=old["names"],
            teaching=fit["lesson"],
            residuals=_record(schema.Residuals, _tables(fit["standard"], _RESIDUALS)),
            mixture=_mixture(fit["mixture"]),
            covariances=np.frombuffer(old["covariances"], "<f4").reshape(fit["shapes"], *[fit["features"]] * 2),
        )
    rings = zip(part["labelled"], part["labels_seen"].tolist(), strict=True)
    return _record(
        schema.Monitor,
        part,
        age=part["clock"],
        reservoir=_reservoir(part["sampler"]),
        teachings=[
            {"number": n, "label": label, "is_fault": is_fault, "group": groups.get(n), "reservoir": _reservoir(rows)}
            for n, label, is_fault, rows in old["lessons"]
        ],
        labelled=[F64.of(np.roll(ring[:seen], -seen, axis=0)) for ring, seen in rings],
        flatline=_record(schema.Flatline, _tables(part["stillness"], _FLATLINE)),
        alarm=_record(schema.Alarm, part["alarm"]),
        tracking=tracking,
        baseline=baseline,
    )
