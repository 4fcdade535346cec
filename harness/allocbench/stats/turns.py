"""A ratio that was measured in turns, corrected for the bias that the turns bring.

A turn begins with cold caches, and that can cost one allocator more than another. A trial in far
shorter turns magnifies the effect, so the gap between the trial and the timed blocks measures it.
docs/methodology.md gives the evidence for the constants.
"""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from allocbench.stats.ratios import Independent, t_quantile

# The bias goes as a power of the turn's length. It would be -1 if every turn began equally cold,
# but after short turns more is left in the caches.
_EXPONENT = -0.7
# Turns are taken to distort an allocator's effect by at most this share of it, unless the trial
# shows otherwise at this confidence. Without the bound, the noise of the trial would blur the very
# ratios, those near 1, that need precision most.
_MOST_DISTORTION, _PROOF = 0.5, 0.99

Reading = tuple[float, float]  # the length of the turns, and a log ratio


def corrected(timed: Sequence[Reading], trials: Sequence[Reading]) -> Independent:
    logs = [log for _, log in timed]
    mean, count = fmean(logs), len(logs)
    spread = variance(logs) if count > 1 else 0
    if not trials:
        return Independent(mean, spread / count, count)
    usual, short = (fmean(length**_EXPONENT for length, _ in each) for each in (timed, trials))
    leverage = usual / (short - usual) if short > usual else 0
    tried = [log for _, log in trials]
    gap = mean - fmean(tried)
    # Trials that disagree, as when the machine stalled in one, must not prove a bias.
    trial_spread = max(spread, variance(tried) if len(tried) > 1 else 0)
    error = math.sqrt(spread / count + trial_spread / len(tried))
    if count == 1:  # which proves nothing
        leverage = min(leverage, _MOST_DISTORTION * abs(mean / gap)) if gap else 0
    elif abs(gap) < t_quantile(count - 1, _PROOF) * error:
        widest_gap = abs(gap) + t_quantile(count - 1) * error
        leverage = min(leverage, _MOST_DISTORTION * abs(mean) / widest_gap)
    of_mean = (1 + leverage) ** 2 * spread / count + leverage**2 * trial_spread / len(tried)
    return Independent(mean + leverage * gap, of_mean, count, leverage * gap)
