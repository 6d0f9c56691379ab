from dataclasses import dataclass, replace

import numpy as np
import pytest

from algos import METHODS
from orchestrator.errors import BadInput
from orchestrator.runs.settings import find_method, make_config
from orchestrator.runs.spec import RunSpec
from tests.support.toy import Toy, ToyConfig

TAE = METHODS["tae"]


def test_spellings_of_a_value_are_one_setting():
    typed = {
        "lr": "1",
        "epochs": "1e2",
        "reweight": "No",
        "memory_size": "none",
        "precision": "FP32",
    }
    coded = {"lr": 1, "epochs": np.int64(100), "reweight": False, "precision": "fp32"}
    assert repr(make_config(TAE, typed)) == repr(make_config(TAE, coded))
    assert repr(make_config(TAE, typed)) == repr(
        TAE.Config(lr=1.0, epochs=100, reweight=False, precision="fp32")
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gama2": 1}, "Did you mean 'gamma2'"),
        ({"p": "30"}, "p must be above 0 and at most 1, not 30"),
        ({"p": "0,3"}, "p must be a number, not '0,3'"),
        ({"beta": 1}, "below 1"),
        ({"lr": "nan"}, "lr must be a number"),
        ({"epochs": 2.5}, "whole number"),
        ({"epochs": True}, "whole number"),
        ({"backbone": "resnet23"}, "Did you mean 'resnet32'"),
        ({"centroids": "maybe"}, "true or false"),
        ({"readout": "lda", "memory_size": 0}, "none are kept"),
    ],
)
def test_bad_values(values, message):
    with pytest.raises(BadInput, match=message):
        make_config(TAE, values)


def test_method_names():
    assert find_method("TaE") is TAE
    with pytest.raises(BadInput, match="Did you mean 'delta'"):
        find_method("detla")


def test_a_run_is_identified_by_what_it_is(digits, monkeypatch):
    spec = RunSpec(
        method=Toy, config=ToyConfig(lr=0.5), seed=0, stream=digits.manifest, split="test", code={}
    )
    others = [
        replace(spec, config=ToyConfig(lr=0.4)),
        replace(spec, seed=1),
        replace(spec, split="validation"),
        replace(spec, stream=replace(digits.manifest, fingerprint="other")),
    ]
    assert len({spec.id, *(other.id for other in others)}) == 5

    @dataclass(frozen=True, kw_only=True)
    class Grown(ToyConfig):
        added_later: int = 3

    monkeypatch.setattr(Toy, "Config", Grown)
    assert replace(spec, config=Grown(lr=0.5)).id == spec.id


def test_fingerprints_and_ids_stay_what_stored_sweeps_call_them(digits):
    config = make_config(TAE, {"p": 0.1, "beta": 0.97, "gamma2": 0.5, "gamma3": 0.5})
    spec = RunSpec(method=TAE, config=config, seed=0, stream=digits.manifest, split="test", code={})
    assert (digits.manifest.fingerprint[:12], spec.id) == ("f10b88acc579", "4d96cb385ca5")
