"""Seeded random int8 layer graphs, with awkward sizes, for testing the code generator."""

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.ops import (
    Add,
    ChannelMax,
    Concat,
    Constant,
    DepthToSpace,
    HardSigmoid,
    Input,
    Mul,
    Remap,
    Reshape,
    Select,
)
from vitis_offload.ops.synthetic import noise, plain_pool, random_conv


def named(inputs, outputs):
    graph = LayerGraph(inputs, outputs)
    for index, layer in enumerate(graph.layers):
        layer.name = f"{layer.kind}_{index}"
    return graph


class _Grower:
    """Each `add_` method makes one layer from `x`, or None."""

    def __init__(self, seed, scale):
        self.rng = np.random.default_rng(seed)
        self.scale = scale
        shape = (self.between(1, 20 * scale), self.between(1, 20 * scale), self.channels())
        self.layers = [Input(shape=shape, fix=4)]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def one_of(self, *values):
        return values[self.rng.integers(len(values))]

    def two_of(self, *values):
        first = self.one_of(*values)
        return first, self.one_of(first, self.one_of(*values))

    def channels(self):
        return self.one_of(self.between(1, 5), self.between(1, 40 * self.scale), 16, 48, 60, 120)

    def moved(self, layer, x):
        if layer is not x:
            layer.fix = x.fix + self.one_of(0, 0, 0, 0, 1, -1)
        return layer

    def add_plain_conv(self, x):
        groups = self.one_of(1, 1, x.shape[2])
        filters = x.shape[2] if groups > 1 else self.one_of(x.shape[2], self.channels())
        size, stride = self.one_of(1, 1, 3, 3, 5), self.one_of(1, 1, 1, 2)
        return random_conv(
            self.rng,
            x,
            filters,
            (size, size),
            (stride, stride),
            groups=groups,
            activation=Activation(self.one_of(0, 1)),
        )

    def add_odd_conv(self, x):
        groups = self.one_of(1, x.shape[2], self.one_of(*(g for g in range(1, 9) if x.shape[2] % g == 0)))
        filters = groups * self.one_of(1, max(1, self.channels() // groups))
        size, dilation = self.two_of(1, 2, 3, 3, 4, 7, 16), self.two_of(1, 1, 1, 2, 3, 6, 12)
        if np.prod(size) * x.shape[2] > 4000:
            return None
        stride, upsample = self.two_of(1, 1, 2, 3, 4, 8), (1, 1)
        if self.rng.random() < 0.25:
            stride, upsample = (1, 1), self.two_of(2, 2, 3, 4)
        pad, far = (tuple(self.between(0, (k - 1) * d + 1) for k, d in zip(size, dilation)) for _ in range(2))
        return random_conv(
            self.rng, x, filters, size, stride, dilation, (pad, far), groups, upsample, self.one_of(*Activation)
        )

    def add_pool(self, x):
        window, stride = self.one_of(self.two_of(1, 2, 3, 5, 13), x.shape[:2]), self.two_of(1, 2, 2, 3, 9)
        pad = tuple(self.between(0, min(15, k // 2)) for k in window)
        if np.prod(window) > 1024 or max(window) > 256:
            return None
        return self.moved(plain_pool(x, window, stride, pad, average=self.one_of(True, False)), x)

    def add_binary(self, x):
        fits = [
            y for y in self.layers if y.shape[2] == x.shape[2] and all(b in (1, a) for a, b in zip(x.shape, y.shape))
        ]
        shape = (self.one_of(1, x.shape[0]), self.one_of(1, x.shape[1]), x.shape[2])
        other = self.one_of(*fits, *fits[:-1], Constant(shape=shape, data=noise(self.rng, shape), fix=5))
        if self.rng.random() < 0.3:
            return Mul(inputs=[x, other], shape=x.shape, fix=x.fix + other.fix - 6)
        return Add(inputs=[x, other], shape=x.shape, fix=min(x.fix, other.fix), relu=self.one_of(True, False))

    def add_concat(self, x):
        axis = self.one_of(2, 2, 2, 0, 1)
        fits = [y for y in self.layers if all(x.shape[a] == y.shape[a] for a in range(3) if a != axis)]
        parts = [self.one_of(*fits) for _ in range(self.between(1, 2))] + [x]
        return self.moved(Concat.of(parts, axis), x)

    def add_channel_move(self, x):
        count = x.shape[2]
        start = self.one_of(0, self.between(0, count - 1), min(16, count - 1))
        picks = self.one_of(
            np.arange(start, self.between(start + 1, count)), self.rng.integers(0, count, self.channels())
        )
        return self.moved(Select.of(x, picks), x)

    def add_pixel_move(self, x):
        def table(size):
            count = self.one_of(2 * size, self.between(1, 2 * size))
            return self.one_of(
                np.arange(count) * size // count, np.arange(size)[self.between(0, size - 1) :: self.between(1, 3)]
            )

        if self.rng.random() < 0.5:
            return self.moved(Remap.of(x, table(x.shape[0]), table(x.shape[1])), x)
        mode = self.one_of("constant", "edge", "reflect")
        return self.moved(Remap.padding(x, self.two_of(0, 1, 3), self.two_of(0, 1, 3), mode), x)

    def add_other(self, x):
        height, width, count = x.shape
        cell = self.one_of(*((a, b) for a in (1, 2) for b in (1, 2, 3) if count % (a * b) == 0))
        options = [
            HardSigmoid(inputs=[x], shape=x.shape, fix=7),
            self.moved(
                DepthToSpace(inputs=[x], shape=(height * cell[0], width * cell[1], count // (cell[0] * cell[1]))), x
            ),
            self.moved(
                Reshape.of(x, self.one_of((width, height, count), (height, width * cell[1], count // cell[1]))), x
            ),
        ]
        if count <= 128:
            index = self.one_of(True, False)
            options.append(ChannelMax(inputs=[x], shape=(height, width, 1), index=index, fix=0 if index else x.fix))
        return self.one_of(*options)


class _ThinGrower(_Grower):
    """Few channels, and layers that enlarge the map: what the folded and interleaved forms are for."""

    def __init__(self, seed, scale):
        super().__init__(seed, scale)
        width = self.one_of(4, 6, 8, 9) * self.between(1, 8 * scale)
        self.layers = [Input(shape=(self.between(1, 24 * scale), width, self.channels()), fix=4)]

    def channels(self):
        return self.one_of(1, 2, 3, 4, self.between(1, 9), self.between(1, 9), 16, 36)

    def add_transposed(self, x):
        step = self.between(2, 4)
        size, groups = self.one_of(step, step + 1, 2 * step), self.one_of(1, 1, x.shape[2])
        pads = [(self.between(0, size - 1),) * 2 for _ in range(2)]
        filters = x.shape[2] if groups > 1 else self.channels()
        return random_conv(self.rng, x, filters, (size, size), pads=pads, groups=groups, upsample=(step, step))

    def add_ramps(self, x):
        count = x.shape[2]
        ramps = [random_conv(self.rng, x, count, groups=count, activation=Activation.RELU) for _ in range(2)]
        return Mul(inputs=[x, Add(inputs=ramps, shape=x.shape, fix=3)], shape=x.shape, fix=x.fix - 2)

    def add_pyramid(self, x):
        sizes = [self.two_of(3, 4, 5, 9, 13) for _ in range(3)]
        pools = [plain_pool(x, size, (1, 1), (size[0] // 2, size[1] // 2)) for size in sizes]
        for pool in pools:
            pool.shape = x.shape
        return self.moved(Concat.of([self.moved(pool, x) for pool in pools]), x)


def random_graph(seed, scale=1, thin=False):
    grower = (_ThinGrower if thin else _Grower)(seed, scale)
    makers = [getattr(grower, name) for name in dir(grower) if name.startswith("add_")]
    makers += [grower.add_plain_conv] * 3 + [grower.add_odd_conv, grower.add_binary]
    wanted = grower.between(2, 5 if thin else 10)
    while len(grower.layers) < wanted:
        layer = grower.one_of(*makers)(grower.one_of(*[grower.layers[-1]] * 8, *grower.layers))
        new = layer is not None and layer not in grower.layers
        if new and min(layer.shape) > 0 and np.prod(layer.shape) < 150_000 * scale**2 and layer.shape[2] < 500:
            grower.layers.append(layer)
    used = {source for layer in grower.layers for source in layer.inputs}
    outputs = [layer for layer in grower.layers[1:] if layer not in used or grower.rng.random() < 0.15]
    return named(grower.layers[:1], outputs)
