"""The errors that the library raises. Each is a `ValueError`, and leaves the model as it was."""


class GRBFError(ValueError):
    """Base of the library's errors."""


class InputError(GRBFError):
    """A sample, label or setting cannot be used."""


class LimitError(GRBFError):
    """Taking the input would pass a stated limit."""


class StateError(GRBFError):
    """Stored state is damaged, or is not of this format."""
