"""Continue a text with GPT-2. The whole generation is one compiled program, for prompts of any length.

python examples/text_generation.py "The old lighthouse" [--temperature 0.8 --seed 1] [--export gpt.onnx]
"""

import argparse
import math

import model_files

import dy2static as ds
from dy2static import nn
from dy2static.nn import functional as F
from dy2static.static import InputSpec

MODEL = "distilbert/distilgpt2"
INPUT_SPEC = [InputSpec([None], "int64", "prompt"), InputSpec([], "int64", "limit")]


class Attention(nn.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.head_size = heads, width // heads
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)

    def forward(self, x, visible, cache):
        """`x` is [new tokens, width]. The cache holds keys and values, each [heads, earlier tokens, head size]."""
        query, key, value = self.c_attn(x).reshape([-1, 3, self.heads, self.head_size]).transpose([1, 2, 0, 3])
        if cache is not None:
            key, value = ds.concat([cache[0], key], axis=1), ds.concat([cache[1], value], axis=1)
        scores = ds.matmul(query, key, transpose_y=True) / math.sqrt(self.head_size)
        mixed = F.softmax(ds.where(visible, scores, -math.inf)) @ value
        return self.c_proj(mixed.transpose([1, 0, 2]).reshape(x.shape)), (key, value)


class Block(nn.Layer):
    def __init__(self, width, heads, epsilon):
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width, epsilon), Attention(width, heads)
        self.ln_2 = nn.LayerNorm(width, epsilon)
        self.mlp = nn.Sequential(
            ("c_fc", nn.Linear(width, 4 * width)),
            ("gelu", nn.GELU(approximate=True)),
            ("c_proj", nn.Linear(4 * width, width)),
        )

    def forward(self, x, visible, cache):
        attended, cache = self.attn(self.ln_1(x), visible, cache)
        x = x + attended
        return x + self.mlp(self.ln_2(x)), cache


class GPT2(nn.Layer):
    def __init__(self, config):
        super().__init__()
        width, epsilon = config["n_embd"], config["layer_norm_epsilon"]
        self.stop_token, self.context = config["eos_token_id"], config["n_positions"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(self.context, width)
        self.h = nn.LayerList([Block(width, config["n_head"], epsilon) for _ in range(config["n_layer"])])
        self.ln_f = nn.LayerNorm(width, epsilon)

    def forward(self, tokens, caches=None):
        """A score for each token that might follow `tokens`, and each block's cache with these tokens added."""
        start = 0 if caches is None else caches[0][0].shape[1]
        positions = start + ds.arange(tokens.shape[0])
        visible = ds.arange(start + tokens.shape[0]) <= positions[:, None]
        x, grown = self.wte(tokens) + self.wpe(positions), []
        for index, block in enumerate(self.h):
            x, cache = block(x, visible, None if caches is None else caches[index])
            grown.append(cache)
        return ds.matmul(self.ln_f(x[-1]), self.wte.weight, transpose_y=True), grown

    @ds.no_grad()
    def generate(self, prompt, limit, temperature=0.0, top_k=50):
        """Up to `limit` tokens that follow the prompt, and at least one. A stop token is the last."""
        scores, caches = self(prompt)
        token = written = choose(scores, temperature, top_k)
        while token != self.stop_token and written.shape[0] < limit:
            scores, caches = self(token, caches)
            token = choose(scores, temperature, top_k)
            written = ds.concat([written, token])
        return written


def choose(scores, temperature, top_k):
    """The best token at temperature 0, and otherwise a draw from the `top_k` best."""
    if temperature == 0:
        return scores.argmax(axis=0, keepdim=True)
    best, tokens = ds.topk(scores, min(top_k, len(scores)))
    return tokens[ds.multinomial(F.softmax((best - best[0]) / temperature))]


def load(name=MODEL):
    with model_files.needed_settings(name):
        model = GPT2(model_files.read_json(name, model_type="gpt2", activation_function="gelu_new"))
    model_files.load_weights(model, name, {r"^transformer\.": ""})
    return model.eval()


def parse_arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompts", nargs="*", metavar="PROMPT", help="text to continue")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder (default: %(default)s)")
    parser.add_argument("--tokens", type=model_files.count, default=40, help="the most to write (default: 40)")
    parser.add_argument("--temperature", type=float, default=0.0, help="above 0, tokens are sampled (default: 0)")
    parser.add_argument("--top-k", type=model_files.count, default=50, help="tokens to sample from (default: 50)")
    parser.add_argument("--seed", type=int, default=0, help="for sampling (default: 0)")
    parser.add_argument("--export", metavar="FILE", help="write the generation to a .d2s or .onnx file")
    options = parser.parse_args(argv)
    if not options.prompts and not options.export:
        parser.error("give a prompt, or --export")
    if not (options.temperature == 0 or 1e-30 < options.temperature < 1e30):
        parser.error("--temperature must be 0, or a positive number that float32 can hold")
    if options.export and not options.export.endswith((".d2s", ".onnx")):
        parser.error("--export takes a file that ends in .d2s or .onnx")
    return options


@model_files.one_line_errors()
def main(argv=None):
    options = parse_arguments(argv)
    model, tokenizer = load(options.model), model_files.load_tokenizer(options.model)

    @ds.jit.to_static(input_spec=INPUT_SPEC, full_graph=True)
    def generate(prompt, limit):
        return model.generate(prompt, limit, options.temperature, options.top_k)

    ds.seed(options.seed)
    for text in options.prompts:
        prompt = tokenizer.encode(model_files.check_text(text)).ids or [model.stop_token]  # It also starts a text.
        if len(prompt) + options.tokens > model.context:
            raise model_files.InputError(
                f"a prompt of {len(prompt)} tokens and {options.tokens} more exceed the model's {model.context}"
            )
        written = generate(ds.to_tensor(prompt), ds.to_tensor(options.tokens))
        print(tokenizer.decode(prompt + written.tolist()), flush=True)
    if options.export:
        path, suffix = options.export.rsplit(".", 1)
        (ds.onnx.export if suffix == "onnx" else ds.jit.save)(generate, path, INPUT_SPEC)


if __name__ == "__main__":
    main()
