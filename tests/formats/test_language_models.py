"""Hugging Face configurations, against `transformers`, published counts and drawn routings."""

import json
import math

import numpy as np
import pytest
from language_models import FAMILIES, LLAMA_70B, MIXTRAL

import tilewright
from tilewright.errors import UserError
from tilewright.formats.language.blocks import Transformer
from tilewright.formats.language.config import FAMILIES as KNOWN
from tilewright.formats.language.config import read_config
from tilewright.formats.workloads import load_network
from tilewright.precision import Widths
from tilewright.workload import Role, values
from tilewright.workload.experts import expected_experts
from tilewright.workload.widths import with_widths

DECODERS = [name for name, config in FAMILIES.items() if not read_config(config).encoder]


def stored(network, role=Role.WEIGHT):
    tensors = network.tensors.items()
    return sum(math.prod(x.shape) for name, x in tensors if x.role is role and not name.startswith("rotary."))


def step(config, phase, batch=2, sequence=9):
    return load_network(config, {"batch": batch, "sequence": sequence}, phase=phase)


def test_published_parameter_counts():
    assert stored(load_network("llama-8b-decode")) == 8_030_261_248
    assert stored(step(LLAMA_70B, "decode")) == 70_553_706_496
    assert stored(step(MIXTRAL, "decode")) == 46_702_792_704
    assert FAMILIES.keys() == KNOWN.keys()


@pytest.mark.extras
@pytest.mark.parametrize("family", FAMILIES)
def test_parameters_are_those_of_transformers(family):
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(**FAMILIES[family])
    with torch.device("meta"):
        model = (transformers.AutoModelForCausalLM if family in DECODERS else transformers.AutoModel).from_config(
            config
        )
    count = sum(x.numel() for x in model.parameters())
    for phase in ("prefill", "decode")[: 1 + (family in DECODERS)]:
        assert stored(step(FAMILIES[family], phase)) == stored(step(config, phase)) == count


@pytest.mark.extras
@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3", "gemma2", "mixtral", "qwen2_moe", "deepseek_v3"])
def test_a_prompt_takes_the_macs_that_pytorch_counts(family):
    import torch
    import transformers
    from torch.utils.flop_counter import FlopCounterMode

    config = transformers.AutoConfig.for_model(**FAMILIES[family])
    ways = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model = transformers.AutoModelForCausalLM.from_config(config, **ways).eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.randint(0, 96, (2, 24)), logits_to_keep=1)
    turning = sum(sum(x.values()) for name, x in counter.get_flop_counts().items() if name.endswith("rotary_emb"))
    macs = sum(layer.macs for layer in step(FAMILIES[family], "prefill", 2, 24).layers)
    assert 2 * macs == counter.get_total_flops() - turning


@pytest.mark.extras
@pytest.mark.parametrize("way", ["grouped_mm", "batched_mm"])
@pytest.mark.parametrize(("batch", "used"), [(1, 2), (3, 5), (32, 8)])
def test_a_module_reads_each_expert_once(way, batch, used):
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(**FAMILIES["mixtral"] | {"num_hidden_layers": 1})
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation=way).eval()
    network = load_network((model, torch.zeros(batch, 1, dtype=torch.long)))
    readers = [
        x
        for x in network.layers
        if any("experts" in view.tensor for view in x.reads[:2] if network.tensors[view.tensor].constant)
    ]
    assert [layer.op for layer in readers] == ["Experts"] * 2 and not network.not_modelled
    assert sum(layer.elements("W") for layer in readers) == used * 3 * 32 * 48
    assert any("uniform routing" in note for note in network.notes)


@pytest.mark.parametrize("family", FAMILIES)
def test_stamped_blocks_are_those_that_are_built_one_by_one(family):
    for phase, new in [("prefill", 9), ("decode", 1)][: 1 + (family in DECODERS)]:
        net = Transformer(read_config(FAMILIES[family]), 2, new, 9)
        x = net.embeddings()
        for number in range(3):
            x = net.block(number, x)
        direct, stamped = net.network("", net.inputs, [*net.results(x), *net.caches]), step(FAMILIES[family], phase)
        assert (stamped.layers, stamped.tensors) == (direct.layers, direct.tensors)
        assert (stamped.input_views, stamped.output_views) == (direct.input_views, direct.output_views)


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2", "deepseek_v3"])
def test_one_more_token_from_the_cache_gives_the_logits_of_the_longer_prompt(family):
    """Latent attention takes another form in each phase, and a sliding window another cache."""
    config, random = FAMILIES[family] | {"first_k_dense_replace": 3}, np.random.default_rng(0)
    longer, shorter, more = step(config, "prefill", 2, 9), step(config, "prefill", 2, 8), step(config, "decode", 2, 9)
    tokens = random.integers(0, 96, (2, 9))
    weights = {
        name: random.normal(0, 0.3, x.shape) for name, x in longer.tensors.items() if x.constant and not x.values
    }
    caches = values.run(shorter, weights | {"tokens": tokens[:, :8]})
    past = {
        x: caches[x.removesuffix(".past")][:, :, -view.shape[2] :]
        for x, view in more.input_views.items()
        if x != "tokens"
    }
    by_head = {
        name: weights[name].reshape(12, 4, -1).transpose((1, 2, 0) if name.endswith("key.weight") else (1, 0, 2))
        for name in weights
        if weights[name].shape != more.tensors[name].shape
    }
    expected = values.run(longer, weights | {"tokens": tokens})["head"]
    assert np.allclose(
        values.run(more, weights | by_head | past | {"tokens": tokens[:, 8:]})["head"], expected, atol=1e-4
    )


def test_caches_hold_key_heads_windows_and_latents():
    assert stored(step(FAMILIES["llama"], "decode"), Role.CACHE) == 3 * 2 * 2 * 9 * 2 * 6
    for phase in ("prefill", "decode"):
        assert stored(step(FAMILIES["gemma2"], phase), Role.CACHE) == (5 + 9 + 5) * 2 * 2 * 2 * 16
        assert stored(step(FAMILIES["deepseek_v3"], phase), Role.CACHE) == 3 * 2 * 9 * (12 + 4)


@pytest.mark.parametrize("batch", [1, 2, 5, 32])
def test_a_step_reads_the_experts_that_drawn_routings_use(batch):
    picks = np.random.default_rng(0).random((4000, batch, 8)).argsort()[..., :2].reshape(4000, -1)
    drawn = np.mean([len(set(row)) for row in picks.tolist()])
    assert expected_experts(8, 2, batch) == pytest.approx(drawn, rel=0.01)
    layers = [layer for layer in step(MIXTRAL, "decode", batch).layers if layer.op == "Experts"]
    assert sum(x.elements("W") for x in layers) / (32 * 3 * 4096 * 14336) == pytest.approx(drawn, rel=0.015)
    assert sum(x.macs for x in layers) / (32 * 3 * 4096 * 14336) == pytest.approx(2 * batch, rel=0.015)


def test_widths_go_by_role():
    network = with_widths(step(FAMILIES["llama"], "decode"), Widths(W=4, KV=8))
    layers = {layer.name.removeprefix("layer1."): layer for layer in network.layers}
    widths = {name: (*layers[name].bits[:3], layers[name].scale_bits) for name in layers}
    assert (widths["up"], widths["add1"], widths["value"]) == ((4, 0, 0, 0.125), (0, 0, 0, 0), (4, 0, 8, 0.125))
    assert widths["attention/scores"] == widths["attention/context"] == (8, 0, 0, 0)
    assert with_widths(step(FAMILIES["llama"], "decode"), Widths(W=4)).layers[-1].bits.W == 4
    assert not any(
        x.bits.W for x in with_widths(step(FAMILIES["bert"], "prefill"), Widths(W=4)).layers if "scores" in x.name
    )


def gptq(**more):
    keys = {"quant_method": "gptq", "bits": 4, "group_size": 32} | more
    return step(FAMILIES["llama"] | {"quantization_config": keys}, "decode")


def widths_of(network, ending):
    return {(x.bits.W, x.scale_bits) for x in network.layers if x.name.endswith(ending)}


def test_a_quantized_models_widths_are_those_of_its_blocks():
    assert widths_of(gptq(), ".up") == widths_of(gptq(lm_head=True), "head") == {(4, 0.5)}
    assert widths_of(gptq(), ("head", "embeddings")) == {(0, 0)}
    assert not any(gptq().layers[0].bits)


def test_each_given_width_counts_or_has_a_note():
    assert widths_of(with_widths(gptq(), Widths(group=16)), ".up") == {(4, 1)}
    assert widths_of(with_widths(gptq(), Widths(KV=8)), ".up") == {(4, 0.5)}
    notes = with_widths(step(FAMILIES["bert"], "prefill"), Widths(KV=8, group=16)).notes
    assert [x.partition(" changes nothing")[0] for x in notes] == ["--bits KV", "--bits group"]


def test_a_file_under_any_name_a_folder_and_a_shown_built_in(tmp_path):
    text = json.dumps(FAMILIES["mistral"], indent="\t")
    (tmp_path / "config.json").write_text(text, encoding="utf-8-sig")
    (tmp_path / "model.txt").write_text(text)
    for workload in (tmp_path, tmp_path / "config.json", str(tmp_path / "model.txt")):
        assert step(workload, "decode").layers == step(FAMILIES["mistral"], "decode").layers
    (tmp_path / "shown.yaml").write_text(tilewright.show("llama-8b-decode").yaml)
    assert load_network(tmp_path / "shown.yaml", {"batch": 3}) == load_network("llama-8b-decode", {"batch": 3})


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("llama", {"model_type": "mamba", "architectures": ["Mamba"]}, r"mamba \(Mamba\) is not known.*meta device"),
        ("llama", {"model_type": None}, "model_type is missing"),
        ("llama", {"hidden_size": None}, "hidden_size is missing"),
        ("llama", {"num_hidden_layers": 0}, "num_hidden_layers is 0"),
        ("llama", {"vocab_size": "many"}, "vocab_size is 'many'"),
        ("llama", {"head_dim": 7}, "head_dim is 7, and a rotary embedding turns pairs"),
        ("llama", {"num_key_value_heads": 3}, "no multiple of num_key_value_heads, 3"),
        ("mistral", {"num_attention_heads": 6}, "hidden_size is 32, which is no multiple of num_attention_heads"),
        ("mixtral", {"num_experts_per_tok": 9}, "num_experts_per_tok is 9, more than the 8 of num_local_experts"),
        ("gemma2", {"layer_types": ["full_attention"]}, "layer_types has 1 entries"),
        ("deepseek_v3", {"kv_lora_rank": None}, "kv_lora_rank is missing"),
        ("gpt2", {"n_positions": 8}, "learned 8 positions, and sequence is 9"),
        ("bert", {}, "is an encoder"),
    ],
)
def test_a_bad_field_is_named(family, change, message):
    with pytest.raises(UserError, match=message):
        step(FAMILIES[family] | change, "decode")


def test_a_folder_without_its_configuration_is_told_so(tmp_path):
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(UserError, match=r"folder needs its config\.json"):
        load_network(tmp_path, {"sequence": 9})


def test_a_phase_is_for_language_models():
    with pytest.raises(UserError, match="--phase is for a language model"):
        load_network("resnet18", phase="decode")
