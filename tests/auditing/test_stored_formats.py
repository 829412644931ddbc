import pandas as pd
from conftest import ROOT

import lapfed


def test_a_text_model_of_format_2_predicts():
    new = pd.DataFrame({"text": ["dull and slow", "great fun"], "size": [0.5, 0.5]})
    predicted = lapfed.predict(ROOT / "tests/data/audit-format-2", new)
    assert list(predicted["prediction"]) == ["no", "yes"]
