"""Configurations of language models, with the keys that their shapes need."""

SMALL = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 24}
_LATENT = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 12,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 4,
    "v_head_dim": 10,
}
_DEEPSEEK = _LATENT | _EXPERTS | {"n_routed_experts": 8, "n_shared_experts": 2, "first_k_dense_replace": 1}
_ENCODER = {"max_position_embeddings": 40, "pad_token_id": 0}
FAMILIES = {
    name: {"model_type": name} | (SMALL if "vocab_size" not in keys else {}) | keys
    for name, keys in {
        "gpt2": {"vocab_size": 96, "n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 40},
        "llama": {"attention_bias": True, "mlp_bias": True, "head_dim": 6},
        "mistral": {"sliding_window": 5},
        "mixtral": {"num_local_experts": 8, "num_experts_per_tok": 2},
        "qwen2": {"tie_word_embeddings": True},
        "qwen2_moe": _EXPERTS | {"num_experts": 6, "shared_expert_intermediate_size": 40, "mlp_only_layers": [1]},
        "qwen3": {},
        "qwen3_moe": _EXPERTS | {"num_experts": 6, "head_dim": 16},
        "gemma": {"head_dim": 16},
        "gemma2": {"head_dim": 16, "sliding_window": 5},
        "gemma3_text": {"head_dim": 16, "sliding_window": 5, "sliding_window_pattern": 3},
        "deepseek_v2": _DEEPSEEK | {"q_lora_rank": None},
        "deepseek_v3": _DEEPSEEK | {"q_lora_rank": 20, "n_group": 2, "topk_group": 1},
        "bert": _ENCODER,
        "roberta": _ENCODER | {"type_vocab_size": 1},
        "xlm-roberta": _ENCODER,
        "distilbert": _ENCODER | {"vocab_size": 96, "dim": 32, "n_layers": 3, "n_heads": 4, "hidden_dim": 48},
    }.items()
}

LLAMA_70B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
}
MIXTRAL = {
    "model_type": "mixtral",
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
