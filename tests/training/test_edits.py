"""Training runs the code that people read, and obeys their edits to it."""

import inspect
import json
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import simtl
from simtl.model import SimTLNet, attention, bart, simtlnet, translator
from simtl.training import Objective, objective
from tests.training.arrays import last_state, logged

FORWARDS = [
    (owner, "forward")
    for module in (attention, bart, simtlnet, translator)
    for _, owner in inspect.getmembers(module, inspect.isclass)
    if owner.__module__ == module.__name__ and "forward" in vars(owner)
]
EDITABLE = [
    *FORWARDS,
    *((SimTLNet, name) for name in ("encode_audio", "encode_text")),
    *((bart.Bart, name) for name in ("start", "decode")),
    (bart.MultiHeadAttention, "keys_values"),
    *((objective, name) for name in ("caption_loss", "contrastive_loss")),
]


@pytest.mark.parametrize("accelerate", [True, False])
def test_training_calls_each_forward_and_loss_of_the_model(run, monkeypatch, device, accelerate):
    calls, kinds = Counter(), set()

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*arguments, **options):
            calls[owner, name] += torch.is_grad_enabled()  # validation does not count
            kinds.add(type(arguments[0]).__module__)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, watched)

    for place in EDITABLE:
        watch(*place)
    run(train__accelerate=accelerate, train__epochs=1, device=device, score_test=True)
    assert len(FORWARDS) >= 11
    assert [place for place in EDITABLE if not calls[place]] == []
    assert any(kind.startswith("simtl.fast") for kind in kinds) == accelerate


def test_a_mask_added_to_encode_audio_trains_alike_with_and_without_the_swaps(run, monkeypatch):
    before, encode = logged(run("before", model__dropout=0), "loss"), SimTLNet.encode_audio
    mask = torch.arange(8) > 1
    monkeypatch.setattr(SimTLNet, "encode_audio", lambda model, audio: encode(model, audio * mask))
    fast, plain = (
        logged(run(str(on), train__accelerate=on, model__dropout=0), "loss") for on in (True, False)
    )
    assert fast == pytest.approx(plain, rel=1e-3)
    assert fast != pytest.approx(before, rel=1e-3)


class LearnedWeight(Objective):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.head = nn.Linear(32, 1)

    def losses(self, output, targets, batch):
        losses = super().losses(output, targets, batch)
        extra = (self.head(output.audio_state) - 1).square().mean()
        return losses | {"loss": losses["loss"] + extra, "extra_loss": extra}


@pytest.fixture
def gated(monkeypatch):
    """As if SimTLNet had been edited."""
    build, encode = SimTLNet.__init__, SimTLNet.encode_audio

    def with_gate(model, *arguments):
        build(model, *arguments)
        model.gate = nn.Parameter(torch.ones(8))

    monkeypatch.setattr(SimTLNet, "__init__", with_gate)
    monkeypatch.setattr(SimTLNet, "encode_audio", lambda model, x: encode(model, x * model.gate))


@pytest.mark.usefixtures("gated")
def test_parameters_added_to_the_model_and_to_an_objective_learn_save_and_resume(run, device):
    whole = run("whole", LearnedWeight, train__epochs=4, device=device)
    early = last_state(run("parts", LearnedWeight, train__epochs=2, device=device))[0]
    parts = run("parts", LearnedWeight, train__epochs=4, device=device)
    weights, moments = last_state(parts)
    for name in ("gate", "objective.head.weight", "objective.head.bias"):
        assert not torch.allclose(weights[name], early[name], atol=1e-4)
        assert moments[name]["step"] == 12
    torch.testing.assert_close((weights, moments), last_state(whole))
    assert logged(parts, "extra_loss")[-1] < 0.5 * logged(parts, "extra_loss")[0]
    saved = load_file(parts.model / "model.safetensors")["gate"]
    assert torch.equal(simtl.load(parts.model, device="cpu").model.gate, saved)
    assert not torch.allclose(saved, torch.ones(8), atol=1e-3)


def test_an_objectives_parameters_go_on_into_self_critical_training(run):
    before = last_state(run(objective=LearnedWeight))[0]["objective.head.weight"]
    after = last_state(run(objective=LearnedWeight, scst__epochs=1, scst__lr=1e-3))[0]
    assert 0 < (after["objective.head.weight"] - before).abs().max() < 1e-4


def test_code_with_other_parameters_neither_resumes_nor_opens_a_run(run, request):
    model = run().model
    request.getfixturevalue("gated")
    with pytest.raises(simtl.SimtlError, match=r"other parameters than the saved run \(gate\)"):
        run(train__epochs=3)
    with pytest.raises(simtl.SimtlError, match=r"saved by code with other parameters \(gate\)"):
        simtl.load(model)


def test_an_objective_may_not_add_parameters_that_no_saved_model_could_hold(run):
    class Grafting(Objective):
        def __init__(self, model, *rest):
            super().__init__(model, *rest)
            model.head = nn.Linear(2, 2)

    with pytest.raises(simtl.SimtlError, match=r"Grafting adds head\.bias"):
        run(objective=Grafting)


def scaled(weight):
    weights = {"loss": weight}

    class Scaled(Objective):
        def losses(self, *arguments):
            return {"loss": weights["loss"] * super().losses(*arguments)["loss"]}

    return Scaled


def test_a_run_names_its_objective_and_refuses_another(run, tmp_path, capsys):
    run(objective=scaled(0.2))
    assert json.loads((tmp_path / "out/run.json").read_text())["objective"]["name"] == "Scaled"
    run(objective=scaled(0.2))
    assert "already trained" in capsys.readouterr().err
    with pytest.raises(simtl.SimtlError, match="another version of the objective Scaled"):
        run(objective=scaled(0.3))
    with pytest.raises(simtl.SimtlError, match="trained with the objective Scaled"):
        run(train__epochs=3)
