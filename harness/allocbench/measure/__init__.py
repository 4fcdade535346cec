"""One package for each measurement. Each makes a plan, performs it and analyses its samples.

Every figure is computed in its measurement's `analysis` module. Nothing here formats or draws.
"""
