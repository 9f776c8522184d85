"""What `tpu-v1` keeps of real models, beside ONNX Runtime's own 8-bit quantization.

    python benchmarks/fidelity.py [gpt2] [resnet50] [vit] [--folder DIR] [--images N]

Needs torch, onnxscript, transformers and scikit-image, and downloads each model from Hugging Face. Exports are kept in
the folder. Scales come from other text and other photographs than those measured. No figure depends on the computer.
"""

import argparse
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from onnxruntime import quantization

from tilewright import simulate
from tilewright.formats.onnx.runtime import run_model
from tilewright.tpu.fidelity import agreement

TOKENS = 48
PROSE = (
    "The village lay at the foot of the mountain, and every morning the people walked down to the river to fetch "
    "water. In the winter the road was closed by snow, so that no news came from the city for weeks at a time, and "
    "the children were taught at home.",
    "The committee said on Tuesday that it would publish its report at the end of the year. Several members have "
    "asked for more time to study the evidence, but the chairman told reporters that the public had already waited "
    "long enough for an answer to its questions.",
    "To make the soup, cut the onions and the carrots into small pieces and cook them in butter until they are soft. "
    "Add the water and a little salt, bring it to the boil, and let it simmer for half an hour before you serve it "
    "with fresh bread.",
    "A computer stores its data in memory, and the processor reads that data one word at a time. When the memory is "
    "slow, the processor has to wait, which is why most machines keep a small copy of the most recent data close at "
    "hand, in what is called a cache.",
)
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "camera", "clock", "brick", "coins")
OTHERS = ("immunohistochemistry", "grass", "moon")  # for calibration, with scikit-learn's two


class Logits(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, **options: object) -> None:
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x: Any) -> Any:
        return self.model(x, **self.options).logits


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: list[np.ndarray]) -> None:
        self.feeds = ({"x": x} for x in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def exported(path: Path, module: Callable[[], Any], example: np.ndarray) -> Path:
    if not path.exists():
        program = torch.onnx.export(module().eval(), (torch.from_numpy(example),), input_names=["x"], verbose=False)
        del (model := program.model_proto).graph.value_info[:]
        onnx.save(model, path)
    return path


def in_onnx_runtime(path: Path, x: np.ndarray) -> np.ndarray:
    return run_model(onnx.load(path), path, {"x": x})[0]


def gpt2(folder: Path, _: int) -> None:
    name = "openai-community/gpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    samples, *texts = (np.array([tokenizer(text).input_ids[:TOKENS]]) for text in PROSE)
    load = transformers.AutoModelForCausalLM.from_pretrained
    path = exported(folder / "gpt2.onnx", lambda: Logits(load(name), use_cache=False), samples)
    if not (narrow := folder / "gpt2-int8.onnx").exists():
        quantization.quantize_dynamic(path, narrow)
    runs: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "float32": lambda x: in_onnx_runtime(path, x),
        "ONNX Runtime, dynamic int8": lambda x: in_onnx_runtime(narrow, x),
        "tpu-v1": lambda x: simulate(path, "tpu-v1", input=x).output,
        "tpu-v1, calibrated on other text": lambda x: simulate(path, "tpu-v1", input=x, calibrate=samples).output,
    }
    print(f"GPT-2's perplexity on {len(texts)} texts of {TOKENS} tokens")
    for label, run in runs.items():
        losses = [
            torch.nn.functional.cross_entropy(torch.tensor(run(x)[0, :-1]), torch.tensor(x[0, 1:])) for x in texts
        ]
        print(
            f"  {label:34}{np.exp(np.mean(losses)):6.1f}   ({', '.join(f'{x:.1f}' for x in np.exp(losses))})",
            flush=True,
        )


def crops(photographs: list[np.ndarray], count: int, mean: Any, deviation: Any) -> Iterator[np.ndarray]:
    from skimage import color, transform

    random = np.random.default_rng(0)
    for number in range(count):
        image = photographs[number % len(photographs)]
        image = color.gray2rgb(image) if image.ndim == 2 else image
        side = int(min(image.shape[:2]) * random.uniform(0.6, 1))
        top, left = (random.integers(size - side + 1) for size in image.shape[:2])
        crop = transform.resize(image[top : top + side, left : left + side], (224, 224))
        yield ((crop - mean) / deviation).transpose(2, 0, 1).astype(np.float32)


def classifier(name: str, mean: Any, deviation: Any, folder: Path, count: int) -> None:
    from skimage import data
    from sklearn.datasets import load_sample_images

    others = [*load_sample_images().images, *(getattr(data, x)() for x in OTHERS)]
    samples = np.stack(list(crops(others, 16, mean, deviation))).reshape(-1, 8, 3, 224, 224)
    images = np.stack(list(crops([getattr(data, x)() for x in PHOTOGRAPHS], count, mean, deviation)))
    batches, stem = images.reshape(-1, *samples.shape[1:]), name.partition("/")[2]
    load = transformers.AutoModelForImageClassification.from_pretrained
    path = exported(folder / f"{stem}.onnx", lambda: Logits(load(name)), samples[0])
    if not (narrow := folder / f"{stem}-int8.onnx").exists():
        quantization.quantize_static(path, narrow, Samples(list(samples)), per_channel=True)
    expected = np.concatenate([in_onnx_runtime(path, x) for x in batches])
    runs: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "ONNX Runtime, static int8": lambda x: in_onnx_runtime(narrow, x),
        "tpu-v1": lambda x: simulate(path, "tpu-v1", input=x).output,
        "tpu-v1, on the same samples": lambda x: simulate(path, "tpu-v1", input=x, calibrate=samples).output,
    }
    print(f"{name} on {count} crops of {len(PHOTOGRAPHS)} photographs: the float model's class, and the error")
    for label, run in runs.items():
        error, rows, same = agreement(np.concatenate([run(x) for x in batches]), expected)
        print(f"  {label:34}{same} of {rows}   {error:.1%}", flush=True)


MODELS: dict[str, Callable[[Path, int], None]] = {
    "gpt2": gpt2,
    "resnet50": lambda *x: classifier("microsoft/resnet-50", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), *x),
    "vit": lambda *x: classifier("google/vit-base-patch16-224", 0.5, 0.5, *x),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "tilewright-fidelity")
    parser.add_argument("--images", type=int, default=32, help="a multiple of 8")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for model in arguments.models:
        MODELS[model](arguments.folder, arguments.images)
