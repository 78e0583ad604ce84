"""The constants of float64 arithmetic."""

import sys

EPS = sys.float_info.epsilon  # Twice the largest relative error of one operation.
TINY = sys.float_info.min  # The smallest normal float, which exceeds any underflow error.
ROUND_UP = 1 + 16 * EPS  # Covers the few operations that compute a bound itself.
MIN_SCALE = 1e-300  # Its reciprocal is finite.
