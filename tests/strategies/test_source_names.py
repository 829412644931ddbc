import numpy as np
import torch

from lapfed.strategies.source_names import SourceNames


def test_a_number_is_one_source_whatever_its_type():
    names = SourceNames(["north"])
    given = [torch.tensor(7), "south", np.int64(7), 7, "north"]
    assert [names.position(name) for name in given] == [1, 2, 1, 1, 0]
    assert names.with_values(np.arange(4)) == {"north": 0, 7: 1, "south": 2}
