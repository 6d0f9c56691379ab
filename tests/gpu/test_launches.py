"""The host's part in a step stays small."""

import pytest
import torch

from benchmarks.steps import CASES, count

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="only the pretend GPU counts")


@pytest.mark.parametrize("case", CASES)
def test_a_step_is_one_graph_and_little_else(case):
    counts = count(case, steps=2)
    assert (counts["replay"], counts["wait"]) == (1, 0)
    assert 0 < counts["kernel"] <= 15 and 0 < counts["copy"] <= 2
