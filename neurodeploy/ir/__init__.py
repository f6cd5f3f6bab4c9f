"""The graph that describes both a Network (float) and a Program (integer)."""

from neurodeploy.ir.graph import (
    Graph,
    Input,
    Layer,
    Max,
    Node,
    Population,
    Projection,
    Reset,
    State,
    Sum,
    compact,
    spread,
)
from neurodeploy.ir.outputs import Host, Output
from neurodeploy.ir.synapses import Array, Conv, Dense, OneToOne, Shape, Sparse, Synapses, Window
