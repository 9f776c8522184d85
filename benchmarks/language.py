"""Large language models on several chips: the whole command's time and memory. `python benchmarks/language.py`."""

import json
import sys
import tempfile
from pathlib import Path

from measure import TILEWRIGHT, run

MAX_SECONDS, MAX_MEGABYTES = 10, 500
LONG = "batch=32,sequence=131072"

MODELS = {
    "Llama 3 70B": {
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_hidden_layers": 80,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
    },
    "DeepSeek-V3": {
        "model_type": "deepseek_v3",
        "vocab_size": 129280,
        "hidden_size": 7168,
        "intermediate_size": 18432,
        "num_hidden_layers": 61,
        "num_attention_heads": 128,
        "first_k_dense_replace": 3,
        "moe_intermediate_size": 2048,
        "n_routed_experts": 256,
        "n_shared_experts": 1,
        "num_experts_per_tok": 8,
        "q_lora_rank": 1536,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "quantization_config": {"quant_method": "fp8"},
    },
}
CASES = [
    ("Llama 3 70B", "--chips 8"),
    ("Llama 3 70B", "--chips 8 --size batch=32 --phase decode"),
    ("Llama 3 70B", "--chips 8 --size sequence=131072 --phase prefill"),
    ("Llama 3 70B", f"--chips auto --size {LONG}"),
    ("DeepSeek-V3", "--chips auto"),
    ("DeepSeek-V3", f"--chips auto --size {LONG} --phase decode"),
    ("DeepSeek-V3", f"--chips auto --size {LONG}"),
]


def main() -> None:
    run(TILEWRIGHT, "map", "alexnet", "--arch", "h100", "--layerwise")  # the first run compiles the search
    print("| Model | Options | Time | CPU time | Memory |\n|---|---|---|---|---|")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for model, options in CASES:
            (path := Path(folder) / "config.json").write_text(json.dumps(MODELS[model]))
            done = run(TILEWRIGHT, "map", path, "--arch", "h100", *options.split())
            missed |= done.seconds >= MAX_SECONDS or done.peak_mb >= MAX_MEGABYTES
            figures = f"{done.seconds:.1f} s | {done.cpu_seconds:.1f} s | {done.peak_mb:.0f} MB"
            print(f"| {model} | `{options}` | {figures} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
