"""Random integer expressions in C++ with their values, which make the compiler use much of the instruction set."""

import operator

import numpy as np

from tests.devices.emulator.harness import compile_hip, run

TYPES = [np.dtype(f"{kind}{size}") for kind in "ui" for size in (1, 2, 2, 4, 4, 4, 4, 8)]
BLOCKS, INPUTS = 24, 4
_WRAPPING = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_WRAPPING |= {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_COMPARING = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">": operator.gt}


def interesting_values(rng, shape):
    """Of every magnitude and both signs, with many near a power of two."""
    values = rng.integers(0, 1 << 64, shape, np.uint64) >> rng.integers(0, 64, shape, np.uint64)
    edges = (np.uint64(1) << rng.choice(np.uint64([0, 7, 8, 15, 16, 23, 24, 31, 32, 63]), shape)) - (values & 1)
    values = np.where(rng.random(shape) < 0.25, edges, values)
    return np.where(rng.random(shape) < 0.3, -values, values)


class Expressions:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.per_lane = interesting_values(self.rng, (INPUTS, BLOCKS, 64))
        self.per_block = interesting_values(self.rng, (INPUTS, BLOCKS, 1))

    def pick(self, choices):
        return list(choices)[self.rng.integers(len(choices))]

    def constant(self, dtype, value=None):
        value = interesting_values(self.rng, (1, 1)) if value is None else np.full((1, 1), value, np.uint64)
        return f"({dtype}){value.item()}ul", value.astype(dtype)

    def make(self, dtype, depth, uniform):
        """The text and the value of an expression of type `dtype`."""
        if depth == 0:
            index, kind = self.rng.integers(INPUTS), self.rng.random()
            if kind < 0.2:
                return self.constant(dtype)
            name, values = ("s", self.per_block) if uniform or kind < 0.35 else ("v", self.per_lane)
            return f"({dtype}){name}{index}", values[index].astype(dtype)
        (a, x), (b, y) = (self.make(dtype, self.pick([depth - 1, depth - 1, 0]), uniform) for _ in range(2))
        text, value = self.combine(dtype, a, x, b, y, lambda t: self.make(t, depth - 1, uniform))
        return f"({dtype})({text})", value.astype(dtype)

    def combine(self, dtype, a, x, b, y, another):
        bits, unsigned = 8 * dtype.itemsize, np.dtype(f"u{dtype.itemsize}")
        match self.pick(["wrap"] * 5 + ["cast", "cast", "shift", "shift", "divide", "select", "builtin", "field"]):
            case "wrap":
                symbol = self.pick(_WRAPPING)
                return f"(uint64){a} {symbol} (uint64){b}", _WRAPPING[symbol](x, y)
            case "cast":
                return another(self.pick(TYPES))
            case "shift":
                b, y = self.pick([(b, y), self.constant(dtype, self.rng.integers(bits))])
                count, y = f"({b} & {bits - 1})", y & (bits - 1)
                return self.pick([(f"(uint64){a} << {count}", x << y), (f"{a} >> {count}", x >> y)])
            case "divide":
                b, y = self.pick([(b, y), self.constant(dtype, self.rng.integers(1, 300))])
                b, y = f"({b} > 0 ? {b} : ({dtype})7)", np.where(y > 0, y, 7).astype(dtype)
                return self.pick([(f"{a} / {b}", (x - np.fmod(x, y)) // y), (f"{a} % {b}", np.fmod(x, y))])
            case "select":
                compared, symbol = self.pick(TYPES), self.pick(_COMPARING)
                (c, z), (d, w) = another(compared), another(compared)
                holds = _COMPARING[symbol](z, w)
                return self.pick(
                    [
                        (f"{c} {symbol} {d} ? {a} : {b}", np.where(holds, x, y)),
                        (f"(uint64){a} + ({c} {symbol} {d})", x + holds),
                    ]
                )
            case "field":
                start, mask = int(self.rng.integers(bits)), (1 << int(self.rng.integers(1, min(bits, 25)))) - 1
                return f"{a} >> {start} & {mask}", x >> start & mask
        limits, u, count = np.iinfo(dtype), x.view(unsigned), int(self.rng.integers(1, bits))
        exact_x, exact_y = x.astype(object), y.astype(object)
        return self.pick(
            [
                (f"{a} < {b} ? {a} : {b}", np.minimum(x, y)),
                (f"{a} > {b} ? {a} : {b}", np.maximum(x, y)),
                (f"~{a}", ~x),
                (f"__builtin_popcountg(({unsigned}){a})", np.bitwise_count(u)),
                (f"__builtin_clzg(({unsigned}){a}, {bits})", bits - np.vectorize(int.bit_length)(u.astype(object))),
                (f"__builtin_rotateleft{bits}({a}, {count})", u << count | u >> (bits - count)),
                (f"__builtin_elementwise_add_sat({a}, {b})", np.clip(exact_x + exact_y, limits.min, limits.max)),
                (f"__builtin_elementwise_sub_sat({a}, {b})", np.clip(exact_x - exact_y, limits.min, limits.max)),
                (f"({'unsigned ' * (dtype.kind == 'u')}__int128){a} * {b} >> {bits}", exact_x * exact_y >> bits),
            ]
        )


def check_expressions(seed, target, count):
    """Returns the binary. A third of the expressions are uniform, and so run on the scalar unit."""
    maker = Expressions(seed)
    cases = [maker.make(maker.pick(TYPES), maker.pick([1, 2, 3]), index % 3 == 0) for index in range(count)]
    lines = ["KERNEL(const uint64* __restrict__ lanes, const uint64* __restrict__ blocks, uint64* __restrict__ out) {"]
    lines += [f"uint64 v{i} = lanes[({i * BLOCKS} + BLOCK) * 64 + THREAD];" for i in range(INPUTS)]
    lines += [f"uint64 s{i} = blocks[{i * BLOCKS} + BLOCK];" for i in range(INPUTS)]
    lines += [f"out[({i * BLOCKS} + BLOCK) * 64 + THREAD] = {text};" for i, (text, _) in enumerate(cases)]
    binary = compile_hip("\n".join([*lines, "}"]), target)
    *_, results = run(binary, maker.per_lane, maker.per_block, np.zeros((count, BLOCKS, 64), np.uint64), blocks=BLOCKS)
    for result, (text, value) in zip(results, cases, strict=True):
        np.testing.assert_array_equal(result, np.broadcast_to(value.astype(np.uint64), result.shape), err_msg=text)
    return binary
