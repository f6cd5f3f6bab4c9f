"""How often `validate` is wrong, on drawn tasks, routes and damage: gate.py [SEEDS]

The truth comes from a large sample, and each verdict from 500 others.
"""

import logging
import sys
from dataclasses import dataclass

import numpy as np
import torch
from drawn_tasks import KINDS, Drawn, damaged

import neurodeploy as nd

TUNING, TEST, TRUTH = 400, 500, 20_000  # samples
FINETUNED = [
    {"target": "cpu"},
    {"target": "loihi2", "weight_bits": 4},
    {"target": "loihi2-stock", "reset_to_zero": True},
]


@dataclass(frozen=True)
class Draw:
    name: str
    is_sound: bool  # no output loses a quarter of the tolerance, and no class or value 2%
    is_clearly_worse: bool  # an output loses five times the tolerance, or a class or value half
    passed: bool
    bound_holds: bool


def draws(kind, seed, verdicts=3):
    """Yields some draws for each route, as it is and with damage."""
    task, rng = Drawn(kind, seed), np.random.default_rng([seed, 1])
    model, (x, y), truth = task.trained(), task.samples(TUNING, rng), task.samples(TRUTH, rng)
    example, options = torch.from_numpy(x[:2]).float(), {"metric": task.metric}
    programs = {
        "compile": (plain := nd.compile(model, example, **options)),
        "compile, 5 bits": nd.compile(model, example, calibrate=x, weight_bits=5, **options),
    }
    programs |= {each["target"]: nd.finetune(plain, x, y, **each) for each in FINETUNED}
    programs |= {f"{route}, damaged": damaged(each, rng) for route, each in programs.items()}
    with torch.no_grad():
        exact = model(torch.from_numpy(truth[0]).float())
    exact = [each.numpy() for each in (exact if isinstance(exact, tuple) else [exact])]
    for route, program in programs.items():
        fixed = program.run(truth[0], allow_overflow=True).outputs
        found = [task.losses(*pair, truth[1]) for pair in zip(exact, fixed, strict=True)]
        losses, tolerances, parts = np.transpose(found)
        worst, part = max(losses / tolerances), max(parts)
        for _ in range(verdicts):
            result = nd.validate(program, *task.samples(TEST, rng))
            yield Draw(
                f"{kind}, seed {seed}, {route}",
                is_sound=worst <= 0.25 and part <= 0.02,
                is_clearly_worse=worst >= 5 or part >= 0.5,
                passed=result.passed,
                bound_holds=losses[result.output] <= result.loss_bound,
            )


def main(seeds):
    logging.disable(logging.WARNING)
    found = [each for seed in range(seeds) for kind in KINDS for each in draws(kind, seed)]
    shares = {
        "Clearly worse programs that pass": [e.passed for e in found if e.is_clearly_worse],
        "Sound programs that pass": [e.passed for e in found if e.is_sound],
        "Stated bounds that hold": [e.bound_holds for e in found],
    }
    for what, each in shares.items():
        print(f"{what}: {sum(each):,} of {len(each):,} ({np.mean(each):.1%})")
    for each in found:
        if each.passed if each.is_clearly_worse else each.is_sound and not each.passed:
            print(f"  {'passed' if each.passed else 'did not pass'}: {each.name}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
