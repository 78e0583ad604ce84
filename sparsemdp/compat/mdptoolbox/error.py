"""pymdptoolbox's exception types for an invalid model."""


class Error(Exception):
    """The base class. The attribute `message` holds the text."""

    default_msg = ""

    def __init__(self, msg: str | None = None) -> None:
        self.message = self.default_msg if msg is None else msg
        super().__init__(self.message)


class InvalidError(Error):
    """The shapes are inconsistent, or a reward is not a number."""


class NonNegativeError(Error):
    default_msg = "a transition probability is negative."


class SquareError(Error):
    default_msg = "a transition matrix is not square."


class StochasticError(Error):
    default_msg = "a row of a transition matrix does not sum to 1."
