"""BERT-base's encoder as PyTorch users write it: separate layers for queries, keys and values, and fused attention."""

from torch import Tensor, nn
from torch.nn import functional


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.after_attention, self.after_feed_forward = (nn.LayerNorm(width, eps=1e-12) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        heads = (part(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (self.query, self.key, self.value))
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.after_attention(x + self.mix(attended))
        return self.after_feed_forward(x + self.narrow(functional.gelu(self.widen(x))))


def encoder(layers: int = 12, width: int = 768, heads: int = 12) -> nn.Module:
    return nn.Sequential(*(EncoderLayer(width, heads) for _ in range(layers))).eval()
