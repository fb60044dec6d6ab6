"""The examples' pretrained models as `transformers` defines them. This shares no code with the examples."""

import re

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

GPT2, MINILM, RESNET = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"


def gpt2():
    return transformers.AutoModelForCausalLM.from_pretrained(GPT2, use_kernels=False).eval()


@torch.inference_mode()
def greedy_tokens(model, prompt, limit):
    tokens = torch.tensor([prompt])
    options = {"do_sample": False, "max_new_tokens": limit, "pad_token_id": model.config.eos_token_id}
    return model.generate(tokens, attention_mask=torch.ones_like(tokens), **options)[0, len(prompt) :].tolist()


class MiniLM(torch.nn.Module):
    """With the pooling and the normalising that the model's modules.json asks for."""

    def __init__(self, **options):
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(MINILM, use_kernels=False, **options)
        self.eval()

    def forward(self, tokens, mask):
        states, weights = self.bert(input_ids=tokens, attention_mask=mask).last_hidden_state, mask[..., None].float()
        return torch.nn.functional.normalize((states * weights).sum(1) / weights.sum(1), dim=1)


class ResNet18(torch.nn.Module):
    """timm's weights in the ResNet of `transformers`, which unlike timm does not need torchvision."""

    def __init__(self):
        super().__init__()
        sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
        self.model = transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes))
        weights = load_file(hf_hub_download(RESNET, "model.safetensors"))
        self.model.load_state_dict({self._name(name): value for name, value in weights.items()}, strict=True)
        self.eval()

    @staticmethod
    def _name(name):
        kinds = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
        if name.startswith("fc."):
            return name.replace("fc", "classifier.1")
        if found := re.fullmatch(r"(conv|bn)1\.(\w+)", name):
            return f"resnet.embedder.embedder.{kinds[found[1]]}.{found[2]}"
        stage, block, kind, number, tensor = re.fullmatch(r"layer(\d)\.(\d)\.([a-z]+)\.?(\d)\.(\w+)", name).groups()
        part = f"shortcut.{kinds[number]}" if kind == "downsample" else f"layer.{int(number) - 1}.{kinds[kind]}"
        return f"resnet.encoder.stages.{int(stage) - 1}.layers.{block}.{part}.{tensor}"

    def forward(self, images):
        return self.model(images).logits
