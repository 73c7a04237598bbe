"""Pooling functions and their one registry."""

from wavejax.pooling.registry import METHODS, apply, init, parse, pool
from wavejax.pooling.response import FrequencyResponse, frequency_response
from wavejax.pooling.subbands import unpool

__all__ = [
    "METHODS",
    "FrequencyResponse",
    "apply",
    "frequency_response",
    "init",
    "parse",
    "pool",
    "unpool",
]
