import re
from dataclasses import replace

import microcontroller as benchmark
import microcontroller_board as board
import numpy as np
import pytest
import torch
from c_tools import STRICT, build_and_run, need, run_main, write_source
from random_graphs import random_program
from snn_models import build_classifier

import neurodeploy as nd
from neurodeploy.ir import Host
from neurodeploy.targets.c import footprint
from neurodeploy.targets.c.source import CSource

PASSED = "passed: 0 integers differ"


def reported(notes, what):
    """The last figure in bytes before the stack's."""
    (note,) = (each.split("and under")[0] for each in notes if each.startswith(what))
    return int(re.findall(r"([\d,]+) (?:bytes|for)", note)[-1].replace(",", ""))


@pytest.mark.slow
def test_two_networks_share_a_folder_and_a_program(files, cli):
    need("make", "gcc", "g++", "m4")
    cli("export net.ndp --format c -o both")
    cli("export tracker.ndp --format c -o both --name Ball_2")
    folder = files / "both"
    assert board.call(folder, "make", "test").count(PASSED) == 2
    assert board.call(folder, "make", "qemu").count("Instructions a step") == 2
    (folder / "main.cpp").write_text("""
        #include "Ball_2.h"
        #include "network.h"
        int main() {
            static network_state one; static Ball_2_stream two;
            int32_t raw[NETWORK_OUTPUTS + BALL_2_OUTPUTS];
            network_reset(&one); network_step(&one, raw);
            Ball_2_open(&two, BALL_2_SENSOR_WIDTH, BALL_2_SENSOR_HEIGHT, nullptr, nullptr);
            Ball_2_event(&two, 5, 1, 1, 1); Ball_2_flush(&two);
            return two.steps != 1;
        }
    """)
    board.call(folder, "gcc", "-c", "network.c", "Ball_2.c")
    board.call(folder, "g++", "-Wall", "-Wextra", "-Werror", "main.cpp", "network.o", "Ball_2.o")
    board.call(folder, "./a.out")


def test_the_self_test_notices_wrong_weights(tracker, tmp_path):
    tracker.export("c", tmp_path)
    assert PASSED in build_and_run(tmp_path, "clang", "selftest/network_test.c")
    code = tmp_path / "network.c"
    code.write_text(code.read_text().replace(".low = -", ".low = -9 - ", 1))
    with pytest.raises(RuntimeError, match="FAILED"):
        build_and_run(tmp_path, "clang", "selftest/network_test.c")


@pytest.mark.slow
def test_it_drops_into_a_cmake_project(classifier, tmp_path):
    need("cmake", "make", "gcc", "g++")
    classifier[0].export("c", tmp_path / "my net")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.13)
        project(firmware CXX)
        add_subdirectory("my net")
        add_executable(firmware main.cpp)
        target_link_libraries(firmware neurodeploy::network)
    """)
    (tmp_path / "main.cpp").write_text('#include "my net/selftest/network_test.c"\n')
    board.call(tmp_path, "cmake", "-B", "build")
    board.call(tmp_path, "cmake", "--build", "build")
    assert PASSED in board.call(tmp_path, "build/firmware")


def test_names_stay_text(tmp_path):
    graph, _ = random_program(1, layers=1)
    wild = "*/ #error out \\\n??/ /* \0 \u202e network_x " + "long " * 500
    nodes = [replace(node, name=wild) if node is graph.nodes[-1] else node for node in graph.nodes]
    outputs = (replace(graph.outputs[-1], source=wild, name=wild),)
    write_source(replace(graph, nodes=tuple(nodes), outputs=outputs), tmp_path)
    need("clang")
    board.call(tmp_path, "clang", *STRICT, "-fsyntax-only", "network.c")
    assert "<U+002A><U+002F>" in (tmp_path / "network.h").read_text("ascii")


@pytest.mark.parametrize("name", ["", "2fast", "a-b", "../up", "café", "a\n", "nd", "Stdio", 7])
def test_a_name_that_c_cannot_take_is_refused(classifier, name, tmp_path):
    with pytest.raises(nd.NeurodeployError, match="--name is"):
        classifier[0].export("c", tmp_path, name=name)
    assert not list(tmp_path.iterdir())


def test_it_replaces_its_own_files_and_no_others(classifier, tracker, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # and it needs no compiler
    classifier[0].export("c", tmp_path)
    tracker.export("c", tmp_path)
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(nd.NeurodeployError, match="its own Makefile"):
        classifier[0].export("c", tmp_path)
    assert (tmp_path / "Makefile").read_text() == "mine"
    assert "network_stream" in (tmp_path / "network.h").read_text()


def test_the_header_gives_the_models_units_and_what_is_left_to_do(tracker, tmp_path):
    (output,) = tracker.integers.outputs
    second = replace(output, gains=(1.0, 0.3), host=(Host("softmax"),), answer="mean", name="p")
    program = replace(tracker, integers=replace(tracker.integers, outputs=(output, second)))
    notes = " ".join(program.export("c", tmp_path))
    for text in notes, (tmp_path / "network.h").read_text().replace("\n *", ""):
        assert "divide by the steps" in text and "must then apply softmax" in text
    main = """
        #include <stdio.h>
        #include "network.h"
        int main(void) { return !printf("%.9g %.9g", NETWORK_SCALE, network_scales1[1]); }
    """
    printed = run_main(tmp_path, "gcc", main).split()
    np.testing.assert_allclose(np.float32(printed), [output.scale, 0.3 * output.scale], 2e-7)


@pytest.mark.parametrize("model", ["classifier", "tracker"])
def test_bad_input_is_clipped_or_dropped_and_counted(model, request, tmp_path):
    program = request.getfixturevalue(model)
    (program[0] if model == "classifier" else program).export("c", tmp_path)
    main = """
        #include <string.h>
        #include "network.h"
        int main(void) {
            static network_state bad, good;
            int32_t ours[NETWORK_OUTPUTS], theirs[NETWORK_OUTPUTS];
            memset(&bad, 0xa5, sizeof bad);
            network_reset(&bad);
            network_add(&bad, NETWORK_INPUTS, 1), network_add(&bad, UINT32_MAX, 1);
            network_add(&bad, 0, INT32_MAX), network_add(&bad, 1, INT32_MIN);
            network_add(&bad, 2, 0), network_add(&bad, 3, 1), network_add(&bad, 3, 4);
            network_add(&good, 0, NETWORK_INPUT_MAX), network_add(&good, 3, 5);
            network_step(&bad, ours), network_step(&good, theirs);
            if (memcmp(ours, theirs, sizeof ours) || bad.faults.inputs != 4 || good.faults.inputs)
                return 1;
            for (int count = 0; count < 100000; count++)
                network_add(&bad, 0, INT32_MAX);
            network_step(&bad, ours);
            return 0;
        }
    """
    run_main(tmp_path, "clang", main)


def test_the_reported_flash_and_ram_are_the_linkers(classifier, tracker, tmp_path):
    """The link has no library at all, so this also shows that the code needs none."""
    need("m4")
    others = [replace(classifier[0], integers=random_program(seed, 2, 4)[0]) for seed in (40, 41)]
    modern = [random_program(seed, 2, 4, modern=True)[0] for seed in range(4)]
    others += [replace(classifier[0], integers=each) for each in modern]
    for program in classifier[0], tracker, *others:
        notes = program.export("c", tmp_path)
        flash, ram = board.linked_sizes(tmp_path)
        assert reported(notes, "Flash") == pytest.approx(flash, rel=0.05)
        assert reported(notes, "RAM") == ram


def test_four_bit_weights_take_half_the_flash():
    def weights(bits):
        layers = CSource(benchmark.dense_program(bits).integers).plan.layers
        return sum(c.bytes for n in layers for c in n.tables.constants if "weights" in c.name)

    assert weights(8) == 700 * 128 + 128 * 20
    assert weights(4) == (700 * 128 + 128 * 24) // 2


def test_a_program_that_does_not_fit_the_board_is_refused(tmp_path):
    def compile_for(flash, ram):
        table = f'base = "cpu"\nweight_bits = 8\n[board]\nflash_bytes = {flash}\nram_bytes = {ram}'
        (tmp_path / "tiny.toml").write_text(table)
        return nd.compile(build_classifier(), torch.zeros(1, 20), target=tmp_path / "tiny.toml")

    program = compile_for(10**6, 10**6)
    size = footprint.measure(CSource.of(program.integers, program.settings))
    first = program.integers.populations[0].name
    compile_for(size.flash, size.ram + footprint.STACK_BYTES).save(tmp_path / "fits.ndp")
    assert nd.load(tmp_path / "fits.ndp").target.board.flash_bytes == size.flash
    with pytest.raises(nd.NeurodeployError, match=f"of flash, and tiny has .* Layer '{first}'"):
        compile_for(size.flash - 1, 10**6)
    with pytest.raises(nd.NeurodeployError, match=f"of RAM, and tiny has .* Layer '{first}'"):
        compile_for(10**6, size.ram)


@pytest.mark.slow
def test_it_needs_far_fewer_instructions_than_the_dense_loop(tmp_path):
    need("m4")
    program = benchmark.dense_program()
    program.export("c", tmp_path)
    (tmp_path / "rival.h").write_text(benchmark.rival_header(program))
    for density, factor in (0.05, 10), (0.5, 2):
        x = benchmark.random_frames(40, (700,), density)
        ours, rival = (benchmark.mean_cost(program, tmp_path, x, *f) for f in ([], ["-DDENSE"]))
        assert rival < 130_000 and rival > factor * ours
