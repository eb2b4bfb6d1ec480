"""PyTorch's own tools work on the model, with and without `accelerate`."""

import copy

import pytest
import torch

from simtl.fast import accelerate
from simtl.model import IGNORE, caption_loss
from simtl.model.lora import add_lora, merged_weights
from tests import tiny


@pytest.fixture(params=[lambda net: net, accelerate], ids=["plain", "accelerated"])
def prepare(request):
    return request.param


def test_eval_is_deterministic_and_train_is_not(prepare, device):
    net, batch = prepare(tiny.model(device, dropout=0.3)), tiny.batch(device)
    assert not torch.equal(*(net(batch.audio, batch.tokens).logits for _ in range(2)))
    net.eval()
    for grad in (True, False):
        with torch.set_grad_enabled(grad):
            first, second = (net(batch.audio, batch.tokens, batch.text) for _ in range(2))
        assert all(map(torch.equal, first, second))
    assert first.logits.shape == (*batch.tokens.shape, tiny.WORDS.size)
    assert first.audio_state.shape == first.text_state.shape == (4, 24)


@pytest.mark.parametrize("hook_first", [True, False])
@pytest.mark.parametrize("grad", [True, False])
def test_hooks_fire_on_every_module(prepare, device, hook_first, grad):
    net, batch, fired = tiny.model(device).eval(), tiny.batch(device), set()
    net = net if hook_first else prepare(net)
    called = {n: m for n, m in net.named_modules() if not isinstance(m, torch.nn.ModuleList)}
    for name, module in called.items():
        module.register_forward_hook(lambda *_, name=name: fired.add(name))
    with torch.set_grad_enabled(grad):
        (prepare(net) if hook_first else net)(batch.audio, batch.tokens, batch.text)
    assert fired == set(called)


@pytest.mark.parametrize("name", ["context.key", "whole.query.conv", "whole.attention", "whole"])
def test_a_hook_that_changes_an_output_changes_the_gradients_alike(device, name):
    plain, fast = tiny.model(device), accelerate(tiny.model(device))
    for net in (plain, fast):
        net.translator.layers[0].get_submodule(name).register_forward_hook(lambda m, x, y: y.sin())
        tiny.objective(net, device)(tiny.batch(device))["loss"].backward()
    tiny.assert_close(tiny.gradients(fast), tiny.gradients(plain))


@pytest.mark.parametrize("twin", [False, True], ids=["shared", "twin"])
def test_gradients_are_right_however_often_backward_runs(prepare, device, twin):
    plain = tiny.model(device)
    if twin:  # and one that has not been merged
        plain.add_twin()
        for parameter in plain.twin.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
    net = prepare(copy.deepcopy(plain))
    learning = [parameter for parameter in net.parameters() if parameter.requires_grad]
    tiny.objective(plain, device)(tiny.batch(device))["loss"].backward()
    losses, truth = tiny.objective(net, device)(tiny.batch(device)), tiny.gradients(plain)
    torch.autograd.grad(losses["loss"], net.audio_projection.linear.weight, retain_graph=True)
    torch.autograd.grad(losses["caption_loss"], net.decoder.lm_head.weight, retain_graph=True)
    found = torch.autograd.grad(losses["loss"], learning, retain_graph=True)
    tiny.assert_close(dict(zip(truth, found, strict=True)), truth)
    for times in (1, 2):
        losses["loss"].backward(retain_graph=True)
        tiny.assert_close(tiny.gradients(net), {n: times * g for n, g in truth.items()})


def test_every_weight_matrix_gets_a_gradient(prepare, device):
    net = tiny.model(device)
    net.add_twin()
    tiny.objective(prepare(net), device)(tiny.batch(device))["loss"].backward()
    learning = {name: p for name, p in net.named_parameters() if p.requires_grad}
    assert [n for n, p in learning.items() if p.ndim > 1 and p.grad.abs().max() < 1e-9] == []
    frozen = set(dict(net.named_parameters())) - set(learning)
    assert {name.rpartition(".")[0] for name in frozen} == {
        f"twin.layers.3.ffn_{part}" for part in ("norm", "in", "out")
    }


@pytest.mark.parametrize("lora_first", [True, False])
def test_every_lora_tensor_gets_the_plain_models_gradient(prepare, device, lora_first):
    from peft import LoraConfig, get_peft_model

    found = []
    for before, after in ((id, id), (id, prepare) if lora_first else (prepare, id)):
        net = tiny.model(device)
        before(net)
        targets = ["v_proj", "value", "out", "query.linear"]
        wrapped = get_peft_model(net, LoraConfig(target_modules=targets, init_lora_weights=False))
        after(wrapped)
        tiny.objective(wrapped, device)(tiny.batch(device))["loss"].backward()
        found.append(tiny.gradients(net))
    assert set(found[1]) == {name for name, _ in net.named_parameters() if "lora_" in name}
    assert all(gradient.abs().max() > 0 for gradient in found[1].values())
    tiny.assert_close(found[1], found[0])


def test_merged_lora_weights_compute_the_same_in_a_plain_model():
    net, plain, batch = tiny.model(), tiny.model(), tiny.batch()
    add_lora(net, 2, 4, ["q_proj", "v_proj"])
    for name, parameter in net.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_()
    plain.load_state_dict(merged_weights(net))
    ours, merged, before = (m(batch.audio, batch.tokens).logits for m in (net, plain, tiny.model()))
    torch.testing.assert_close(merged, ours, rtol=1e-4, atol=1e-4)
    assert not torch.allclose(before, ours, atol=0.01)


def test_two_half_batches_accumulate_to_the_whole(prepare, device):
    whole, halves = prepare(tiny.model(device)), prepare(tiny.model(device))
    batch = tiny.batch(device)._replace(text=None)
    tiny.objective(whole, device)(batch)["loss"].backward()
    for rows in (slice(0, 2), slice(2, 4)):
        half = {name: getattr(batch, name)[rows] for name in ("audio", "tokens", "targets")}
        tiny.objective(halves, device)(batch._replace(**half))["loss"].backward()
    tiny.assert_close(tiny.gradients(halves), tiny.gradients(whole))


def test_skipping_padding_changes_no_gradient(prepare):
    batch = tiny.batch(lengths=[2, 3, 1, 2] * 8 + [12, 9, 11])
    padded, skipping = tiny.model(), prepare(tiny.model())
    logits = padded(batch.audio, batch.tokens).logits
    (caption_loss(logits, batch.targets, 0.1) / (batch.targets != IGNORE).sum()).backward()
    tiny.objective(skipping)(batch._replace(text=None))["loss"].backward()
    tiny.assert_close(tiny.gradients(skipping), tiny.gradients(padded))


def test_bf16_follows_fp32(prepare, device):
    nets = tiny.model(device), prepare(tiny.model(device))
    steps = (tiny.objective(net, device, p) for net, p in zip(nets, ("fp32", "bf16"), strict=True))
    losses = [objective(tiny.batch(device))["loss"] for objective in steps]
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.02)
    torch.autograd.backward(losses)
    grads = [torch.cat([p.grad.flatten() for p in net.parameters()]) for net in nets]
    assert torch.cosine_similarity(*grads, 0) > 0.99


@pytest.mark.parametrize("alpha", [0.95, 0.5])
def test_twins_take_their_own_steps_and_then_merge(prepare, device, alpha):
    net = tiny.model(device)
    net.add_twin()
    before = copy.deepcopy(prepare(net))
    tiny.objective(net, device)(tiny.batch(device))["loss"].backward()
    torch.optim.SGD(net.parameters(), 0.1).step()
    net.merge_twin(alpha)
    for name, start in before.translator.named_parameters():
        audio, text = (branch.get_parameter(name) for branch in (net.translator, net.twin))
        text_step = 0 if text.grad is None else text.grad
        expected = start - 0.1 * (alpha * audio.grad + (1 - alpha) * text_step)
        torch.testing.assert_close(audio, expected)
        assert torch.equal(audio, text)


def test_shared_weights_get_the_sum_of_both_branches_gradients(prepare):
    twinned, shared = tiny.model(), tiny.model()
    twinned.add_twin()
    for net in (twinned, shared):
        tiny.objective(prepare(net))(tiny.batch())["loss"].backward()
    text = tiny.gradients(twinned.twin)
    summed = {n: g + text.get(n, 0) for n, g in tiny.gradients(twinned.translator).items()}
    tiny.assert_close(tiny.gradients(shared.translator), summed)


def test_the_training_step_compiles_with_no_graph_break(device):
    shape = {"steps": 2, "encoder_layers": 1, "decoder_layers": 1}
    eager, compiled = (tiny.model(device, **shape) for _ in range(2))
    batch, losses = tiny.batch(device, steps=2), []
    for net, wrap in ((eager, None), (compiled, torch.compile)):
        net.add_twin()
        objective = tiny.objective(net, device, compile=True)
        step = wrap(objective, fullgraph=True, backend="aot_eager") if wrap else objective
        losses.append(step(batch))
        losses[-1]["loss"].backward()
    torch.testing.assert_close(*losses)
    tiny.assert_close(tiny.gradients(compiled), tiny.gradients(eager))
