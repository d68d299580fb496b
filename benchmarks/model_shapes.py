"""The shapes of published models: their GGUF keys, and their tensors as llama-quantize leaves them in `file_type`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import gguf
from gguf import GGMLQuantizationType as Type

Tensors = Iterator[tuple[str, tuple[int, ...], Type]]  # names, shapes and types


@dataclass(frozen=True)
class Llama:
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_dim: int
    tied: bool = False
    vocab: int = 128_256

    architecture = "llama"
    file_type = gguf.LlamaFileType.MOSTLY_Q4_K_M

    def add_keys(self, writer: gguf.GGUFWriter) -> None:
        writer.add_block_count(self.layers)
        writer.add_context_length(8192)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self.feed_forward)
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head_dim)
        writer.add_value_length(self.head_dim)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_rope_freq_base(500_000.0)

    def tensors(self) -> Tensors:
        yield "token_embd.weight", (self.vocab, self.width), Type.Q6_K if self.tied else Type.Q4_K
        for layer in range(self.layers):
            for name, sizes, kind in [*self.mixer(layer), *self.mlp(layer)]:
                yield f"blk.{layer}.{name}", sizes, kind
        yield "output_norm.weight", (self.width,), Type.F32
        if not self.tied:
            yield "output.weight", (self.vocab, self.width), Type.Q6_K

    def mixed_type(self, layer: int) -> Type:
        """Of the matrices that get more bits in some layers."""
        eighth = self.layers // 8
        is_outer_layer = layer < eighth or layer >= 7 * self.layers // 8
        return Type.Q6_K if is_outer_layer or (layer - eighth) % 3 == 2 else Type.Q4_K

    def mixer(self, layer: int) -> Tensors:
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        yield "attn_norm.weight", (self.width,), Type.F32
        yield "attn_q.weight", (queries, self.width), Type.Q4_K
        yield "attn_k.weight", (keys, self.width), Type.Q4_K
        yield "attn_v.weight", (keys, self.width), self.mixed_type(layer)
        yield "attn_output.weight", (self.width, queries), Type.Q4_K

    def mlp(self, layer: int) -> Tensors:
        yield "ffn_norm.weight", (self.width,), Type.F32
        yield "ffn_gate.weight", (self.feed_forward, self.width), Type.Q4_K
        yield "ffn_up.weight", (self.feed_forward, self.width), Type.Q4_K
        yield "ffn_down.weight", (self.width, self.feed_forward), self.mixed_type(layer)


@dataclass(frozen=True)
class Qwen3Moe(Llama):
    """`feed_forward` is the width of one expert."""

    experts: int = 128
    experts_per_token: int = 8

    architecture = "qwen3moe"

    def add_keys(self, writer: gguf.GGUFWriter) -> None:
        super().add_keys(writer)
        writer.add_expert_count(self.experts)
        writer.add_expert_used_count(self.experts_per_token)
        writer.add_expert_feed_forward_length(self.feed_forward)

    def mixer(self, layer: int) -> Tensors:
        yield from super().mixer(layer)
        yield "attn_q_norm.weight", (self.head_dim,), Type.F32
        yield "attn_k_norm.weight", (self.head_dim,), Type.F32

    def mlp(self, layer: int) -> Tensors:
        yield "ffn_norm.weight", (self.width,), Type.F32
        yield "ffn_gate_inp.weight", (self.experts, self.width), Type.F32
        yield "ffn_gate_exps.weight", (self.experts, self.feed_forward, self.width), Type.Q4_K
        yield "ffn_up_exps.weight", (self.experts, self.feed_forward, self.width), Type.Q4_K
        yield "ffn_down_exps.weight", (self.experts, self.width, self.feed_forward), self.mixed_type(layer)


@dataclass(frozen=True)
class GptOss(Qwen3Moe):
    """The types are those of the published file: MXFP4 for the experts, and Q8_0 for the other matrices."""

    architecture = "gpt-oss"
    file_type = gguf.LlamaFileType.MOSTLY_MXFP4_MOE

    def add_keys(self, writer: gguf.GGUFWriter) -> None:
        super().add_keys(writer)
        writer.add_sliding_window(128)

    def tensors(self) -> Tensors:
        for name, sizes, kind in super().tensors():
            quantised = Type.MXFP4 if "_exps" in name else Type.Q8_0
            yield name.replace("ffn_norm", "post_attention_norm"), sizes, kind if kind == Type.F32 else quantised
            if name.startswith("blk.") and len(sizes) > 1:
                yield name.replace(".weight", ".bias"), sizes[:-1], Type.F32

    def mixer(self, layer: int) -> Tensors:
        yield from Llama.mixer(self, layer)
        yield "attn_sinks.weight", (self.heads,), Type.F32


@dataclass(frozen=True)
class Qwen35(Llama):
    """Every fourth layer has attention, and the others Gated DeltaNet with heads of `state_size`."""

    vocab: int = 248_320
    key_heads: int = 16
    value_heads: int = 32
    state_size: int = 128

    architecture = "qwen35"

    def add_keys(self, writer: gguf.GGUFWriter) -> None:
        super().add_keys(writer)
        writer.add_rope_dimension_count(self.head_dim // 4)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_full_attention_interval(4)
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_state_size(self.state_size)
        writer.add_ssm_group_count(self.key_heads)
        writer.add_ssm_time_step_rank(self.value_heads)
        writer.add_ssm_inner_size(self.value_heads * self.state_size)

    def mixer(self, layer: int) -> Tensors:
        if layer % 4 != 3:
            yield from self.delta_net(layer)
            return
        for name, sizes, kind in super().mixer(layer):
            yield name, (2 * sizes[0], self.width) if name == "attn_q.weight" else sizes, kind  # with its gate
        yield "attn_q_norm.weight", (self.head_dim,), Type.F32
        yield "attn_k_norm.weight", (self.head_dim,), Type.F32

    def delta_net(self, layer: int) -> Tensors:
        values = self.value_heads * self.state_size
        channels = 2 * self.key_heads * self.state_size + values
        yield "attn_norm.weight", (self.width,), Type.F32
        yield "attn_qkv.weight", (channels, self.width), self.mixed_type(layer)
        yield "attn_gate.weight", (values, self.width), Type.Q4_K
        yield "ssm_beta.weight", (self.value_heads, self.width), Type.Q4_K
        yield "ssm_alpha.weight", (self.value_heads, self.width), Type.Q4_K
        yield "ssm_conv1d.weight", (channels, 4), Type.F32
        yield "ssm_dt.bias", (self.value_heads,), Type.F32
        yield "ssm_a", (self.value_heads,), Type.F32
        yield "ssm_norm.weight", (self.state_size,), Type.F32
        yield "ssm_out.weight", (self.width, values), Type.Q4_K

    def mlp(self, layer: int) -> Tensors:
        for name, sizes, kind in super().mlp(layer):
            yield name.replace("ffn_norm", "post_attention_norm"), sizes, kind


@dataclass(frozen=True)
class Qwen35WithMtp(Qwen35):
    """The last of `layers` is the block of the MTP head."""

    def add_keys(self, writer: gguf.GGUFWriter) -> None:
        super().add_keys(writer)
        writer.add_nextn_predict_layers(1)

    def mixed_type(self, layer: int) -> Type:
        return Llama.mixed_type(replace(self, layers=self.layers - 1), layer)

    def mixer(self, layer: int) -> Tensors:
        if layer < self.layers - 1:
            yield from super().mixer(layer)
            return
        yield from super().mixer(layer - 1)
        yield "nextn.eh_proj.weight", (self.width, 2 * self.width), Type.Q4_K
        for norm in ["enorm", "hnorm", "shared_head_norm"]:
            yield f"nextn.{norm}.weight", (self.width,), Type.F32


@dataclass(frozen=True)
class Eagle3(Llama):
    """A head for a Llama of `target_layers` and the same sizes. It guesses among the first `draft_vocab` tokens."""

    target_layers: int = 32
    draft_vocab: int = 32_000

    architecture = "eagle3"

    def add_keys(self, writer: gguf.GGUFWriter) -> None:
        super().add_keys(writer)
        writer.add_array("eagle3.target_layers", [2, self.target_layers // 2, self.target_layers - 3])
        writer.add_uint32("eagle3.target_hidden_size", self.width)

    def tensors(self) -> Tensors:
        yield "fc.weight", (self.width, 3 * self.width), Type.Q4_K
        for name, sizes, kind in [*self.mixer(0), *self.mlp(0)]:
            reads_both = name in ("attn_q.weight", "attn_k.weight", "attn_v.weight")
            yield f"blk.0.{name}", (sizes[0], 2 * self.width) if reads_both else sizes, kind
        yield "blk.0.attn_norm_2.weight", (self.width,), Type.F32
        yield "output_norm.weight", (self.width,), Type.F32
        yield "output.weight", (self.draft_vocab, self.width), Type.Q6_K
        yield "d2t", (self.draft_vocab,), Type.I64


SHAPES = {
    "8b": Llama(32, 4096, 14336, 32, 8, 128),
    "1b": Llama(16, 2048, 8192, 32, 8, 64, tied=True),
    "tiny": Llama(2, 256, 512, 4, 2, 64, vocab=1024),
    "qwen3-30b-a3b": Qwen3Moe(48, 2048, 768, 32, 4, 128, vocab=151_936),
    "gpt-oss-20b": GptOss(24, 2880, 2880, 64, 8, 64, vocab=201_088, experts=32, experts_per_token=4),
    "tiny-gpt-oss": GptOss(2, 96, 96, 4, 2, 64, vocab=1024, experts=8, experts_per_token=2),
    "tiny-experts": Qwen3Moe(2, 256, 256, 4, 2, 128, vocab=1024, experts=8, experts_per_token=2),
    "qwen3.5-9b": Qwen35(32, 4096, 12288, 16, 4, 256),
    "dense-9b": Llama(32, 4096, 14336, 32, 8, 128, vocab=248_320),  # about the bytes of qwen3.5-9b
    "qwen3.5-0.8b": Qwen35(24, 1024, 3584, 8, 2, 256, tied=True, value_heads=16),
    "qwen3.5-9b-mtp": Qwen35WithMtp(33, 4096, 12288, 16, 4, 256),
    "tiny-mtp": Qwen35WithMtp(5, 256, 512, 2, 1, 256, vocab=1024, key_heads=1, value_heads=2),
    "8b-eagle3": Eagle3(1, 4096, 14336, 32, 8, 128),
    "tiny-eagle3": Eagle3(1, 256, 512, 4, 2, 64, vocab=1024, target_layers=4, draft_vocab=512),
    "tiny-hybrid": Qwen35(4, 256, 512, 2, 1, 256, vocab=1024, key_heads=1, value_heads=2),
}
