"""GPT-2 from a safetensors file, writing with a cache of keys and values.

``python gpt2.py FOLDER "A prompt"`` takes a folder with the ``config.json``, ``model.safetensors`` and
``tokenizer.json`` of a model such as distilgpt2, and needs ``tokenizers>=1``. With no
arguments, it makes a tiny random model. Either way it checks its logits against NumPy's.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import softmax

import graphc
import graphc.tensor as T

graphc.config.floatX = "float32"


class Cache(NamedTuple):
    """One layer's keys and values for the tokens so far, each shaped (heads, tokens, head size)."""

    keys: object
    values: object


def gpt2(weights, config, tokens, caches):
    """Return the logits after each of the new tokens, and the caches with those tokens added."""
    heads, seen = config["n_head"], caches[0].keys.shape[1]
    places = seen + T.arange(tokens.shape[0])

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        spread = T.sqrt(x.var(-1, keepdims=True) + config["layer_norm_epsilon"])
        scaled = (x - x.mean(-1, keepdims=True)) / spread * weights[f"{name}.weight"]
        return scaled + weights[f"{name}.bias"]

    @graphc.scope("attention")
    def attention(x, layer, cache):
        mixed = dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        queries, *new = (
            mixed.reshape((x.shape[0], 3, heads, -1))[:, k].swapaxes(0, 1) for k in range(3)
        )
        cache = Cache(*(T.concatenate(pair, axis=1) for pair in zip(cache, new)))
        scores = queries @ cache.keys.mT * (config["n_embd"] // heads) ** -0.5
        visible = places[:, None] >= T.arange(seen + x.shape[0])
        mixture = T.special.softmax(T.switch(visible, scores, -np.inf), -1) @ cache.values
        return x + dense(mixture.swapaxes(0, 1).reshape(x.shape), f"{layer}.attn.c_proj"), cache

    @graphc.scope("feed-forward")
    def feed_forward(x, layer):
        h = dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        gelu = h * (1 + T.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3))) / 2
        return x + dense(gelu, f"{layer}.mlp.c_proj")

    with graphc.scope("embedding"):
        x, grown = weights["wte.weight"][tokens] + weights["wpe.weight"][places], []
    for k, cache in enumerate(caches):
        with graphc.scope(f"block {k}"):
            x, cache = attention(x, f"h.{k}", cache)
            x = feed_forward(x, f"h.{k}")
        grown.append(cache)
    with graphc.scope("logits"):
        return norm(x, "ln_f") @ weights["wte.weight"].T, grown


def reference(arrays, config, tokens):
    """The same model in NumPy and float64, a head at a time and with no cache."""
    w = {name: array.astype("float64") for name, array in arrays.items()}

    def norm(x, name):
        centred = x - x.mean(1)[:, None]
        unit = centred / np.sqrt(x.var(1)[:, None] + config["layer_norm_epsilon"])
        return unit * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)]
    for h in (f"h.{k}" for k in range(config["n_layer"])):
        mixed = norm(x, f"{h}.ln_1") @ w[f"{h}.attn.c_attn.weight"] + w[f"{h}.attn.c_attn.bias"]
        mixtures = []
        for q, k, v in zip(*(np.hsplit(part, config["n_head"]) for part in np.hsplit(mixed, 3))):
            scores = np.where(np.tri(len(x)), q @ k.T / np.sqrt(q.shape[1]), -np.inf)
            mixtures.append(softmax(scores, 1) @ v)
        x = x + np.hstack(mixtures) @ w[f"{h}.attn.c_proj.weight"] + w[f"{h}.attn.c_proj.bias"]
        y = norm(x, f"{h}.ln_2") @ w[f"{h}.mlp.c_fc.weight"] + w[f"{h}.mlp.c_fc.bias"]
        y *= (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))) / 2
        x = x + y @ w[f"{h}.mlp.c_proj.weight"] + w[f"{h}.mlp.c_proj.bias"]
    return norm(x, "ln_f") @ w["wte.weight"].T


def load(folder):
    arrays = load_file(Path(folder, "model.safetensors"))
    arrays = {name.removeprefix("transformer."): array for name, array in arrays.items()}
    return arrays, json.loads(Path(folder, "config.json").read_text())


def save_random_model(folder, width=16, layers=2):
    shapes = {"wte.weight": (50, width), "wpe.weight": (32, width)}
    sizes = {"ln_1": [1], "attn.c_attn": [1, 3], "attn.c_proj": [1, 1]}
    sizes |= {"ln_2": [1], "mlp.c_fc": [1, 4], "mlp.c_proj": [4, 1]}
    parts = {f"h.{k}.{name}": size for k in range(layers) for name, size in sizes.items()}
    for name, size in (parts | {"ln_f": [1]}).items():
        shapes |= {f"{name}.weight": np.multiply(size, width), f"{name}.bias": size[-1] * width}
    rng = np.random.default_rng(0)
    arrays = {name: rng.standard_normal(shape, "float32") / 2 for name, shape in shapes.items()}
    save_file(arrays, Path(folder, "model.safetensors"))
    config = {"n_embd": width, "n_head": 2, "n_layer": layers, "layer_norm_epsilon": 1e-5}
    Path(folder, "config.json").write_text(json.dumps(config))


def compile_step(arrays, config, **options):
    """Return a function of new tokens and the caches, and the empty caches to start from."""
    weights = {name: graphc.shared(array, name, borrow=True) for name, array in arrays.items()}
    tokens = T.lvector("tokens")
    caches = [Cache(*T.ftensor3s(f"keys{k}", f"values{k}")) for k in range(config["n_layer"])]
    step = graphc.function([tokens, caches], gpt2(weights, config, tokens, caches), **options)
    nothing = np.zeros((config["n_head"], 0, config["n_embd"] // config["n_head"]), "float32")
    return step, graphc.tree_map(lambda _: nothing, caches)


def continued(arrays, config, prompt, count=20):
    """Add the likeliest token, again and again. After the prompt, a call takes just one token."""
    step, caches = compile_step(arrays, config)
    written, new, rows = list(prompt), prompt, []
    for _ in range(count):
        logits, caches = step(new, caches)
        rows.append(logits)
        written += (new := [int(logits[-1].argmax())])
    expected = reference(arrays, config, written[:-1])
    error = abs(np.vstack(rows) - expected).max() / abs(expected).max()
    print(f"the logits differ from NumPy's by {error:.1e} of the largest")
    assert error < 1e-4
    return written


if __name__ == "__main__" and sys.argv[1:]:
    from tokenizers import Tokenizer

    folder, prompt = sys.argv[1:]
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json"))).compile()
    print(tokenizer.decode(continued(*load(folder), tokenizer.encode(prompt).ids)))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        save_random_model(folder)
        print(continued(*load(folder), [3, 1, 4, 1, 5]))
