"""Imported once by the process that workers are forked from, so that they need not import torch."""

import gc
from importlib import import_module

gc.disable()
import_module("bench.executors.attempts")
gc.freeze()  # The garbage collector need not search the imports' million objects again.
gc.enable()
