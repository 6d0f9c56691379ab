"""What the methods are, and what their settings mean. The docs' tables are made from this too."""

import ast
import dataclasses
import inspect
import itertools
import sys
import textwrap
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal

from algos import METHODS
from algos.acting import AFTER_TRAINING, declared
from algos.config import OneOf, Range, ScheduleConfig
from algos.frozen.base import FrozenConfig
from algos.learner import Learner
from orchestrator.runs.settings import as_defined, method_name

ONLINE, OFFLINE, FROZEN, OWN = "Online", "Offline", "Frozen backbone", "Your own"
FAMILIES = {
    ONLINE: "One pass over the stream",
    OFFLINE: "Many epochs on each task",
    FROZEN: "Pretrained features, no gradient steps and no stored images",
    OWN: "From --code",
}
IDEAS = {
    "delta": (
        "Contrastive features, then a classifier with an equalisation loss",
        "Raghavan, He and Zhu, 2024",
    ),
    "er": ("Replay from a reservoir", "Chaudhry et al., 2019"),
    "scr": (
        "Supervised contrastive replay, read out by class means",
        "Mai, Li, Kim and Sanner, 2021",
    ),
    "onpro": (
        "Contrast class prototypes, and mix the classes most alike",
        "Wei, Ye, Huang, Zhang and Shan, 2023",
    ),
    "aser": (
        "Store and replay by nearest-neighbour Shapley values",
        "Shim, Mai, Jeong, Sanner, Kim and Jang, 2021",
    ),
    "prs": ("Steer the memory towards target shares of the classes", "Kim, Jeong and Kim, 2020"),
    "cbrs": ("Keep and replay the classes equally", "Chrysakis and Moens, 2020"),
    "gss": (
        "Store the images whose gradients differ most",
        "Aljundi, Lin, Goujaud and Bengio, 2019",
    ),
    "er_ace": (
        "Replay, with new images set against their own batch's classes only",
        "Caccia et al., 2022",
    ),
    "derpp": ("DER++: replay stored logits as well as labels", "Buzzega et al., 2020"),
    "er_las": (
        "Replay, with the batch's log prior added to the logits",
        "Huang, Li, Yuan, Wu and Huang, 2024",
    ),
    "tae": (
        "Add a branch that trains only the most sensitive parameters",
        "Li, Wu, Liu and Ji, 2024",
    ),
    "finetune": ("No defence against forgetting", ""),
    "ewc": ("Penalise moving the weights that mattered", "Kirkpatrick et al., 2017"),
    "lwf": ("Distil the previous model on the new images", "Li and Hoiem, 2016"),
    "icarl": (
        "Exemplars, distillation and class means",
        "Rebuffi, Kolesnikov, Sperl and Lampert, 2017",
    ),
    "der": (
        "Add a whole backbone for each task. Not Dark Experience Replay",
        "Yan, Xie and He, 2021",
    ),
    "memo": ("Add only a last stage for each task", "Zhou, Wang, Ye and Zhan, 2023"),
    "foster": (
        "Boost with a second backbone, then distil both into one",
        "Wang, Zhou, Ye and Zhan, 2022",
    ),
    "ltcil": (
        "LUCIR, then a scale per class from balanced batches",
        "Liu, Hu, Cao, Bagdanov, Li and Cheng, 2022",
    ),
    "dgr": (
        "Reweight the head's gradient by class, and distil by what each class lost",
        "He, 2024",
    ),
    "joint": ("The upper bound: every task trains on all the data so far", ""),
    "simplecil": ("Class means", "Zhou, Cai, Ye, Zhan and Liu, 2023"),
    "ranpac": ("Ridge regression on a random projection", "McDonnell et al., 2023"),
    "air": ("The same, with each class weighted by its rarity", "Fang et al., 2024"),
}
"""Each built-in method's idea and paper."""


@dataclass(frozen=True)
class Setting:
    name: str
    default: str
    """As `--set` takes it."""
    accepts: str
    choices: Sequence[str]
    """All its values, if they are names that users cannot add to."""
    acts: str
    """When, if not from the start."""
    meaning: str


def family(method: type[Learner]) -> str:
    if method not in METHODS.values():
        return OWN
    if issubclass(method.Config, FrozenConfig):
        return FROZEN
    return OFFLINE if issubclass(method.Config, ScheduleConfig) else ONLINE


def idea_and_paper(method: type[Learner]) -> tuple[str, str]:
    defined = as_defined(method)
    text = defined.__doc__ or getattr(sys.modules.get(defined.__module__), "__doc__", None) or ""
    return IDEAS.get(method_name(method), (" ".join(text.split("\n\n")[0].split()), ""))


def settings(config: type) -> list[Setting]:
    """The class's own first, and those that all methods share last."""
    hints, defaults = typing.get_type_hints(config, include_extras=True), config()
    acting = defaults.acts_from() if hasattr(defaults, "acts_from") else declared(config)
    known = {field.name for field in dataclasses.fields(config)}
    names = [name for base in config.__mro__ for name in inspect.get_annotations(base)]
    meanings = {name: text for base in config.__mro__[::-1] for name, text in _docs(base).items()}
    return [
        Setting(
            name,
            _as_typed(getattr(defaults, name)),
            _accepted(hints[name]),
            _choices(hints[name]),
            _when(acting.get(name, 1)),
            meanings.get(name, ""),
        )
        for name in dict.fromkeys(names)
        if name in known
    ]


def describe_methods(methods: Mapping[str, type[Learner]]) -> list[str]:
    lines, width = [], max(map(len, methods))
    for title, meaning in FAMILIES.items():
        members = {name: one for name, one in methods.items() if family(one) == title}
        lines += [f"{title}: {meaning[0].lower()}{meaning[1:]}"] * bool(members)
        lines += [f"  {name:<{width}}  {_summary(one)}".rstrip() for name, one in members.items()]
    return lines


def describe_method(method: type[Learner]) -> list[str]:
    lines = [f"{method_name(method)}: {_summary(method)}".rstrip(": "), ""]
    for one in settings(method.Config):
        facts = "; ".join(filter(None, (one.accepts, one.acts and f"acts {one.acts}")))
        lines.append(f"{one.name} = {one.default}" + f"  ({facts})" * bool(facts))
        lines += textwrap.wrap(one.meaning, 100, initial_indent="    ", subsequent_indent="    ")
    return lines


def _summary(method: type[Learner]) -> str:
    idea, paper = idea_and_paper(method)
    return f"{idea} ({paper})" if paper else idea


@cache
def _docs(config: type) -> dict[str, str]:
    """The string below each field, which Python does not keep. Empty without the source."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(config))).body
    except (OSError, TypeError, SyntaxError):
        return {}
    found = {}
    for pair in itertools.pairwise(getattr(definition, "body", ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def _as_typed(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_as_typed, value)) or "()"
    return str(value).lower() if isinstance(value, bool | None) else str(value) or '""'


def _choices(kind: Any) -> list[str]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return _choices(arguments[0])
    return list(map(str, arguments)) if origin is Literal else []


def _accepted(kind: Any) -> str:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return ", ".join(_choices(kind))
    if origin is Annotated:
        limits = [str(one) for one in arguments[1:] if isinstance(one, Range)]
        limits += [", ".join(one.names) for one in arguments[1:] if isinstance(one, OneOf)]
        return " and ".join(limits) or _accepted(arguments[0])
    if origin is tuple:
        return f"a list, each {each}" if (each := _accepted(arguments[0])) else "a list"
    if NoneType in arguments and (other := _accepted(arguments[0])):
        return f"{other}, or none"
    return ""


def _when(task: int) -> str:
    if task == AFTER_TRAINING:
        return "in prediction only"
    return f"from task {task}" if task > 1 else ""
