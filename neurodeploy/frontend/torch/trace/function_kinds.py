"""The PyTorch functions that need no handler of their own."""

# These only move elements about, so they are run on the twins as they are.
REARRANGING = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "ravel"),
    *("squeeze", "unsqueeze", "detach", "rename", "data"),
    *("permute", "transpose", "t", "T", "mT", "swapaxes", "swapdims", "movedim", "moveaxis"),
    *("expand", "expand_as", "broadcast_to", "repeat", "tile", "repeat_interleave"),
    *("__getitem__", "select", "narrow", "index_select"),
    *("unbind", "chunk", "split", "split_with_sizes", "tensor_split"),
    *("cat", "concat", "concatenate", "stack", "vstack", "hstack"),
    *("flip", "roll", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"),
}
COPYING = {
    *("clone", "contiguous", "tensor", "as_tensor", "requires_grad_", "detach_"),
    *("to", "type", "type_as", "float", "double", "cpu", "cuda"),
}
# These use a tensor's shape, not its values.
CREATING = {
    *("zeros_like", "ones_like", "empty_like", "full_like", "rand_like", "randn_like"),
    *("new_zeros", "new_ones", "new_empty", "new_full", "new_tensor"),
}
# These hand values to Python, where they cannot be followed.
BRANCHING = {"__bool__", "__contains__", "equal", "allclose", "is_nonzero"}
ESCAPING = {"__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy"}
COMPARING = {"gt", "ge", "lt", "le", "greater", "greater_equal", "less", "less_equal", "heaviside"}
# Two of these in a row may be a step at zero, as relu(sign(x)) is.
HALF_STEPS = {"sign", "relu", "clamp", "clamp_min", "gt"}
# Each element by itself: on spikes, which have two values, these are a scale and a shift.
POINTWISE = {
    *COMPARING,
    *("eq", "ne", "invert", "logical_not", "bitwise_not", "bool", "byte", "int", "long", "half"),
    *("to", "type", "relu", "relu6", "leaky_relu", "hardtanh", "clamp", "clamp_min", "clamp_max"),
    *("clip", "abs", "sign", "round", "floor", "ceil", "pow", "square", "tanh", "sigmoid"),
}
