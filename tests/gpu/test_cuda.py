"""Every method and variant on CUDA. Needs torch and pytest, and nothing else."""

import pytest
import torch

from algos import METHODS
from algos.engine import Cursor
from tests.support.training import make_engine, readers, safe_points, same, saved, train
from tests.support.variants import VARIANTS

# Each shape of batch comes often enough to be captured and then replayed.
TASKS = [[9, 3], [16, 5]]
CHOOSE_BY_THE_NETWORK = ("aser", "gss", "onpro")

pytestmark = pytest.mark.parametrize("variant", VARIANTS)


def engine_of(variant, device="cuda", **more):
    name, settings = VARIANTS[variant]
    return make_engine(METHODS[name], TASKS, device, **{"memory_size": 8} | settings | more)


def probe(engine):
    images = readers(TASKS, engine.hardware.device.type)[0].fetch(torch.arange(6)).images
    return engine.scores(images).cpu()


def test_graphs_and_resuming_change_no_weight(variant, replays):
    """In the GPU's own precision."""
    data, unbroken, notes, state = readers(TASKS, "cuda"), engine_of(variant), [], None
    unbroken._note = notes.append
    for cursor in safe_points(unbroken, data):
        if cursor.task == 1 and cursor.step == 3 and not state:
            state = saved(unbroken.state_dict())
    assert notes == []
    assert replays or not unbroken.steps_done

    resumed = engine_of(variant, cuda_graphs=False)
    resumed.load_state_dict(state or saved(engine_of(variant).state_dict()))
    assert same(train(resumed, data).state_dict(), unbroken.learner.state_dict())


def test_it_trains_and_scores_as_the_cpu_does(variant):
    """Scoring between tasks would show weights that were folded once and then went stale."""
    on_gpu = engine_of(variant, precision="fp32", lr=1e-4)
    beside, loaded = (engine_of(variant, "cpu", precision="fp32", lr=1e-4) for _ in range(2))
    train(beside, readers(TASKS)[:1])
    train(on_gpu, readers(TASKS, "cuda")[:1])
    if VARIANTS[variant][1].get("readout") != "lda":  # On eight images it magnifies rounding.
        torch.testing.assert_close(probe(on_gpu), probe(beside), atol=0.05, rtol=0.05)
    probe(on_gpu)

    points = safe_points(on_gpu, readers(TASKS, "cuda"))
    for cursor in points:
        # After the capture, and before the short last batch.
        if (cursor.task, cursor.step) == (1, 2) and variant not in CHOOSE_BY_THE_NETWORK:
            torch.cuda.set_sync_debug_mode("error")
            try:
                assert next(points).step == 3
            finally:
                torch.cuda.set_sync_debug_mode("default")
    loaded.load_state_dict(saved(on_gpu.state_dict()))
    assert loaded.cursor == Cursor(2)
    torch.testing.assert_close(probe(on_gpu), probe(loaded), atol=0.01, rtol=0.01)
