"""A tiny Llama that recites given replies to given prompts, whatever its vocabulary. Tokens may repeat.

Each attention head copies the code of the token at one distance. Each unit of the MLP recognises one such context, and
writes the code of the token that follows it.
"""

import tiny_models as tm
import torch

DISTANCES = [0, 1, 2, 3, 4, 6, 11, 14]
WIDTH = 16  # of a code: a constant 1, and 15 signs
THETA = 100.0


def code_of(number):
    return torch.tensor([1.0] + [1.0 if number >> bit & 1 else -1.0 for bit in range(WIDTH - 1)])


@torch.no_grad()
def build(vocab_size, dialogues, **config):
    """`dialogues` are pairs of a prompt's ids and its reply's."""
    following = {}
    for prompt, reply in dialogues:
        ids = prompt + reply
        for at in range(len(prompt), len(ids)):
            context = tuple(ids[at - 1 - distance] for distance in DISTANCES)
            assert following.setdefault(context, ids[at]) == ids[at], "two replies part after the same context"
    used = sorted({token for context, token in following.items() for token in (*context, token)})
    codes = {token: code_of(number) for number, token in enumerate(used, 1)}
    heads, hidden = len(DISTANCES) - 1, WIDTH * len(DISTANCES)
    shape = {"hidden_size": hidden, "intermediate_size": len(following), "num_hidden_layers": 1, "head_dim": WIDTH}
    shape |= {"num_attention_heads": heads + 1, "num_key_value_heads": 1, "max_position_embeddings": 2048}
    rope = {"rope_type": "default", "rope_theta": THETA}
    model = tm.build(tie_word_embeddings=True, rope_parameters=rope, **shape, **config)
    for name, weight in model.named_parameters():
        weight.fill_(1 if "norm" in name else 0)
    embeddings = torch.zeros(vocab_size, hidden)
    embeddings[:, :WIDTH] = code_of(0)
    embeddings[used, :WIDTH] = torch.stack(list(codes.values()))
    model.model.embed_tokens.weight.data = embeddings
    model.config.vocab_size = vocab_size

    attention, mlp = model.model.layers[0].self_attn, model.model.layers[0].mlp
    model.model.layers[0].input_layernorm.weight *= (WIDTH / hidden) ** 0.5  # which leaves a code as it is
    attention.k_proj.weight[: WIDTH // 2, 0] = 1
    attention.v_proj.weight[:, :WIDTH] = torch.eye(WIDTH)
    attention.o_proj.weight[WIDTH:, : heads * WIDTH] = torch.eye(heads * WIDTH)
    for head, distance in enumerate(DISTANCES[1:]):
        angles = -distance * THETA ** -torch.linspace(0, 1 - 2 / WIDTH, WIDTH // 2)
        attention.q_proj.weight[head * WIDTH : (head + 1) * WIDTH, 0] = 200 * torch.cat([angles.cos(), angles.sin()])
    for unit, (context, token) in enumerate(following.items()):
        mlp.gate_proj.weight[unit] = 20 * torch.cat([codes[one] for one in context])
        mlp.gate_proj.weight[unit, 0] -= 20 * (hidden - 1)  # One wrong sign closes the gate.
        mlp.up_proj.weight[unit, 0] = 1
        mlp.down_proj.weight[:WIDTH, unit] = codes[token]
    return model
