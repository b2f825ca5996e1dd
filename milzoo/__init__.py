"""Multiple-instance poolers behind one interface."""

from milzoo import segment
from milzoo.bags import Bags
from milzoo.errors import InputError
from milzoo.pooler import CohortShape, Pooled, Pooler, Targets
from milzoo.ported import register_model
from milzoo.registry import create_pooler, list_poolers, register_pooler

__version__ = "0.1.0"

__all__ = [
    "Bags",
    "CohortShape",
    "InputError",
    "Pooled",
    "Pooler",
    "Targets",
    "create_pooler",
    "list_poolers",
    "register_model",
    "register_pooler",
    "segment",
]
