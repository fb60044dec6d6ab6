"""Rank sentences by how close they are in meaning to a query. One program serves every batch size and length.

python examples/sentence_embeddings.py "How do I bake bread?" "Knead the dough." "The train is late."
"""

import argparse

import model_files

import dy2static as ds
from dy2static import nn
from dy2static.nn import functional as F
from dy2static.static import InputSpec

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS, BATCH = 256, 32
INPUT_SPEC = [InputSpec([None, None], "int64", "tokens"), InputSpec([None, None], "int64", "mask")]
RENAMES = {
    r"^embeddings\.(word|position|token_type)_embeddings": r"\1",
    r"^embeddings\.LayerNorm": "norm",
    r"\.layer\.": ".layers.",
    r"attention\.self\.(q|k|v)\w+": r"self_attn.\1_proj",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"attention\.output\.LayerNorm": "norm1",
    r"intermediate\.dense": "linear1",
    r"output\.dense": "linear2",
    r"output\.LayerNorm": "norm2",
}


class SentenceEncoder(nn.Layer):
    """BERT, followed by the mean over each sentence's tokens."""

    def __init__(self, config):
        super().__init__()
        width, epsilon = config["hidden_size"], config["layer_norm_eps"]
        self.max_tokens = min(config["max_position_embeddings"], MAX_TOKENS)
        self.word = nn.Embedding(config["vocab_size"], width)
        self.position = nn.Embedding(config["max_position_embeddings"], width)
        self.token_type = nn.Embedding(config["type_vocab_size"], width)
        self.norm = nn.LayerNorm(width, epsilon)
        layer = nn.TransformerEncoderLayer(
            width, config["num_attention_heads"], config["intermediate_size"], activation="gelu", layer_norm_eps=epsilon
        )
        self.encoder = nn.TransformerEncoder(layer, config["num_hidden_layers"])

    def forward(self, tokens, mask):
        """A vector of length 1 for each row of `tokens`. The mask is 1 at a token and 0 at padding."""
        x = self.word(tokens) + self.position(ds.arange(tokens.shape[1])) + self.token_type.weight[0]
        present = mask.astype(x.dtype)
        x = self.encoder(self.norm(x), (present[:, None, None, :] - 1) * 1e9)
        mean = (x * present[:, :, None]).sum(axis=1) / present.sum(axis=1, keepdim=True)
        return F.normalize(mean, axis=-1)


def load(name=MODEL):
    with model_files.needed_settings(name):
        model = SentenceEncoder(model_files.read_json(name, model_type="bert", hidden_act="gelu"))
    model_files.load_weights(model, name, RENAMES, transposed=r"(_proj|linear\d)\.weight")
    return model.eval()


def tokenize(tokenizer, sentences):
    """The tokens, padded to the longest sentence, and their mask."""
    rows = [tokenizer.encode(model_files.check_text(sentence)).ids for sentence in sentences]
    length = max(map(len, rows))
    tokens = ds.to_tensor([row + [0] * (length - len(row)) for row in rows])
    return tokens, ds.to_tensor([[1] * len(row) + [0] * (length - len(row)) for row in rows])


@ds.no_grad()
def embed(model, tokenizer, sentences):
    batches = [sentences[start : start + BATCH] for start in range(0, len(sentences), BATCH)]
    return ds.concat([model(*tokenize(tokenizer, batch)) for batch in batches])


@model_files.one_line_errors()
def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("query", metavar="QUERY", help="what to look for")
    parser.add_argument("sentences", nargs="+", metavar="SENTENCE", help=f"the first {MAX_TOKENS} tokens count")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder (default: %(default)s)")
    options = parser.parse_args(argv)

    model = ds.jit.to_static(load(options.model), INPUT_SPEC, full_graph=True)
    tokenizer = model_files.load_tokenizer(options.model, model.max_tokens)
    vectors = embed(model, tokenizer, [options.query, *options.sentences])
    similarities = (vectors[1:] @ vectors[0]).tolist()
    for similarity, sentence in sorted(zip(similarities, options.sentences, strict=True), reverse=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
