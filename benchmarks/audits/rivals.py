"""cleanlab's scores for each source, higher for a worse one."""

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator
from cleanlab.rank import get_label_quality_scores
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import scale

from lapfed import Array
from lapfed.auditing.learners.base import TrainingSpec
from lapfed.auditing.learners.network import NetworkLearner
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
    groups = np.arange(len(x)) if world.item is None else world.item
    learner = NetworkLearner(x, world.y.max() + 1, groups, network, "cpu")
    return softmax(learner.fit(TrainingSpec(everything, world.y), everything).outputs, axis=1)


def label_quality(rows: pd.DataFrame) -> Array:
    """Of each row, from logistic regression on TF-IDF or on the features."""
    inputs, y = rows.drop(columns=["item", "source", "label"]), pd.factorize(rows["label"])[0]
    if "text" in inputs:
        words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2)
        x = words.fit_transform(inputs["text"])
    else:
        x = scale(inputs.to_numpy(float)) / np.sqrt(inputs.shape[1])
    folds = KFold(10, shuffle=True, random_state=0)
    p = cross_val_predict(LogisticRegression(max_iter=500), x, y, cv=folds, method="predict_proba")
    return np.asarray(get_label_quality_scores(y, p))
