"""The allocator against a map of every word."""

from random import Random

from tilewright.tpu.placement import ALIGNMENT, Arena


def test_the_arena_gives_the_first_gap_that_fits():
    rng, arena, words, held = Random(0), Arena(64 * ALIGNMENT), bytearray(64), {}
    for _ in range(2000):
        if held and rng.random() < 0.45:
            start = rng.choice(list(held))
            arena.free(start * ALIGNMENT)
            count = held.pop(start)
            words[start : start + count] = bytes(count)
        else:
            count = rng.randint(1, 12)
            start = words.find(bytes(count))
            assert arena.take(count * ALIGNMENT - rng.randrange(ALIGNMENT)) == (
                None if start < 0 else start * ALIGNMENT
            )
            if start >= 0:
                words[start : start + count], held[start] = b"\1" * count, count
        assert len(arena.largest_gap()) == ALIGNMENT * max(map(len, words.split(b"\1")))
