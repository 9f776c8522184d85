"""A transformer as a network: one step, which reads `new` tokens that end a sequence of `total`."""

import math

from tilewright.formats.builtin.sketch import Sketch
from tilewright.formats.language.architecture import Architecture, Experts, Latent
from tilewright.workload import Opaque, Role, attention, operators, vectors
from tilewright.workload.attention import Band
from tilewright.workload.builders import Shape
from tilewright.workload.experts import UNIFORM_ROUTING, expected_experts, routed
from tilewright.workload.vectors import Call


class Transformer(Sketch):
    def __init__(self, model: Architecture, batch: int, new: int, total: int) -> None:
        super().__init__()
        self.model, self.batch, self.new, self.total = model, batch, new, total
        self._routing: dict[int, tuple[int, int]] = {}
        if (experts := model.experts) and experts.blocks:
            asked = experts.number, experts.chosen, batch * new
            self._routing = dict(zip(sorted(experts.blocks), routed(*asked, len(experts.blocks)), strict=True))
            self.notes.append(UNIFORM_ROUTING.format(used=expected_experts(*asked), count=experts.number))

    def embeddings(self) -> str:
        model, shape = self.model, (self.batch, self.new)
        x = self.embed("embeddings", self.input("tokens", shape, "int64"), model.vocabulary, model.width)
        if model.token_types:
            kinds = self.view(self.weight("token_types.weight", model.token_types, model.width))
            x = self.combine("token_types", x, self.viewed(x, self.sliced(kinds, 0, range(1))))
        if model.positions:
            table = self.view(self.weight("positions.weight", model.positions, model.width))
            x = self.combine("positions", x, self.viewed(x, self.sliced(table, 0, range(self._first, self.total))))
        return self._norm("embeddings.norm", x) if model.encoder else x

    def kind(self, number: int) -> object:
        """Equal for blocks that differ only in their names."""
        window = self.model.windows[number] if self.model.windows else 0
        return window if window < self.total else 0, self._routing.get(number)

    def block(self, number: int, x: str) -> str:
        name, model = f"layer{number}", self.model
        for part, work in enumerate((self._attention, self._feed_forward), start=1):
            made = work(name, x if model.encoder else self._norm(f"{name}.norm{part}", x), number)
            if model.post_norms:
                made = self._norm(f"{name}.post_norm{part}", made)
            x = self.combine(f"{name}.add{part}", made, x)
            x = self._norm(f"{name}.norm{part}", x) if model.encoder else x
        return x

    def results(self, x: str) -> list[str]:
        """An encoder gives every token's vector, and a decoder the next token's logits."""
        model = self.model
        if model.encoder:
            return [x, *([self.dense("pooler", self.token(x, 0), model.width, "Tanh")] if model.pooler else [])]
        last = self._norm("norm", self.token(x, self.new - 1))
        table = "embeddings.weight" if model.tied else self.weight("head.weight", model.vocabulary, model.width)
        return [self._product("head", "MatMul", "bc,kc->bk", last, table, (self.batch, model.vocabulary))]

    @property
    def _first(self) -> int:
        return self.total - self.new

    def _norm(self, name: str, x: str) -> str:
        return self.layer_norm(name, x) if self.model.layer_norm else self.rms_norm(name, x)

    def _product(self, name: str, op: str, equation: str, x: str, weights: str, shape: Shape) -> str:
        operators.einsum(self, self._call(name, op, (x, weights), shape), equation)
        return name

    def _attention(self, name: str, x: str, number: int) -> str:
        model = self.model
        window = model.windows[number] if model.windows else 0
        context = self._latent(name, x, model.latent) if model.latent else self._grouped(name, x, window or self.total)
        return self.dense(f"{name}.output", context, model.width, bias="output" in model.biases)

    def _grouped(self, name: str, x: str, window: int) -> str:
        model = self.model

        def projected(part: str, heads: int) -> str:
            made = self.dense(f"{name}.{part}", x, heads * model.head_width, bias="qkv" in model.biases)
            made = self.heads(made, heads)
            if model.head_norms and part != "value":
                made = self.rms_norm(f"{name}.{part}_norm", made)
            return (
                made if model.positions or part == "value" else self.rotate(f"{name}.{part}_rotary", made, self._first)
            )

        queries = projected("query", model.heads)
        keys, values = (
            self._kept(f"{name}.{x}_cache", projected(x, model.key_heads), window) for x in ("key", "value")
        )
        band = Band(self.shape(keys)[2] - self.new, high=window - 1 if window < self.new else math.inf)
        return self._attend(f"{name}.attention", (queries, keys, values), None if model.encoder else band)

    def _kept(self, name: str, new: str, window: int) -> str:
        """All the keys or values that the new tokens see. A cache holds no more than the window."""
        if self.model.encoder:
            return new
        if window >= self.new:
            return self.cache(name, new, min(self.total, window))
        last = self.sliced(self.view(new), 2, range(self.new - window, self.new))
        vectors.pointwise(self, Call(name, "Copy", (last,), self.declare(name, last.shape)), "x")
        self.mark([name], Role.CACHE)
        self.caches.append(name)
        return new

    def _attend(self, name: str, inputs: tuple[str, str, str], band: Band | None, scale: float | None = None) -> str:
        heads = self.model.heads
        call = self._call(name, "Attention", inputs, (self.batch, self.new, heads * self.shape(inputs[2])[3]))
        by_head = attention.by_head(self, call.output, heads)
        attention.attention(self, call._replace(output=by_head), scale, band, self.model.soft_cap)
        return name

    def _latent(self, name: str, x: str, latent: Latent) -> str:
        """A prompt expands the latent into every head's keys and values. One more token does that to its query."""
        heads, rank = self.model.heads, latent.key_rank

        def projected(part: str, source: str, heads: int, width: int) -> str:
            return self.heads(self.dense(f"{name}.{part}", source, heads * width, bias=False), heads)

        def rotated(part: str, source: str, heads: int) -> str:
            made = projected(f"{part}_position", source, heads, latent.rotary_width)
            return self.rotate(f"{name}.{part}_rotary", made, self._first)

        def by_head(part: str, source: str, depth: int, width: int) -> str:
            weights, shape = self.weight(f"{name}.{part}.weight", heads, depth, width), (self.batch, heads, self.new)
            return self._product(f"{name}.{part}", "MatMul", "bhsc,hck->bhsk", source, weights, (*shape, width))

        low = x
        if latent.query_rank:
            low = self.rms_norm(
                f"{name}.query_norm", self.dense(f"{name}.query_down", x, latent.query_rank, bias=False)
            )
        plain, turned = projected("query", low, heads, latent.plain_width), rotated("query", low, heads)
        parts = self.rms_norm(f"{name}.latent_norm", projected("latent", x, 1, rank)), rotated("key", x, 1)
        cache = self.cache(f"{name}.cache", self.concatenate(f"{name}.latents", parts, 3), self.total)
        stored, place = (
            self.viewed(cache, self.sliced(self.view(cache), 3, columns))
            for columns in (range(rank), range(rank, rank + latent.rotary_width))
        )
        scale = (latent.plain_width + latent.rotary_width) ** -0.5
        if self.new < self.total:
            queries = self.concatenate(f"{name}.queries", (by_head("key", plain, latent.plain_width, rank), turned), 3)
            mixed = self._attend(f"{name}.attention", (queries, cache, stored), Band(self._first), scale)
            context = by_head("value", self.heads(mixed, heads), rank, latent.value_width)
            return self.viewed(context, self.reshaped(self.view(context), (self.batch, 1, heads * latent.value_width)))
        stored = self.viewed(stored, self.reshaped(self.view(stored), (self.batch, self.total, rank)))
        place = self.viewed(place, self.view(place).broadcast((self.batch, heads, self.total, latent.rotary_width)))
        queries = self.concatenate(f"{name}.queries", (plain, turned), 3)
        keys = self.concatenate(f"{name}.keys", (projected("key", stored, heads, latent.plain_width), place), 3)
        values = projected("value", stored, heads, latent.value_width)
        return self._attend(f"{name}.attention", (queries, keys, values), Band(), scale)

    def _feed_forward(self, name: str, x: str, number: int) -> str:
        experts = self.model.experts
        if not experts or number not in self._routing:
            return self._dense_layers(name, x, self.model.hidden)
        mixed = self._mixture(name, x, experts, *self._routing[number])
        if not experts.shared:
            return mixed
        shared = self._dense_layers(f"{name}.shared", x, experts.shared)
        if experts.shared_gate:
            gate = self.dense(f"{name}.shared.weighting", x, 1, "Sigmoid", bias=False)
            shared = self.combine(f"{name}.shared.weighted", shared, gate, "mul")
        return self.combine(f"{name}.shared.add", mixed, shared)

    def _dense_layers(self, name: str, x: str, hidden: int) -> str:
        model, bias = self.model, "feed-forward" in self.model.biases
        inner = self.dense(f"{name}.{'gate' if model.gated else 'up'}", x, hidden, model.activation, bias)
        if model.gated:
            inner = self.combine(f"{name}.mul", inner, self.dense(f"{name}.up", x, hidden, bias=bias), "mul")
        return self.dense(f"{name}.down", inner, model.width, bias=bias)

    def _mixture(self, name: str, x: str, experts: Experts, used: int, rows: int) -> str:
        """Which experts the tokens pick changes no cost, so the first `used` stand for them."""
        width, tokens = self.model.width, self.batch * self.new
        flat = self.viewed(x, self.reshaped(self.view(x), (tokens, width)))
        scores = self.dense(f"{name}.router", flat, experts.number, bias=False)
        shares = self.declare(f"{name}.shares", (tokens, experts.chosen))
        picks = self.declare(f"{name}.picks", (tokens, experts.chosen), dtype="int64")
        self.opaque(f"{name}.top", "TopK", Opaque((self.view(scores),), (shares, picks)))
        sent = self.declare(f"{name}.dispatch", (used, rows, width))
        self.opaque(sent.tensor, "Dispatch", Opaque((self.view(flat), picks), (sent,)))

        def product(part: str, source: str, depth: int, filters: int) -> str:
            whole = self.view(self.weight(f"{name}.experts.{part}.weight", experts.number, depth, filters))
            weights, shape = self.viewed(whole.tensor, self.sliced(whole, 0, range(used))), (used, rows, filters)
            return self._product(f"{name}.experts.{part}", "Experts", "erc,eck->erk", source, weights, shape)

        gate = self.activate(product("gate", sent.tensor, width, experts.hidden), self.model.activation)
        inner = self.combine(f"{name}.experts.mul", gate, product("up", sent.tensor, width, experts.hidden), "mul")
        made = self.view(product("down", inner, experts.hidden, width))
        mixed = self.declare(f"{name}.combine", self.shape(x))
        self.opaque(mixed.tensor, "Combine", Opaque((made, shares, picks), (mixed,)), priced=(made, shares))
        return mixed.tensor
