"""cleanlab's scores for each source, higher for a worse one."""

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator
from cleanlab.rank import get_label_quality_scores
from scipy.special import softmax

from lapfed import Array
from lapfed.auditing.cross_validation import CrossValidator, TrainingSpec, make_folds
from lapfed.training.kernels import tuned
from lapfed.training.models import Mlp

from .worlds import World


def cleanlab(world: World) -> Array:
    """Mean label quality; CROWDLAB's annotator quality where items repeat."""
    p = _out_of_fold(world)
    if world.item is None:
        quality = get_label_quality_scores(world.y, p)
        return 1 - np.bincount(world.source, quality) / np.bincount(world.source)
    votes = pd.DataFrame({"item": world.item, "source": world.source, "label": world.y})
    by_item = votes.pivot(index="item", columns="source", values="label")
    firsts = np.unique(world.item, return_index=True)[1]
    found = get_label_quality_multiannotator(by_item, p[firsts], verbose=False)
    return 1 - found["annotator_stats"]["annotator_quality"].sort_index().to_numpy()


def _out_of_fold(world: World) -> Array:
    """From the audit's own network and folds, so that only the scoring differs."""
    x = (world.x - world.x.mean(axis=0)) / world.x.std()
    network, everything = Mlp(hidden=(128, 64), dropout=0.1), np.ones(len(x), bool)
    learner = CrossValidator(x, world.y.max() + 1, make_folds(x, world.item), network, "cpu")
    with tuned(1):
        return softmax(learner.fit(TrainingSpec(everything, world.y), everything).outputs, axis=1)
