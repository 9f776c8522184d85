"""Reading a Hugging Face `config.json`. Where a key may be left out, its default is that of `transformers`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tilewright.errors import UserError, located
from tilewright.formats.language.architecture import Architecture, Experts, Latent
from tilewright.precision import MAX_BITS, Widths

MAX_BLOCKS = 1024
MAX_SIZE = 2**24

_ACTIVATIONS = {
    **dict.fromkeys(("silu", "swish"), "Swish"),
    **dict.fromkeys(("gelu", "gelu_python"), "Gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "FastGelu"),
    "relu": "Relu",
}
_ALL_BIASES = frozenset(("qkv", "output", "feed-forward"))
_GEMMA_3 = {"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}
_THROUGH_PYTORCH = (
    "For any other, build it on the meta device and give it with an input: `with torch.device('meta'): "
    "model = AutoModelForCausalLM.from_config(config)`, then `tilewright.map((model, ids), arch)`."
)


class _Keys:
    """A key whose value is null counts as left out."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        self.data = data

    def count(self, key: str, default: int | None = None, least: int = 1, most: int = MAX_SIZE) -> int:
        if (value := self.data.get(key)) is None:
            if default is None:
                raise UserError(f"{key} is missing. Add it, as in the model's own config.json.")
            return default
        if type(value) not in (int, float) or not least <= value <= most or value != int(value):
            raise UserError(f"{key} is {value!r:.40}. Give a whole number from {least} to {most:,}.")
        return int(value)

    def flag(self, key: str, default: bool = False) -> bool:
        if (value := self.data.get(key)) is not None and not isinstance(value, bool):
            raise UserError(f"{key} is {value!r:.40}. Give true or false.")
        return default if value is None else value

    def share(self, whole: str, parts: str, default: int | None = None) -> int:
        """One count over another, which must divide it."""
        total, count = self.count(whole), self.count(parts, default)
        if total % count:
            raise UserError(f"{whole} is {total:,}, which is no multiple of {parts}, {count:,}. Correct one of them.")
        return total // count

    def activation(self, key: str, default: str) -> str:
        if (name := str(self.data.get(key) or default)) not in _ACTIVATIONS:
            raise UserError(f"{key} is {name:.40}, which is not known. Choose from {', '.join(_ACTIVATIONS)}.")
        return _ACTIVATIONS[name]

    def items(self, key: str) -> list[Any]:
        if not isinstance(value := self.data.get(key) or [], list):
            raise UserError(f"{key} is {value!r:.40}. Give a list.")
        return value

    def section(self, key: str) -> "_Keys":
        if not isinstance(value := self.data.get(key) or {}, dict):
            raise UserError(f"{key} is {value!r:.40}. Give it keys of its own, or remove it.")
        return _Keys(value)


def read_config(data: Mapping[str, Any]) -> Architecture:
    whole = keys = _Keys(data)
    notes = []
    if data.get("text_config"):
        keys = whole.section("text_config")
        notes.append("Only the language model of text_config is priced, without its image or audio encoder.")
    if (family := keys.data.get("model_type")) is None:
        raise UserError(f"model_type is missing. Add it: one of {', '.join(FAMILIES)}.")
    if not isinstance(family, str) or family not in FAMILIES:
        named = "".join(f" ({name!s:.60})" for name in whole.items("architectures")[:1])
        raise UserError(
            f"the architecture {family!s:.60}{named} is not known. A config.json may be of "
            f"{', '.join(FAMILIES)}. {_THROUGH_PYTORCH}"
        )
    model = FAMILIES[family](keys)
    if model.head_width % 2 and not model.positions:
        key = "qk_rope_head_dim" if model.latent else "head_dim"
        raise UserError(f"{key} is {model.head_width}, and a rotary embedding turns pairs. Give an even number.")
    with located("quantization_config"):
        quantization = whole.section("quantization_config")
        widths, head = _widths(quantization, notes), quantization.flag("lm_head") and not model.tied
    return replace(model, widths=widths, quantized_head=head, notes=(*model.notes, *notes))


def _widths(keys: _Keys, notes: list[str]) -> Widths:
    """GPTQ and AWQ name their bits and groups; the others are known by their method."""
    method = keys.data.get("quant_method")
    if keys.data.get("bits") is not None:
        return Widths(
            W=keys.count("bits", most=MAX_BITS), group=max(0, keys.count("group_size", 0, least=-1)) or MAX_SIZE
        )
    if method in ("fp8", "fbgemm_fp8") or keys.flag("load_in_8bit"):
        return Widths(W=8)
    if keys.flag("load_in_4bit"):
        return Widths(W=4, group=64)
    if keys.data:
        notes.append(f"The quantization_config ({method!s:.40}) was not read; --bits gives the widths.")
    return Widths()


def _decoder(keys: _Keys, head_width: int = 0, activation: str = "silu", tied: bool = False) -> Architecture:
    heads = keys.count("num_attention_heads")
    own_heads = heads if keys.data["model_type"] in ("llama", "deepseek_v2", "deepseek_v3") else None
    return Architecture(
        vocabulary=keys.count("vocab_size"),
        width=keys.count("hidden_size"),
        depth=keys.count("num_hidden_layers", most=MAX_BLOCKS),
        hidden=keys.count("intermediate_size"),
        heads=heads,
        key_heads=heads // keys.share("num_attention_heads", "num_key_value_heads", own_heads),
        head_width=keys.count("head_dim", head_width) or keys.share("hidden_size", "num_attention_heads"),
        activation=keys.activation("hidden_act", activation),
        context=keys.count("max_position_embeddings", 0, most=2**32),
        biases=frozenset(("qkv", "output") * keys.flag("attention_bias") + ("feed-forward",) * keys.flag("mlp_bias")),
        tied=keys.flag("tie_word_embeddings", tied),
    )


def _sliding(model: Architecture, keys: _Keys, slides: Callable[[int], bool], window: int = 4096) -> Architecture:
    """`layer_types` has the last word on which blocks slide. A window that is null is none."""
    window = keys.count("sliding_window", 0 if "sliding_window" in keys.data else window)
    kinds = keys.items("layer_types")
    if kinds and (len(kinds) != model.depth or any(x not in ("sliding_attention", "full_attention") for x in kinds)):
        raise UserError(
            f"layer_types has {len(kinds):,} entries. "
            f"Give sliding_attention or full_attention for each of the {model.depth:,} of num_hidden_layers."
        )
    chosen = [kinds[block] == "sliding_attention" if kinds else slides(block) for block in range(model.depth)]
    return replace(model, windows=tuple(window * own for own in chosen))


def _experts(keys: _Keys, count_key: str, hidden_key: str, blocks: range | set[int]) -> Experts:
    count = keys.count(count_key)
    if (chosen := keys.count("num_experts_per_tok")) > count:
        raise UserError(f"num_experts_per_tok is {chosen:,}, more than the {count:,} of {count_key}. Give fewer.")
    return Experts(count, chosen, keys.count(hidden_key), frozenset(blocks))


def _mistral(keys: _Keys) -> Architecture:
    return _sliding(_decoder(keys), keys, lambda block: True)


def _mixtral(keys: _Keys) -> Architecture:
    model = _sliding(_decoder(keys), keys, lambda block: True, window=0)
    return replace(model, experts=_experts(keys, "num_local_experts", "intermediate_size", range(model.depth)))


def _qwen(keys: _Keys) -> Architecture:
    family = keys.data["model_type"]
    model = _decoder(keys, head_width=128 * (family == "qwen3"))
    if family.startswith("qwen2"):
        model = replace(model, biases=frozenset(("qkv",) * keys.flag("qkv_bias", True)))
    if keys.flag("use_sliding_window"):
        first = keys.count("max_window_layers", 28, least=0)
        rules = {"qwen2_moe": lambda block: block % 2 == 0 and block < first, "qwen3_moe": lambda block: True}
        model = _sliding(model, keys, rules.get(family, lambda block: block >= first))
    if family.endswith("_moe"):
        step, dense = keys.count("decoder_sparse_step", 1), keys.items("mlp_only_layers")
        blocks = {block for block in range(model.depth) if (block + 1) % step == 0 and block not in dense}
        count_key = "num_local_experts" if "num_local_experts" in keys.data else "num_experts"
        experts = _experts(keys, count_key, "moe_intermediate_size", blocks)
        shared = keys.count("shared_expert_intermediate_size") if family == "qwen2_moe" else 0
        model = replace(model, experts=experts._replace(shared=shared, shared_gate=bool(shared)))
    return replace(model, head_norms=family.startswith("qwen3"))


def _gemma(keys: _Keys) -> Architecture:
    family = keys.data["model_type"]
    if family == "gemma3_text":  # its files leave out what equals the defaults
        keys = _Keys(_GEMMA_3 | dict(keys.data))
    model = _decoder(keys, head_width=256, activation="gelu_pytorch_tanh", tied=True)
    if family == "gemma":
        return model
    period = 2 if family == "gemma2" else keys.count("sliding_window_pattern", 6)
    cap = keys.data.get("attn_logit_softcapping", 50.0 * (family == "gemma2")) or 0.0
    if type(cap) not in (int, float) or not cap >= 0:
        raise UserError(f"attn_logit_softcapping is {cap!r:.40}. Give a positive number, or null.")
    return replace(
        _sliding(model, keys, lambda block: (block + 1) % period > 0),
        activation=keys.activation("hidden_activation", "gelu_pytorch_tanh"),
        post_norms=True,
        head_norms=family != "gemma2",
        soft_cap=float(cap),
    )


def _deepseek(keys: _Keys) -> Architecture:
    model = _decoder(keys, head_width=1)
    if "q_lora_rank" not in keys.data:
        raise UserError("q_lora_rank is missing. Add it, or null for queries that are projected at once.")
    sizes = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
    latent = Latent(keys.count("q_lora_rank", 0), *map(keys.count, sizes))
    blocks = range(keys.count("first_k_dense_replace", least=0), model.depth)
    experts = _experts(keys, "n_routed_experts", "moe_intermediate_size", blocks)
    ahead = keys.count("num_nextn_predict_layers", 0, least=0)
    return replace(
        model,
        head_width=latent.rotary_width,
        latent=latent,
        experts=experts._replace(shared=experts.hidden * keys.count("n_shared_experts", least=0)),
        notes=("The blocks of num_nextn_predict_layers, which draft further tokens, are left out.",) * bool(ahead),
    )


def _classic(keys: _Keys, width: str, depth: str, heads: str, positions: str, hidden: int) -> Architecture:
    """The transformers of before 2020: learned positions, biases everywhere, and no gate."""
    if keys.flag("add_cross_attention"):
        raise UserError(f"add_cross_attention is true, and only self-attention is read. {_THROUGH_PYTORCH}")
    return Architecture(
        vocabulary=keys.count("vocab_size"),
        width=keys.count(width),
        depth=keys.count(depth, most=MAX_BLOCKS),
        hidden=hidden,
        heads=keys.count(heads),
        key_heads=keys.count(heads),
        head_width=keys.share(width, heads),
        activation="Gelu",
        gated=False,
        layer_norm=True,
        positions=keys.count(positions),
        biases=_ALL_BIASES,
    )


def _gpt2(keys: _Keys) -> Architecture:
    model = _classic(
        keys, "n_embd", "n_layer", "n_head", "n_positions", keys.count("n_inner", 4 * keys.count("n_embd"))
    )
    activation = keys.activation("activation_function", "gelu_new")
    return replace(model, activation=activation, tied=keys.flag("tie_word_embeddings", True))


def _bert(keys: _Keys) -> Architecture:
    names = ("hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings")
    model = _classic(keys, *names, keys.count("intermediate_size"))
    activation, types = keys.activation("hidden_act", "gelu"), keys.count("type_vocab_size", 2)
    return replace(model, activation=activation, encoder=True, token_types=types, pooler=True)


def _distilbert(keys: _Keys) -> Architecture:
    model = _classic(keys, "dim", "n_layers", "n_heads", "max_position_embeddings", keys.count("hidden_dim"))
    return replace(model, activation=keys.activation("activation", "gelu"), encoder=True)


FAMILIES: dict[str, Callable[[_Keys], Architecture]] = {
    "gpt2": _gpt2,
    "llama": _decoder,
    "mistral": _mistral,
    "mixtral": _mixtral,
    **dict.fromkeys(("qwen2", "qwen2_moe", "qwen3", "qwen3_moe"), _qwen),
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text"), _gemma),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3"), _deepseek),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), _bert),
    "distilbert": _distilbert,
}
