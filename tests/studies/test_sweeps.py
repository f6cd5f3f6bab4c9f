import csv
import itertools
import json
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
import snntorch as snn
from distributed import Client
from torch import nn
from toy_models import UNTRAINED, X, Y, hidden_first, linear, net, ruined, sound

import neurodeploy as nd
from neurodeploy.data.tasks import MIOU
from neurodeploy.reporting import plots
from neurodeploy.studies import sweeps
from neurodeploy.studies.sweep_table import compared, row_of

GRID = "sweep net.ndp data.npz --weight-bits 8,3 --steps 10,30 --corrupt hot-pixels --float --json"


def test_a_row_for_each_cell_with_drops_and_the_pareto_front(cli, files, classifier):
    rows = cli(f"{GRID} --severity 1,5 -o out.csv").json
    assert len(rows) == 3 * 2 * 3 and rows == json.loads((files / "out.json").read_text())
    with open("out.csv") as file:
        assert [float(row["score"]) for row in csv.DictReader(file)] == [r["score"] for r in rows]
    assert (files / "out.png").stat().st_size > 10_000
    clean, mild, severe = [r for r in rows if (r["weight_bits"], r["steps"]) == (8, 30)]
    assert clean["score"] == nd.validate(*classifier).fixed_score
    assert clean["counted_pj"] == pytest.approx(nd.energy(*classifier[:2]).counted_pj)
    assert severe["drop"] == pytest.approx(100 * (1 - severe["score"] / clean["score"]))
    assert severe["drop"] > mild["drop"]
    assert severe["mean_drop"] == pytest.approx((mild["drop"] + severe["drop"]) / 2)
    rivals = [r for r in rows if r["kind"] == "fixed" and not r["corruption"]]
    assert max(rivals, key=lambda r: r["score"])["pareto"]
    assert min(rivals, key=lambda r: r["counted_pj"])["pareto"]


def swept(cli, program, options, x=X, y=Y, status=0):
    program.save("toy.ndp")
    np.savez("toy.npz", x=x, y=y)
    return cli(f"sweep toy.ndp toy.npz -o out.csv --json {options}", status=status)


def test_the_pareto_front_leaves_out_what_is_beaten(cli, tmp_path):
    """The two cost the same, and one has its classes in the wrong order."""
    sound(net(0.6 * np.eye(3))).save("good.ndp")
    sound(net(0.6 * np.eye(3)[[1, 2, 0]])).save("=worse.ndp")
    np.savez("data.npz", x=X, y=Y)
    rows = cli("sweep good.ndp =worse.ndp data.npz -o out.csv --json").json
    assert [(row["score"], row["pareto"]) for row in rows] == [(100, True), (0, False)]
    assert "\n'=worse.ndp," in (tmp_path / "out.csv").read_text()  # a spreadsheet must not run it


def test_every_width_starts_from_the_tuned_weights(cli):
    tuned = nd.finetune(sound(net(UNTRAINED), calibrate=X), X, Y)
    assert [row["score"] for row in swept(cli, tuned, "--weight-bits 8,7").json] == [100, 100]


@pytest.mark.parametrize("options", ["", "--calibrate toy.npz"])
def test_a_programs_own_width_is_calibrated_like_the_others(cli, options):
    program = ruined(net(np.diag([1, 0.2, 0.2])))
    rows = swept(cli, program, f"--weight-bits 3,2 {options}").json
    assert [(row["weight_bits"], row["score"]) for row in rows] == [(3, 100), (2, 100)]


def test_it_scores_the_output_that_the_labels_judge(cli):
    assert swept(cli, sound(hidden_first()), "").json[0]["score"] == 100
    assert swept(cli, sound(hidden_first()), "--output 0").json[0]["score"] == 0


def test_a_metric_settles_what_the_labels_mean(cli):
    boxes = np.array([[0, 0, 0.5, 0.5], [0.25, 0, 0.5, 1], [0.5, 0.5, 1, 1]])
    program = sound(nn.Sequential(linear(boxes.T)))
    assert "--metric" in swept(cli, program, "", y=boxes[Y], status=2).err
    assert swept(cli, program, "--metric miou", y=boxes[Y]).json[0]["score"] == 100


def made_up_rows(programs, widths, lengths, corruptions):
    noises, rows = [(None, 0), *itertools.product(corruptions, range(1, 6))], []
    for name, bits, steps, noise in itertools.product(programs, widths, lengths, noises):
        score = 99 - 90 / bits**2 - 80 / steps - 3 * noise[1] - len(rows) % 7 / 3
        row = vars(sweeps.Cell(name, "fixed", bits, steps, *noise))
        row = row | {"metric": "accuracy", "score": score, "higher": True, "overflow": False}
        rows.append(
            row | {"margin": None, "cores": 10 + bits, "counted_pj": 1e5 * steps + 1e3 * len(rows)}
        )
    return compared(rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    "grid",
    [
        (["a.ndp"], [8, 6, 4, 3, 2], range(4, 44, 4), []),
        ([f"runs/$model_{n}/program.ndp" for n in range(25)], [8, 4], [8], []),
        (["a.ndp"], [8, 4], [4, 8, 16], ["hot-pixels", "background-activity"]),
    ],
)
def test_in_a_plot_of_fifty_cells_no_text_covers_another(grid):
    rows = made_up_rows(*grid)
    made = plots.plot_sweep(rows)
    made.draw_without_rendering()
    assert sum(len(axes.texts) for axes in made.axes if axes.images) == len(rows) >= 50
    for axes in made.axes:
        boxes = [text.get_window_extent() for text in (*axes.texts, *axes.get_yticklabels())]
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize(
    "options", ["--weight-bits 8,7,9", "--steps 5,21", "--corrupt hot-pixels,jpeg", "--output 3"]
)
def test_options_are_checked_before_the_first_cell(cli, tmp_path, options):
    swept(cli, sound(net(np.eye(3))), options, status=2)
    assert not list(tmp_path.glob("out*"))


def test_an_overflow_ends_in_status_1_with_the_table_kept(cli, tmp_path):
    model = nn.Sequential(
        linear([[0.3, 0.41], [0.41, 0.3]]), snn.Synaptic(0.99, 0.5, init_hidden=True)
    )
    weak, strong = np.zeros((1, 50, 2)), np.full((1, 50, 2), 50)
    weak[0, 0] = 1
    program = sound(model, 2, calibrate=weak)
    for _ in range(2):  # also when it resumes
        done = swept(cli, program, "--weight-bits 8", strong, [0], status=1)
        assert [(row["overflow"], row["pareto"]) for row in done.json] == [(True, False)]
    assert (
        "overflowed" in done.err
        and (tmp_path / "out.csv").exists()
        and (tmp_path / "out.png").exists()
    )
    assert swept(cli, program, "--allow-overflow", strong, [0]).json[0]["wraps"] > 0


@pytest.mark.slow
def test_a_killed_sweep_resumes_without_redoing_cells(cli, files, monkeypatch):
    whole = cli(f"{GRID} -o whole.csv").json
    (files / "out.csv").write_text("earlier")
    command = [sys.executable, "-m", "neurodeploy", *GRID.split(), "-o", "out.csv"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Cell 5 "))
        process.kill()
    assert (files / "out.csv").read_text() == "earlier"
    measure, measured = sweeps.measure, []
    monkeypatch.setattr(sweeps, "measure", lambda *a: measured.append(a) or measure(*a))
    assert cli(f"{GRID} -o out.csv").json == whole
    assert 0 < len(measured) <= len(whole) - 5


def test_changed_data_or_seed_is_not_taken_as_done(cli, files, classifier):
    line = "sweep net.ndp data.npz --corrupt background-activity --severity 3 -o out.csv --json"
    first = cli(line).json
    assert cli(line, "--seed", 1).json[1]["counted_pj"] != first[1]["counted_pj"]
    np.savez("data.npz", x=classifier[1], y=(classifier[2] + 1) % 4)
    assert cli(line).json[0]["score"] < 10 < first[0]["score"]


@pytest.fixture
def cluster(files):
    """A real scheduler and two workers, on loopback."""
    with ExitStack() as stack:

        def start(module, *arguments):
            command = [sys.executable, "-m", f"distributed.cli.{module}", *arguments]
            options = ["--host", "127.0.0.1", "--no-dashboard"]
            process = subprocess.Popen(
                [*command, *options], stderr=subprocess.PIPE, text=True, cwd=files
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start("dask_scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")
        said = next(line for line in scheduler.stderr if "Scheduler at" in line)
        address = re.search(r"tcp://\S+", said)[0]
        workers = [start("dask_worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


@pytest.mark.slow
def test_a_cluster_gives_the_same_results_though_a_worker_dies(cli, files, cluster):
    address, workers = cluster
    validating = "validate net.ndp data.npz --tolerance 5 --json"
    assert cli(validating, "--scheduler", address).json == cli(validating).json
    done_at_kill = []

    def kill_one():
        deadline = time.monotonic() + 120
        while not (done := list(files.glob("spread.cells/[!.]*"))) and time.monotonic() < deadline:
            time.sleep(0.005)
        workers[0].kill()
        done_at_kill.append(len(done))

    threading.Thread(target=kill_one, daemon=True).start()
    spread = cli(f"{GRID} -o spread.csv --scheduler {address}").json
    assert spread == cli(f"{GRID} -o local.csv").json
    assert 0 < done_at_kill[0] < len(spread)


def test_the_margins_are_those_of_scipys_t_tests():
    from scipy.stats import ttest_1samp, ttest_rel

    clean, *noisy = np.random.default_rng(0).uniform(0.2, 0.9, (3, 40))
    cells = (sweeps.Cell("p", "float", None, 4, "jpeg" if i else None, i) for i in range(3))
    rows = [row_of(vars(c), MIOU, [v]) for c, v in zip(cells, (clean, *noisy), strict=True)]
    first, second, _ = compared(rows)
    own, drop = ttest_1samp(clean, 0), ttest_rel(clean, np.mean(noisy, axis=0))
    assert first["margin"] / first["score"] == pytest.approx(
        np.ptp(own.confidence_interval()) / 2 / clean.mean()
    )
    assert second["mean_drop_margin"] == pytest.approx(
        100 * np.ptp(drop.confidence_interval()) / 2 / clean.mean()
    )
