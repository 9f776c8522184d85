"""Image classifiers for ImageNet's 1,000 classes. Each function adds its layers and returns the output."""

from tilewright.formats.builtin.sketch import Sketch

CLASSES = 1000


def alexnet(net: Sketch, batch: int) -> str:
    """Krizhevsky's network in its two groups, on 227 × 227 images, as the accelerator papers use it."""
    x = net.input("image", (batch, 3, 227, 227))
    x = net.conv("conv1", x, 96, 11, 4, padding=0)
    x = net.max_pool("pool1", net.response_norm("norm1", x), 3, 2)
    x = net.conv("conv2", x, 256, 5, groups=2)
    x = net.max_pool("pool2", net.response_norm("norm2", x), 3, 2)
    x = net.conv("conv3", x, 384, 3)
    x = net.conv("conv4", x, 384, 3, groups=2)
    x = net.conv("conv5", x, 256, 3, groups=2)
    return _three_dense_layers(net, net.max_pool("pool5", x, 3, 2))


def vgg16(net: Sketch, batch: int) -> str:
    x = net.input("image", (batch, 3, 224, 224))
    for stage, (filters, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)], start=1):
        for number in range(1, depth + 1):
            x = net.conv(f"conv{stage}_{number}", x, filters, 3)
        x = net.max_pool(f"pool{stage}", x, 2, 2)
    return _three_dense_layers(net, x)


def resnet18(net: Sketch, batch: int) -> str:
    return _resnet(net, batch, (2, 2, 2, 2), bottleneck=False)


def resnet50(net: Sketch, batch: int) -> str:
    """Version 1.5, which strides in the 3 × 3 convolution."""
    return _resnet(net, batch, (3, 4, 6, 3), bottleneck=True)


def mobilenetv2(net: Sketch, batch: int) -> str:
    x = net.conv("stem", net.input("image", (batch, 3, 224, 224)), 32, 3, 2, activation="Clip")
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    blocks = [(filters, 1 if number else stride) for filters, depth, stride in stages for number in range(depth)]
    for number, (filters, stride) in enumerate(blocks, start=1):
        name, shortcut = f"block{number}", x
        if number > 1:
            x = net.conv(f"{name}.expand", x, 6 * net.shape(x)[1], 1, activation="Clip")
        channels = net.shape(x)[1]
        x = net.conv(f"{name}.depthwise", x, channels, 3, stride, groups=channels, activation="Clip")
        x = net.conv(f"{name}.project", x, filters, 1, activation=None)
        if net.shape(x) == net.shape(shortcut):
            x = net.combine(f"{name}.add", x, shortcut)
    x = net.conv("head", x, 1280, 1, activation="Clip")
    return net.dense("fc", net.global_pool("avgpool", x), CLASSES)


def darknet19(net: Sketch, batch: int) -> str:
    x = net.input("image", (batch, 3, 224, 224))
    for stage, (filters, depth) in enumerate([(32, 1), (64, 1), (128, 3), (256, 3), (512, 5), (1024, 5)], start=1):
        if stage > 1:
            x = net.max_pool(f"pool{stage - 1}", x, 2, 2)
        for number in range(1, depth + 1):
            width, kernel = (filters, 3) if number % 2 else (filters // 2, 1)
            x = net.conv(f"conv{stage}_{number}", x, width, kernel, activation="LeakyRelu")
    return net.global_pool("avgpool", net.conv("classifier", x, CLASSES, 1, activation=None))


def _three_dense_layers(net: Sketch, x: str) -> str:
    x = net.dense("fc6", net.flatten(x), 4096, "Relu")
    return net.dense("fc8", net.dense("fc7", x, 4096, "Relu"), CLASSES)


def _resnet(net: Sketch, batch: int, depths: tuple[int, ...], bottleneck: bool) -> str:
    x = net.conv("conv1", net.input("image", (batch, 3, 224, 224)), 64, 7, 2)
    x = net.max_pool("maxpool", x, 3, 2, padding=1)
    for stage, depth in enumerate(depths):
        for number in range(depth):
            stride = 2 if stage and not number else 1
            x = _residual_block(net, f"layer{stage + 1}.{number}", x, 64 << stage, stride, bottleneck)
    return net.dense("fc", net.global_pool("avgpool", x), CLASSES)


def _residual_block(net: Sketch, name: str, shortcut: str, width: int, stride: int, bottleneck: bool) -> str:
    if bottleneck:
        x = net.conv(f"{name}.conv1", shortcut, width, 1)
        x = net.conv(f"{name}.conv2", x, width, 3, stride)
        x = net.conv(f"{name}.conv3", x, 4 * width, 1, activation=None)
    else:
        x = net.conv(f"{name}.conv1", shortcut, width, 3, stride)
        x = net.conv(f"{name}.conv2", x, width, 3, activation=None)
    if net.shape(x) != net.shape(shortcut):
        shortcut = net.conv(f"{name}.downsample", shortcut, net.shape(x)[1], 1, stride, activation=None)
    return net.activate(net.combine(f"{name}.add", x, shortcut), "Relu")
