"""A tiny seeded Llama, in the forms that exporters write it, and in NumPy as their judge."""

import dataclasses

import numpy as np
from onnx import TensorProto, helper, numpy_helper

MS = "com.microsoft"


class Graph:
    """`g.Add(a, b)` adds a node and returns its output's name. An array becomes a weight."""

    def __init__(self):
        self.nodes, self.weights, self.scope = [], [], ""

    def weight(self, value):
        if isinstance(value, str):
            return value
        proto = (
            value if isinstance(value, TensorProto) else numpy_helper.from_array(np.asarray(value))
        )
        proto.name = f"w{len(self.weights)}"
        self.weights.append(proto)
        return proto.name

    def __getattr__(self, op):
        def add(*inputs, name=None, outputs=None, domain="", **attributes):
            name = f"{self.scope}/{name or f'{op}_{len(self.nodes)}'}"
            outputs = outputs or [f"{name}/out"]
            node = helper.make_node(
                op, map(self.weight, inputs), outputs, name, domain=domain, **attributes
            )
            self.nodes.append(node)
            return outputs[0]

        return add

    def graph(self, inputs, outputs, name="g"):
        def declared(entries):
            return [
                helper.make_tensor_value_info(
                    key, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
                )
                for key, (dtype, shape) in entries.items()
            ]

        return helper.make_graph(
            self.nodes, name, declared(inputs), declared(outputs), self.weights
        )

    def model(self, inputs, outputs, opset=21):
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MS, 1)]
        return helper.make_model(self.graph(inputs, outputs), opset_imports=opsets, ir_version=10)


def packed(levels, bits):
    """Along the last axis, the earliest in the lowest bits, padded to whole bytes."""
    each = 8 // bits
    levels = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, -levels.shape[-1] % each)])
    groups = levels.reshape(*levels.shape[:-1], -1, each).astype(np.int64)
    return (groups << (bits * np.arange(each))).sum(-1).astype(np.uint8)


def in_blocks(weights, bits, block):
    """Of [K, N]: the levels as [N, blocks, block], the scales, and the weights that they give."""
    rows = np.pad(weights.T, [(0, 0), (0, -len(weights) % block)]).reshape(
        weights.shape[1], -1, block
    )
    middle = 1 << (bits - 1)
    scales = (np.abs(rows).max(-1) / (middle - 0.5)).astype(np.float32)
    levels = np.clip(np.round(rows / scales[..., None]) + middle, 0, 2 * middle - 1)
    rounded = ((levels - middle) * scales[..., None]).reshape(len(rows), -1)[:, : len(weights)].T
    return levels, scales, rounded.astype(np.float32)


@dataclasses.dataclass
class Llama:
    heads: int = 4
    kv_heads: int = 2
    size: int = 16
    inner: int = 96
    layers: int = 2
    vocabulary: int = 1040
    positions: int = 128
    bits: int = 0  # Of the weights, if they are in blocks.
    level: int = 0
    dtype: type = np.float32

    def __post_init__(self):
        random = np.random.default_rng(5)
        width, narrow = self.heads * self.size, self.kv_heads * self.size
        shapes = {
            "q": (width, width),
            "k": (width, narrow),
            "v": (width, narrow),
            "o": (width, width),
        }
        shapes |= {
            "gate": (width, self.inner),
            "up": (width, self.inner),
            "down": (self.inner, width),
        }

        def matrix(shape):
            return (2 * random.standard_normal(shape) / np.sqrt(shape[0])).astype(self.dtype)

        self.w = [{key: matrix(shape) for key, shape in shapes.items()} for _ in range(self.layers)]
        self.head = matrix((width, self.vocabulary))  # The embeddings are tied to it.
        self.gain = random.uniform(0.5, 1.5, width).astype(self.dtype)
        angles = np.arange(self.positions)[:, None] * 100.0 ** -np.linspace(0, 1, self.size // 2)
        self.cos, self.sin = np.cos(angles).astype(self.dtype), np.sin(angles).astype(self.dtype)

    def logits(self, tokens):
        """Of every token of one row, in float64, with no cache."""

        def used(weights):
            return np.float64(in_blocks(weights, self.bits, 32)[2] if self.bits else weights)

        def norm(x):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * self.gain

        def heads(x, turn=True):
            x = x.reshape(len(tokens), -1, self.size).transpose(1, 0, 2)
            (a, b), cos, sin = np.split(x, 2, -1), self.cos[: len(tokens)], self.sin[: len(tokens)]
            x = np.concatenate([a * cos - b * sin, a * sin + b * cos], -1) if turn else x
            return np.repeat(x, self.heads // len(x), 0)

        x = used(self.head).T[tokens]
        for layer in self.w:
            w = {key: used(value) for key, value in layer.items()}
            n = norm(x)
            scores = heads(n @ w["q"]) @ heads(n @ w["k"]).transpose(0, 2, 1) / np.sqrt(self.size)
            weights = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
            mixed = weights / weights.sum(-1, keepdims=True) @ heads(n @ w["v"], False)
            x = x + mixed.transpose(1, 0, 2).reshape(x.shape) @ w["o"]
            gate = norm(x) @ w["gate"]
            x = x + (gate / (1 + np.exp(-gate)) * (norm(x) @ w["up"])) @ w["down"]
        return norm(x) @ used(self.head)

    def generate(self, prompt, count):
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(self.logits(tokens)[-1].argmax()))
        return tokens[len(prompt) :]

    def model(self, form):
        """`form` is "builder", with GroupQueryAttention; "export", with Concat and Expand; "heads",
        with those and MultiHeadAttention; "attention", with ONNX's op; or "merged", an export in
        an If."""
        inputs = {
            "input_ids": (np.int64, ["batch", "tokens"]),
            "attention_mask": (np.int64, ["batch", "total"]),
        }
        if form != "builder":
            inputs["position_ids"] = (np.int64, ["batch", "tokens"])
        outputs = {"logits": (self.dtype, ["batch", "tokens", self.vocabulary])}
        size = self.size if form in ("export", "merged", "attention") else "kv_cache_dim"
        for name in (
            f"{layer}.{kind}" for layer in range(self.layers) for kind in ("key", "value")
        ):
            inputs[f"past_key_values.{name}"] = (self.dtype, ["batch", self.kv_heads, "past", size])
            outputs[f"present.{name}"] = (self.dtype, ["batch", self.kv_heads, "total", size])
        g = Graph()
        if form == "merged":
            inputs["use_cache_branch"] = (np.bool_, [1])
            branches = {}
            for branch in ("then_branch", "else_branch"):
                inner = self._nodes(Graph(), "export", branch == "then_branch")
                for node in inner.nodes:
                    node.input[:] = [
                        f"in.{each}" if each in outputs else each for each in node.input
                    ]
                    node.output[:] = [
                        f"in.{each}" if each in outputs else each for each in node.output
                    ]
                branches[branch] = inner.graph(
                    {}, {f"in.{key}": each for key, each in outputs.items()}, branch
                )
            g.If("use_cache_branch", outputs=list(outputs), **branches)
        else:
            self._nodes(g, form, True)
        return g.model(inputs, outputs, 23 if form == "attention" else 21)

    def _product(self, g, x, weights, name, output=None):
        outputs = [output or f"{g.scope}/{name}/out"]
        if not self.bits:
            return g.MatMul(x, weights, name=f"{name}/MatMul", outputs=outputs)
        levels, scales = weights if isinstance(weights, tuple) else self._stored(g, weights)
        k, n = self.head.shape if isinstance(weights, tuple) else weights.shape
        sizes = {"K": k, "N": n, "bits": self.bits, "block_size": 32, "accuracy_level": self.level}
        return g.MatMulNBits(
            x, levels, scales, name=f"{name}/MatMul_Q", outputs=outputs, domain=MS, **sizes
        )

    def _stored(self, g, weights):
        levels, scales, _ = in_blocks(weights, self.bits, 32)
        return g.weight(packed(levels, self.bits)), g.weight(scales.astype(self.dtype))

    def _nodes(self, g, form, has_past):
        if self.bits:
            head = self._stored(g, self.head)
            table = g.Reshape(head[0], [self.vocabulary, -1], name="table")
            x = g.GatherBlockQuantized(
                table,
                "input_ids",
                head[1],
                domain=MS,
                outputs=["embedded"],
                bits=self.bits,
                block_size=32,
            )
        else:
            head = g.weight(self.head)
            x = g.Gather(g.Transpose(head, name="turned"), "input_ids", outputs=["embedded"])
        tables = g.weight(self.cos), g.weight(self.sin)
        g.scope = "/mask"
        shared = self._lengths(g) if form == "builder" else self._mask(g, has_past)
        normed = g.SimplifiedLayerNormalization(x, self.gain, name="norm")
        for layer, w in enumerate(self.w):
            g.scope = f"/model/layers.{layer}"
            past = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
            present = [f"present.{layer}.{kind}" for kind in ("key", "value")]
            if form == "builder":
                qkv = self._product(g, normed, np.concatenate([w[key] for key in "qkv"], 1), "qkv")
                sizes = {"num_heads": self.heads, "kv_num_heads": self.kv_heads, "do_rotary": 1}
                outputs = [f"{g.scope}/attn/out", *present]
                y = g.GroupQueryAttention(
                    qkv,
                    "",
                    "",
                    *past,
                    *shared,
                    *tables,
                    name="attn/GQA",
                    outputs=outputs,
                    domain=MS,
                    **sizes,
                )
            else:
                qkv = [self._product(g, normed, w[key], key) for key in "qkv"]
                qkv[:2] = [
                    g.RotaryEmbedding(each, "position_ids", *tables, domain=MS) for each in qkv[:2]
                ]
                y = self._attention(g, form, qkv, past if has_past else None, present, shared)
            normed, x = self._add_and_norm(g, x, self._product(g, y, w["o"], "o"), "first")
            gate, up = (self._product(g, normed, w[key], key) for key in ("gate", "up"))
            gated = g.Mul(
                g.Mul(gate, g.Sigmoid(gate, name="act/Sigmoid"), name="act/Mul"),
                up,
                name="gated/Mul",
            )
            normed, x = self._add_and_norm(
                g, x, self._product(g, gated, w["down"], "down"), "second"
            )
        g.scope = ""
        self._product(g, normed, head, "lm_head", "logits")
        return g

    def _add_and_norm(self, g, x, y, name):
        outputs = [f"{g.scope}/{name}/out", "", "", f"{g.scope}/{name}/sum"]
        g.SkipSimplifiedLayerNormalization(
            x, y, self.gain, name=f"{name}/Norm", outputs=outputs, domain=MS, epsilon=1e-5
        )
        return outputs[0], outputs[3]

    def _lengths(self, g):
        real = g.ReduceSum("attention_mask", [1], keepdims=0, name="ReduceSum")
        total = g.Gather(g.Shape("attention_mask", name="Shape"), 1, name="Gather")
        lengths = g.Sub(real, [1], name="Sub")
        return g.Cast(lengths, to=TensorProto.INT32, name="Cast"), g.Cast(
            total, to=TensorProto.INT32, name="Cast_1"
        )

    def _mask(self, g, has_past):
        """Whether each query may see each key, from the shapes, as transformers has it."""
        before = g.Gather(g.Shape("past_key_values.0.key"), 2) if has_past else g.weight(0)
        total = g.Add(before, g.Gather(g.Shape("input_ids"), 1))
        causal = g.LessOrEqual(g.Range(0, total, 1), g.Unsqueeze(g.Range(before, total, 1), [1]))
        return g.And(causal, g.Cast(g.Unsqueeze("attention_mask", [1, 2]), to=TensorProto.BOOL))

    def _attention(self, g, form, qkv, past, present, allowed):
        def split(x, **options):
            return g.Transpose(g.Reshape(x, [0, 0, -1, self.size]), perm=[0, 2, 1, 3], **options)

        def joined(x):
            return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])

        def repeated(x):
            wide = g.Expand(g.Unsqueeze(x, [2]), [1, 1, self.heads // self.kv_heads, 1, 1])
            return g.Reshape(wide, [0, self.heads, -1, self.size])

        if past and form == "export":  # As transformers fills a new cache.
            past = [g.Concat(each, axis=2) for each in past]
        k, v = (
            g.Concat(past[i], split(qkv[1 + i]), axis=2, outputs=[present[i]])
            if past
            else split(qkv[1 + i], outputs=[present[i]])
            for i in (0, 1)
        )
        allowed = g.Slice(allowed, [0], g.Shape(k, start=2, end=3), [3])
        if form == "attention":
            return joined(g.Attention(split(qkv[0]), k, v, allowed))
        mask = g.Where(allowed, self.dtype(0), np.finfo(self.dtype).min)
        if form == "heads":
            return g.MultiHeadAttention(
                qkv[0],
                joined(repeated(k)),
                joined(repeated(v)),
                "",
                "",
                mask,
                domain=MS,
                num_heads=self.heads,
            )
        scores = g.MatMul(split(qkv[0]), g.Transpose(repeated(k), perm=[0, 1, 3, 2]))
        weights = g.Softmax(g.Add(g.Mul(scores, self.dtype(self.size**-0.5)), mask))
        return joined(g.MatMul(weights, repeated(v)))
