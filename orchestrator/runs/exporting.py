"""A finished model as one file that runs without this package: uint8 images in, scores out."""

import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode

from algos.learner import Learner
from algos.parts.augment import to_float
from algos.parts.backbones import OwnBackbone
from algos.parts.memory import Memory
from orchestrator.errors import BadInput
from orchestrator.store.location import Location
from orchestrator.user_code import explain

if TYPE_CHECKING:
    from orchestrator.runs.predictor import Predictor

ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
CHECKED_IMAGES = 8
TOLERANCE = 1e-3
"""Of the largest score."""

Exported = tuple[bytes, Callable[[Tensor], Tensor]]
"""A file's content, and that content loaded again."""


def export(model: "Predictor", out: Location) -> list[str]:
    """Nothing is written unless the file gives the model's own scores."""
    kind = PurePosixPath(out.name).suffix.lower()
    if kind not in WRITERS:
        raise BadInput(f"The file's name must end in {' or '.join(WRITERS)}, unlike {out}.")
    if kind == ".onnx" and not all(map(find_spec, ONNX_PACKAGES)):
        raise BadInput(f"ONNX needs more packages: pip install {' '.join(ONNX_PACKAGES)}")
    learner, device = model.engine.learner.eval(), model.engine.hardware.device
    noise, stored = _probes(learner)
    with torch.no_grad():
        # Outside the engine, so in fp32 and with no kernel that only this machine has.
        batches = (noise[:1], torch.cat([noise, stored]))
        expected = [learner(images.to(device)).cpu() for images in batches]
        try:
            with _quietly():
                data, loaded = WRITERS[kind](_traced(learner, noise, device))
                found = [loaded(images) for images in batches]
        except Exception as error:  # The tracer and the converter have many kinds.
            cause = explain(error.__cause__ or error).strip().partition("\n")[0]
            raise BadInput(f"This model cannot be exported as {kind}: {cause}") from error
    for scores, own in zip(found, expected, strict=True):
        _check(scores, own, kind)
    stream, names = model.record.stream, out.parent / f"{out.name}.json"
    out.write(data)
    names.write_json(
        {
            "classes": model.classes,
            "image_size": stream["image_size"],
            "pixel_range": stream.get("pixel_range"),
            "temperature": model.temperature,
            "method": model.record.method,
            "run": model.record.id,
        }
    )
    return [str(out), str(names)]


def _probes(learner: Learner) -> tuple[Tensor, Tensor]:
    """Noise, which the file may keep as its example, and any real images that the model stores."""
    shape = (CHECKED_IMAGES // 2, 3, learner.image_size, learner.image_size)
    noise = torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    memories = [one for one in learner.modules() if isinstance(one, Memory) and len(one)]
    stored = [one.fetch(torch.arange(min(len(one), len(noise)))).images.cpu() for one in memories]
    return noise, torch.cat([noise[:0], *stored]).contiguous()


def _check(scores: Tensor, own: Tensor, kind: str) -> None:
    tolerance = TOLERANCE * float(own.nan_to_num(0, 0, 0).abs().max())
    if scores.shape != own.shape or not scores.to(own.dtype).allclose(own, 0, tolerance):
        raise BadInput(
            f"As {kind}, this model does not give its own scores for a batch of {len(own)}, so "
            "nothing was written. Its forward may be random, or use what cannot be exported."
        )


class _Scorer(nn.Module):
    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.learner = learner

    def forward(self, images: Tensor) -> Tensor:
        return self.learner(images).float()


class _Reads(TorchFunctionMode):
    """Notes every tensor that is read and was not worked out on the way."""

    def __init__(self) -> None:
        self.tensors: dict[int, Tensor] = {}
        self._made: set[int] = set()

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        for given in (*arguments, *(options or {}).values()):
            for one in given if isinstance(given, list | tuple) else [given]:
                if isinstance(one, Tensor) and id(one) not in self._made:
                    self.tensors[id(one)] = one
        result = function(*arguments, **options or {})
        if isinstance(result, Tensor):
            self._made.add(id(result))
        return result


def _traced(learner: Learner, example: Tensor, device: torch.device) -> ExportedProgram:
    """From a copy with only what predicts: no teacher, no sums, and none of the stored images."""
    with _Reads() as reads:
        learner(example.to(device))
    held = (*learner.parameters(), *learner.buffers())
    replacements: dict[int, Any] = dict.fromkeys(map(id, held))
    for key, tensor in reads.tensors.items():
        plain = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        replacements[key] = (
            nn.Parameter(plain, False) if isinstance(tensor, nn.Parameter) else plain
        )
    scorer = _Scorer(copy.deepcopy(learner, replacements)).eval()
    for module in replacements.values():  # All copies, also of branches that are not submodules.
        if isinstance(module, OwnBackbone):  # Its own takes len(images), which would fix N.
            module.forward = lambda images, own=module: own.network(to_float(images))  # type: ignore[method-assign, misc]
    return torch.export.export(scorer, (example,), dynamic_shapes=({0: Dim("N")},), strict=False)


def _as_pt2(program: ExportedProgram) -> Exported:
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue(), torch.export.load(io.BytesIO(file.getvalue())).module()


def _as_onnx(program: ExportedProgram) -> Exported:
    import onnxruntime

    converted = torch.onnx.export(
        program, input_names=["images"], output_names=["scores"], dynamo=True, verbose=False
    )
    assert converted is not None
    graph: Any = converted.model.graph
    graph.inputs[0].shape[0] = graph.outputs[0].shape[0] = "N"
    data = converted.model_proto.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    return data, lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


WRITERS = {".pt2": _as_pt2, ".onnx": _as_onnx}


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn of their own internals, and print whole graphs when they fail."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
