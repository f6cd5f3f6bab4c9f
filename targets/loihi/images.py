"""Which layers keep the shape of an image in Lava.

A chip's cores tile an image, so its neurons take only convolutions, and only from other images.
Every other layer is flat, and takes matrices.
"""

from math import prod

from neurodeploy.ir import (
    Array,
    Conv,
    Graph,
    Max,
    OneToOne,
    Population,
    Projection,
    Shape,
    Sum,
    compact,
    spread,
)
from neurodeploy.targets.loihi.chip import holds_weights

MAX_UNROLLED = 2**22  # synapses; a larger convolution stays one, even where that needs a reshape


def synapse_count(conv: Conv) -> int:
    return conv.weight.size * prod(conv.window.out)


def by_channel(values: Array, image: Shape) -> Array | None:
    """Returns one value for each channel, unless they differ within one."""
    each = compact(spread(values, prod(image)), image)
    return spread(each, image[0]) if len(each) <= image[0] else None


def find_images(graph: Graph, pooled: set[str]) -> dict[str, Shape]:
    """Returns each image's (channels, height, width). Convolutions compute the `pooled` maxima."""
    first = graph.input.name
    windows = [n.window for n in graph.readers(first) if isinstance(n, Max)] + [
        p.synapses.window
        for _, p in graph.projections()
        if p.source == first and isinstance(p.synapses, Conv)
    ]
    images = {first: windows[0].image} if windows else {}
    for node in graph.nodes:
        if isinstance(node, Max) and node.name in pooled:
            if images.get(node.source) == node.window.image:
                images[node.name] = (node.window.image[0], *node.window.out)
        elif isinstance(node, Sum | Population):
            forward = [each for each in node.inputs if each.source != node.name]
            if forward and (image := _image_of(forward[0], images)):
                images[node.name] = image
                agree = all(_image_of(each, images) == image for each in node.inputs)
                if isinstance(node, Sum):  # no pass makes its weights even
                    agree &= all(holds_weights(each.synapses.weight) for each in node.inputs)
                if not agree or by_channel(node.bias, image) is None:
                    del images[node.name]
    for node in reversed(graph.nodes):  # a pool or a sum is an image only for a reader that is one
        convolved = isinstance(node, Population) and any(
            isinstance(each.synapses, Conv) for each in node.inputs
        )
        readers = {each.name for each in graph.readers(node.name)} if node.name in images else set()
        if not convolved and not (readers - {node.name}) & images.keys():
            images.pop(node.name, None)
    return images


def _image_of(projection: Projection, images: dict[str, Shape]) -> Shape | None:
    synapses, image = projection.synapses, images.get(projection.source)
    if projection.delays is not None:  # A Conv has no delays.
        return None
    if isinstance(synapses, Conv):
        stays = image == synapses.window.image or synapse_count(synapses) > MAX_UNROLLED
        return synapses.out_image if stays else None
    if isinstance(synapses, OneToOne) and image and by_channel(synapses.weight, image) is not None:
        return image
    return None
