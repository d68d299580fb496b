"""Compares a family's variants, as tiny random models, with transformers in float32."""

import shutil
from dataclasses import dataclass, field

import gguf
import numpy as np
import pytest
import tiny_models as tm
import torch

PROMPT = tm.random_ids(107)  # four pages of the cache
REPLY = 24
SCORED = ["--kv", "f32", "--prompt-logprobs", "--logprobs", 3, "--ignore-eos", "-n", REPLY]


# A feature is removed either from the configuration (a dict) or from the loaded model (a function).
def zero(*endings):
    def remove(model):
        chosen = [weight for name, weight in model.named_parameters() if name.endswith(endings)]
        assert chosen
        for weight in chosen:
            weight.data.zero_()

    return remove


def in_attention(**changes):
    def remove(model):
        for layer in model.model.layers:
            for name, value in changes.items():
                assert hasattr(layer.self_attn, name)
                setattr(layer.self_attn, name, value)

    return remove


def in_modules(ending, **changes):
    """For models in which only some layers have the module."""

    def remove(model):
        chosen = [module for name, module in model.named_modules() if name.endswith(ending)]
        assert chosen
        for module in chosen:
            for name, value in changes.items():
                assert hasattr(module, name)
                setattr(module, name, value)

    return remove


def in_layers(name):
    """Takes a norm out of every layer."""

    def remove(model):
        for layer in model.model.layers:
            assert hasattr(layer, name)
            setattr(layer, name, torch.nn.Identity())

    return remove


def no_norm_weights(model):
    for name, weight in model.named_parameters():
        if weight.ndim == 1 and name.endswith("weight"):
            weight.data.fill_(1)


def swapped_expert_gates(model):
    for name, weight in model.named_parameters():
        if name.endswith("experts.gate_up_proj"):
            weight.data = weight.data.roll(weight.shape[1] // 2, 1)


def no_last_expert(model):
    for name, weight in model.named_parameters():
        if name.endswith("experts.down_proj"):
            weight.data[-1] = 0


def reversed_taps(ending):
    def remove(model):
        for name, weight in model.named_parameters():
            if name.endswith(ending):
                weight.data = weight.data.flip(-1)

    return remove


def holding(ending):
    """Leaves the tensors as they are, and checks that they have the layout that the variant is meant to test."""

    def check(tensors):
        assert any(name.endswith(ending) for name in tensors)
        return tensors

    return check


@dataclass
class Variant:
    family: str = "llama"
    config: dict = field(default_factory=dict)
    features: dict = field(default_factory=dict)
    drop: tuple = ()  # keys taken out of the saved config.json
    spelling: dict = field(default_factory=dict)  # keys put into it
    tensors: object = None
    dtype: torch.dtype = torch.float32
    shard: str = "1GB"
    flags: tuple = ()
    published_layout: bool = True  # otherwise the tensors are saved as transformers holds them
    build: object = tm.build


TIED = {"tie_word_embeddings": True}
FULL, SLIDING = "full_attention", "sliding_attention"
WINDOW = {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}
ROUTING = {
    "router": zero("router.weight", "mlp.gate.weight"),
    "experts_per_token": {"num_experts_per_tok": 4},
    "gate_first": swapped_expert_gates,
    "last_expert": no_last_expert,
}
OLD_ROPE = {"rope_theta": 500.0, "rope_scaling": None}


class FamilyTests:
    """A subclass gives `variants` by name, and in `refused` a variant's name, a change to its config and the error."""

    variants: dict
    refused: tuple
    quantised = ()  # names of variants, for QuantisationTests

    def pytest_generate_tests(self, metafunc):
        features = [(name, key) for name, variant in self.variants.items() for key in variant.features]
        cases = {
            "test_variant_equals_transformers": ("name", list(self.variants)),
            "test_removing_a_feature_fails_the_comparison": ("name, feature", features),
            "test_an_option_that_cannot_run_is_refused_by_name": ("name, change, named", self.refused),
            "test_quantised_weights_follow_gguf": ("name", self.quantised),
        }
        if metafunc.function.__name__ in cases:
            metafunc.parametrize(*cases[metafunc.function.__name__])

    @pytest.fixture(scope="class")
    @classmethod
    def scored(cls, brinco, tmp_path_factory):
        """Gives a variant's folder and Brinco's result on a device, and makes each only once."""
        folders, results = {}, {}

        def get(name, device="cpu"):
            if name not in folders:
                variant = cls.variants[name]
                model = variant.build(variant.family, **variant.config).to(variant.dtype)
                options = {"max_shard_size": variant.shard, "save_original_format": variant.published_layout}
                folder = tm.save(tmp_path_factory.mktemp(name), model, **options)
                tm.edit_json(folder / "config.json", variant.drop, **variant.spelling)
                if variant.tensors:
                    tm.edit_tensors(folder, variant.tensors)
                folders[name] = folder
            if (name, device) not in results:
                flags = ["--device", device, *cls.variants[name].flags, *SCORED]
                results[name, device] = brinco.generate(folders[name], PROMPT, *flags)
            return folders[name], results[name, device]

        return get

    def test_variant_equals_transformers(self, scored, name):
        folder, result = scored(name, "reference")
        model = tm.oracle(folder)
        assert tm.errors(model, result).max() < tm.TOLERANCE
        rows = tm.logprobs(model, PROMPT + result["tokens"])
        assert result["tokens"] == rows[-REPLY:].argmax(-1).tolist()
        tops = torch.tensor([[logprob for _, logprob in row["top"]] for row in result["logprobs"]])
        assert (tops - rows[-REPLY:].topk(3).values).abs().max() < tm.TOLERANCE

        _, fast = scored(name, "cpu")
        for key in ["tokens", "logprobs", "prompt_logprobs"]:
            assert fast[key] == result[key]

    def test_removing_a_feature_fails_the_comparison(self, scored, tmp_path, name, feature):
        folder, result = scored(name)
        remove = self.variants[name].features[feature]
        if callable(remove):
            model = tm.oracle(folder)
            remove(model)
        else:
            changed = shutil.copytree(folder, tmp_path / "changed")
            tm.edit_json(changed / "config.json", **remove)
            model = tm.oracle(changed)
        assert tm.errors(model, result).max() > 10 * tm.TOLERANCE

    def test_an_option_that_cannot_run_is_refused_by_name(self, brinco, scored, tmp_path, name, change, named):
        folder = shutil.copytree(scored(name)[0], tmp_path / "changed")
        tm.edit_json(folder / "config.json", **change)
        assert named in brinco.error("inspect", folder)


def rounded_by_gguf(folder, kind):
    model = tm.oracle(folder)
    for name, weight in model.named_parameters():
        if weight.ndim >= 2 and not name.endswith(("wpe.weight", "router.weight")):
            rows = weight.data.T if ".c_" in name else weight.data.flatten(0, -2)  # blocks run along the inputs
            whole_blocks = np.pad(rows.numpy(), [(0, 0), (0, -rows.shape[1] % 32)])
            rounded = gguf.dequantize(gguf.quantize(whole_blocks, kind), kind)
            rows.copy_(torch.from_numpy(rounded[:, : rows.shape[1]]))
    return model


class QuantisationTests:
    """An addition to FamilyTests, for --quant."""

    @pytest.mark.parametrize(("quant", "nearer"), [("q8_0", 1), ("q4_0", 8)])
    def test_quantised_weights_follow_gguf(self, brinco, scored, name, quant, nearer):
        folder, _ = scored(name)
        result = brinco.generate(folder, PROMPT, "--quant", quant, *SCORED)
        to_rounded = tm.errors(rounded_by_gguf(folder, gguf.GGMLQuantizationType[quant.upper()]), result).mean()
        assert to_rounded < 0.03  # what is left comes from 8-bit activations
        assert to_rounded * nearer < tm.errors(tm.oracle(folder), result).mean()
