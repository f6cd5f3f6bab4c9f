"""NIR, as an export."""

OWN = "neurodeploy"  # the metadata key under which our export says what NIR cannot
SNNTORCH_DT_S = 1e-4  # It is fixed in snnTorch's exporter and its reader.
