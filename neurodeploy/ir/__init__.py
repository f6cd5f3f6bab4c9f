"""The graph that describes a network, in floats or in integers."""

from neurodeploy.ir.graph import (
    Graph,
    Input,
    Max,
    Node,
    Population,
    Projection,
    State,
    Sum,
    UserLayer,
    compact,
    spread,
)
from neurodeploy.ir.outputs import Host, Output
from neurodeploy.ir.synapses import Array, Conv, Dense, OneToOne, Shape, Sparse, Synapses, Window
