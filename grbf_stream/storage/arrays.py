"""Arrays as they are stored: a shape, and little-endian values row by row."""

import math
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike, NDArray


class Array(Struct, array_like=True, gc=False):
    shape: Annotated[tuple[Annotated[int, Meta(ge=0, le=4096)], ...], Meta(min_length=1, max_length=4)]
    data: bytes
    dtype: ClassVar[np.dtype]

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        array = np.asarray(values, cls.dtype)
        return cls(array.shape, array.tobytes())

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def values(self) -> NDArray[Any]:
        """A read-only view."""
        if len(self.data) != math.prod(self.shape) * self.dtype.itemsize:
            raise ValueError(f"an array of shape {self.shape} has {len(self.data)} bytes")
        return np.ndarray(self.shape, self.dtype, self.data)


class F32(Array):
    dtype = np.dtype("<f4")


class F64(Array):
    dtype = np.dtype("<f8")


class I64(Array):
    dtype = np.dtype("<i8")
