"""What a stored model means. This is format 2: each record is a msgpack map of its fields.

It holds no padding, spare room or scratch, and nothing about how the kernels lay their memory out. A reader ignores
fields that it does not know, so a field can be dropped, or added with a default, under the same format number.

In shapes, D counts the features, K the classes and M the neurons. "Scaled" values are in the units of the nearest
`Scaler`.
"""

from typing import Annotated, Literal

from msgspec import Meta

from grbf_stream.storage.schema.classifier import Classifier
from grbf_stream.storage.schema.common import Label, Name, Record
from grbf_stream.storage.schema.monitor import Monitor


class Model(Record):
    rule: Literal["auto", "moments", "published"]
    features: Annotated[list[Name], Meta(max_length=1024)]
    classes: Annotated[list[Label], Meta(max_length=1024)]
    outcomes: bytes  # for each of the latest labelled samples, 1 if the classifier was right
    classifier: Classifier | None  # None until the first label
    monitor: Monitor
