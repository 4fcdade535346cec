"""The use-after-free game of S2malloc, as its paper's formulas and as a simulation."""

from allocbench.measure.protect.s2model import STRATEGIES, Curves, Parameters, published, simulated

__all__ = ["STRATEGIES", "Curves", "Parameters", "published", "simulated"]
