"""What a fine-tuned program says of its training: what it kept, and why it lost the rest."""

from collections.abc import Callable, Iterator

from neurodeploy.data.tasks import output_label
from neurodeploy.finetuning.ledger import MoveLedger
from neurodeploy.finetuning.relearning import Lesson
from neurodeploy.finetuning.scores import KEPT, Checked
from neurodeploy.finetuning.training import Training
from neurodeploy.passes import changes
from neurodeploy.program import Program
from neurodeploy.support.wording import count_of
from neurodeploy.target import Costs

OWN = "Fine-tun"  # how each of these notes begins
FITTED = "Fine-tuning made it fit"
FAILED = "Fine-tuning did not keep", "Fine-tuning left"


def failures(program: Program) -> list[str]:
    """Returns the notes on outputs that fine-tuning has clearly lost, or left guessing."""
    return [note for note in program.notes if note.startswith(FAILED)]


def was_fitted(program: Program) -> bool:
    """Returns whether the last fine-tuning had to make the program smaller."""
    return any(note.startswith(FITTED) for note in program.notes)


def on_fitting(ledger: MoveLedger, costs: Costs) -> Iterator[str]:
    yield from ledger.changes()
    now, before = map(ledger.in_words, (costs, ledger.whole))
    yield f"{FITTED}: it takes {now}, where it took {before}."


def report(
    start: Program, training: Training, checked: Callable[..., Checked], ledger: MoveLedger | None
) -> Iterator[str]:
    """Yields the notes. `checked` gives any graph's scores."""
    network, held = training.loss.teacher.original, training.held
    if not ledger:
        yield _outcome(training)
    is_unseen = set(held.indices).isdisjoint(training.data.indices)
    whose = "held out of training" if is_unseen else "that it trained on"
    best = checked(training.best.graph)
    for index, score in enumerate(best.scores):
        name = output_label(network, index)
        figures = f"on {count_of(len(held), 'sample')} {whose}, {score.figures}"
        if score.is_lost:
            guessing = ", which is only guessing" * score.guesses
            stages = checked(start.floats), checked(training.start.graph), best
            lost = [each.scores[index].lost for each in stages]
            cause = _too_small(ledger) if ledger else _cause(start, training, lost)
            yield f"{FAILED[0]} {name}: {figures}{guessing}. {cause}"
        elif score.guesses:
            yield f"{FAILED[1]} {name} only guessing: {figures}. Check the labels and the input."
        elif score.is_doubtful:
            yield f"Fine-tuning may have lost some of {name}: {figures}. Validate it with labels."
        else:
            yield f"Fine-tuned, {name}: {figures}."


def _outcome(training: Training) -> str:
    epochs, start = count_of(len(training.losses), "epoch"), training.start
    taught = "labels" if training.loss.tasks else "the float model's outputs"
    if isinstance(training, Lesson):
        return f"Fine-tuned on {taught}, from the best of a few starts."
    if training.best is not start:
        return f"Fine-tuned on {taught}, for {epochs}."
    found = f"Fine-tuning found nothing better in {epochs}: no epoch helped, so it keeps its start."
    if _has_risen(training):
        rise = f"The loss rose from {start.loss:.3g} to {max(training.losses):.3g}."
        return f"{found} {rise} Try {_smaller_rate(training)}."
    if start.loss and set(training.losses) == {start.loss}:
        return f"{found} The loss never moved. Try more --epochs, or a larger --learning-rate."
    return found


def _cause(start: Program, training: Training, lost: list[float]) -> str:
    """Returns the cause and a remedy, from the points that an output had lost before rounding,
    after it, and after training."""
    changed, rounded, trained = lost
    if rounded <= KEPT or trained - rounded > rounded:
        return (
            "Training lost it, to gain on another output. Drop it with compile --outputs, or try "
            f"{_smaller_rate(training)}."
        )
    again = _smaller_rate(training) if _has_risen(training) else "more data or --epochs"
    left = f"lost it, and training did not win it back. Try {again}"
    if rounded - changed > changed:
        is_widest = start.weight_bits == start.target.weight_bits
        wider = "the wider weights of --target cpu" if is_widest else "more --weight-bits"
        return f"Rounding to {start.weight_bits} bits {left}, or {wider}."
    if any(map(changes.is_change, start.notes)):
        return f"Replacing the model's rules {left}, or train your model with the new ones."
    return f"An earlier fine-tuning {left}, from the program as it was compiled."


def _too_small(ledger: MoveLedger) -> str:
    kept = ledger.in_words(ledger.kept or ledger.whole)
    return (
        f"The budget is too small for it: it last kept its outputs at {kept}. Give a budget "
        "nearer to that, or more data or --epochs."
    )


def _has_risen(training: Training) -> bool:
    """Returns whether the first epoch did harm that the last had not mended."""
    return min(training.losses[0], training.losses[-1]) > 1.1 * training.start.loss > 0


def _smaller_rate(training: Training) -> str:
    return f"a smaller --learning-rate than {min(training.steps.values()) * training.share:.2g}"
