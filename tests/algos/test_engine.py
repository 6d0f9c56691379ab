import ast
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import algos
from algos import METHODS, hardware
from algos.engine import Diverged
from algos.learner import Do, Fit
from tests.support.toy import Toy
from tests.support.training import TASKS, make_engine, readers, safe_points, same, saved, train

pytestmark = pytest.mark.usefixtures("shallow_resnet")
VARIANTS = [
    ("delta", {"memory_size": 6, "precision": "bf16"}),
    ("scr", {"memory_size": 6}),
    ("joint", {}),
    ("tae", {"memory_size": 8, "head_epochs": 1, "epochs": 1}),
]


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_resuming_at_every_safe_point_gives_the_unbroken_weights(name, settings):
    data = readers()
    unbroken = train(make_engine(METHODS[name], **settings), data)

    engine, resumes = make_engine(METHODS[name], **settings), 0
    while engine.cursor.task < len(data):
        start = engine.cursor
        next(cursor for cursor in safe_points(engine, data) if cursor != start)
        state = saved(engine.state_dict())
        torch.manual_seed(resumes)
        engine = make_engine(METHODS[name], **settings)
        engine.load_state_dict(state)
        resumes += 1
    assert resumes >= engine.steps_done == sum(engine.learner.config.planned_steps(TASKS))
    assert same(engine.learner.state_dict(), unbroken.state_dict())


SWITCHES = {
    "delta": {
        "temperature": [0.5],
        "pairing": [1],
        "memory_size": [3],
        "projection": [8],
        "stage1_passes": ["one"],
        "augment": [False],
        "stage1_loss": ["contrastive", "classification"],
        "stage2": [False],
        "stage2_features": ["reused", "fresh"],
        "classification_loss": ["cross_entropy"],
        "prior": ["task"],
        "readout": ["linear", "lda"],
        "backbone": ["slim_resnet18", "resnet18"],
        "precision": ["bf16"],
        "view": ["light"],
    },
    "tae": {
        "p": [1.0],
        "beta": [0.5],
        "centroids": [False],
        "reweight": [False],
        "expansion": ["in_place"],
        "selection": ["magnitude", "random"],
        "selection_passes": [2],
        "new_rows": ["class_mean"],
        "head_epochs": [1],
        "exemplars": ["random"],
        "weighting": ["logits"],
        "first_loss": ["full"],
        "centroid_features": ["newest"],
        "auxiliary": [1.0],
        "align": [True],
    },
}


@pytest.mark.parametrize("name", SWITCHES)
def test_every_switch_changes_the_model_and_keeps_it_finite(name):
    tasks = [[4, 1], [5, 1]]
    data = readers(tasks)

    def scores(**settings):
        learner = train(
            make_engine(METHODS[name], tasks, **{"precision": "fp32", **settings}), data
        )
        return learner(data[0].fetch(torch.arange(4)).images)

    default = scores()
    assert torch.equal(scores(), default)
    assert not torch.equal(scores(seed=1), default)
    for field, values in SWITCHES[name].items():
        for value in values:
            switched = scores(**{field: value})
            assert not torch.equal(switched, default) and not switched.isnan().any(), (field, value)


def test_dropout_neither_reads_nor_moves_the_global_generator():
    def weights(global_seed):
        state = torch.manual_seed(global_seed).get_state()
        learner = train(make_engine(Toy), readers())
        assert torch.equal(torch.get_rng_state(), state)
        return learner.head.weight

    assert torch.equal(weights(1), weights(2))


@pytest.mark.parametrize("name", METHODS)
def test_convolutions_run_in_bf16_and_channels_last_and_nothing_else_does(name):
    inputs, products = set(), set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            # With native bf16, a pass without gradients takes oneDNN's fused operator.
            if function is torch.ops.aten.convolution.default or "_pointwise" in str(function):
                inputs.add(
                    (args[0].dtype, args[0].is_contiguous(memory_format=torch.channels_last))
                )
            elif function in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
                products.add(args[-1].dtype)
            return function(*args, **(kwargs or {}))

    with Watch():
        train(make_engine(METHODS[name], precision="bf16"), readers()[:2])
    assert inputs == {(torch.bfloat16, True)} and torch.bfloat16 not in products


def test_a_users_own_algebra_is_in_fp32_wherever_it_runs():
    seen = {}

    def note(where):
        seen[where] = (torch.ones(2, 2) @ torch.ones(2, 2)).dtype

    class Algebra(Toy):
        def phases(self, task):
            (fit,) = super().phases(task)
            feed = lambda *given: note("feed") or fit.feed(*given)  # noqa: E731
            watched = replace(fit, feed=feed, after_step=lambda *_: note("after"))
            return [watched, Do("fit", lambda *_: note("action"))]

        def forward(self, images):
            note("loss" if self.training else "forward")
            return super().forward(images)

    engine, data = make_engine(Algebra, precision="bf16"), readers()
    train(engine, data[:1])
    engine.predict(data[0].fetch(torch.arange(2)).images)
    assert seen == dict.fromkeys(["feed", "after", "action", "loss", "forward"], torch.float32)


@pytest.mark.parametrize(
    "ablation", [{"centroids": False}, {"auxiliary": 1.0}, {"first_loss": "full"}]
)
def test_an_ablation_sees_the_same_batches(ablation):
    def batches(**settings):
        seen = []

        class Watched(METHODS["tae"]):
            def phases(self, task):
                def watch(fit):
                    return replace(
                        fit, prepare=lambda one: seen.append(one := fit.prepare(one)) or one
                    )

                return [watch(one) if isinstance(one, Fit) else one for one in super().phases(task)]

        train(make_engine(Watched, exemplars="random", **settings), readers())
        return torch.cat([batch.images for batch in seen])

    assert torch.equal(batches(), batches(**ablation))


def test_phases_of_one_name_draw_differently():
    draws = []

    class Twice(Toy):
        def phases(self, task):
            return [Do("draw", lambda _, random: draws.append(random("x").initial_seed()))] * 2

    train(make_engine(Twice), readers())
    assert len(set(draws)) == 6


def test_training_does_without_torchs_private_list_operators(monkeypatch):
    def weights():
        settings = {"optimizer": "muon", "lr": 1e-3, "filter_decay": 0.1, "weight_average": 0.5}
        return train(make_engine(METHODS["tae"], precision="fp32", **settings), readers()[:2])

    expected = weights().state_dict()
    for name in ("add_", "mul_", "lerp_", "copy_"):
        monkeypatch.delattr(torch, f"_foreach_{name}")
    assert same(weights().state_dict(), expected)


@pytest.mark.parametrize(
    ("message", "full"),
    [
        ("CUDA error: out of memory", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_a_full_gpu_is_known_by_any_of_its_errors(message, full):
    assert hardware.is_out_of_memory(RuntimeError(message)) == full


def test_an_operator_without_a_deterministic_kernel_names_the_setting():
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError) as raised:
            torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
    finally:
        torch.use_deterministic_algorithms(False)
    assert re.match("put_ .* --set deterministic=false", hardware.explain(raised.value))


def test_an_optimiser_continues_across_tasks_except_for_what_has_grown():
    engine = make_engine(METHODS["delta"], optimizer="adam", lr=1e-3, projection=8)
    train(engine, readers())
    steps = {
        name: state["step"]
        for name, (_, state) in engine.state_dict()["carried"]["stage 1"].items()
    }
    assert (steps["projector.weight"], steps["classifier.weight"]) == (6, 2)


def test_a_nan_loss_is_divergence():
    with pytest.raises(Diverged, match="task 2"):
        train(make_engine(Toy, fault="nan"), readers())


def test_algos_imports_only_torch_numpy_and_the_standard_library():
    imported = set()
    for file in Path(algos.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                imported |= {name.partition(".")[0] for name in names}
    assert imported - sys.stdlib_module_names <= {"algos", "numpy", "torch", "torchvision"}
