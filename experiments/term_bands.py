"""How often a formula model's 90% credible bands hold the true smooth, group effects and ends, over simulated data.

Each data set has a curve, a random intercept for each group, and noise whose deviation grows along the curve. The last
column is the coverage of `predict_interval` on rows of groups that the fit did not see.
"""

import numpy as np
import pandas as pd
from scipy import stats
from timing import quick_mode, show

import rqr_jax as rqr

NOISES = {"normal": stats.norm(), "skewed": stats.gamma(4, -2, 0.5)}
GROUP_SD = 0.7


def curve(x):
    return np.sin(2 * np.pi * x) + x


def deviation(x):
    return 0.3 * np.exp(x)


def simulated(rng, noise, groups, size):
    group = np.repeat(np.arange(groups), size)
    effects = GROUP_SD * rng.normal(size=groups)
    x = rng.uniform(size=len(group))
    mean = curve(x) + effects[group]
    data = pd.DataFrame({"x": x, "group": group, "y": mean + deviation(x) * noise.rvs(len(x), rng)})
    ends = mean[:, None] + deviation(x)[:, None] * noise.ppf([0.05, 0.95])
    return data, effects, ends


def held(summaries, name, truth):
    return float(np.mean((summaries[f"{name}_low"].values <= truth) & (truth <= summaries[f"{name}_high"].values)))


def one_study(seed, noise, groups, size, scales):
    rng = np.random.default_rng(seed)
    data, effects, ends = simulated(rng, noise, groups, size)
    post = rqr.Model("y ~ s(x) + (1 | group)", data, scales=scales).sample(tilt="equal-tailed", draws=250, seed=seed)
    smooth = post.effects("s(x)")
    x = smooth.x.values
    offset = noise.ppf([0.05, 0.95]).mean()
    true_smooth = curve(x) - curve(data.x).mean() + offset * (deviation(x) - deviation(data.x).mean())
    interval = post.interval()
    fresh, _, _ = simulated(rng, noise, groups=300, size=1)
    lower, upper = post.predict_interval(fresh.assign(group=fresh.group + groups)).T
    return {
        "smooth": held(smooth, "midpoint", true_smooth),
        "groups": held(post.effects("group"), "midpoint", effects),
        "lower end": held(interval, "lower", ends[:, 0]),
        "upper end": held(interval, "upper", ends[:, 1]),
        "new groups": fresh.y.between(lower, upper).mean(),
    }


def cell(noise, groups, size, scales, repeats):
    studies = pd.DataFrame(one_study(seed, NOISES[noise], groups, size, scales) for seed in range(repeats))
    return {"noise": noise, "groups ×": groups, "rows": size, "scales": scales} | studies.mean().to_dict()


if __name__ == "__main__":
    is_quick = quick_mode(__doc__)
    designs = [(20, 5, "pilot"), (40, 10, "pilot"), (40, 10, "sampled"), (30, 100, "pilot")]
    cells = [(noise, *design) for noise in NOISES for design in designs]
    show(cell(*own, repeats=2 if is_quick else 60) for own in cells[: 1 if is_quick else None])
