"""Deploy a .nir file from another framework, and run the result in stock ONNX Runtime.

The file is written here with the nir package alone, in physical units. For one that Norse, Sinabs
or Rockpool wrote, add exporter=... as docs/nir.md describes.
"""

import nir
import numpy as np
import onnxruntime

import neurodeploy as nd


def main() -> None:
    rng, ones = np.random.default_rng(0), np.ones(16)
    weights = nir.Affine(weight=rng.normal(1, 3, (16, 40)), bias=0 * ones)
    neurons = nir.LIF(tau=0.02 * ones, r=ones, v_leak=0 * ones, v_threshold=ones)
    nir.write("foreign.nir", nir.NIRGraph.from_list(weights, neurons))

    # NIR is in continuous time, and this file does not say which step it was trained with.
    x = np.float32(rng.random((32, 200, 40)) < 0.1)
    program = nd.compile("foreign.nir", dt=1e-3, calibrate=x[:8])
    result = nd.validate(program, x[8:])
    print(f"Spike counts differ from float by {result.disagreement:.2f}%.")

    program.export("onnx", "foreign.onnx")
    (raw,) = onnxruntime.InferenceSession("foreign.onnx").run(["raw"], {"x": x})
    if not (result.passed and np.array_equal(raw, program.run(x).raw)):
        raise SystemExit("Parity failed.")
    print("ONNX Runtime gives the simulator's integers.")


if __name__ == "__main__":
    main()
