"""Text files as people save them give the events of a clean one."""

import itertools

import numpy as np
import pytest
from recordings import as_csv, random_events

import neurodeploy as nd

EVENTS = random_events(300)


def rows(form):
    return "".join(
        form.format(t=t, x=x, y=y, p=p, s=t / 1e6, ms=t / 1e3, sign=2 * p - 1, on=bool(p)) + "\n"
        for t, x, y, p in EVENTS.tolist()
    )


SAME = {
    "clean": as_csv(EVENTS),
    "windows": "\ufeff" + as_csv(EVENTS).replace("\n", "\r\n"),
    "old mac": as_csv(EVENTS).replace("\n", "\r"),
    "no last newline": as_csv(EVENTS).strip(),
    "title and blanks": "Run 3, lab camera\n\n" + as_csv(EVENTS).replace("\n", "\n,,,\n\n"),
    "tabs and case": "X\tY\tPolarity\tTimeStamp\n" + rows("{x}\t{y}\t{sign}\t{t}"),
    "semicolons": "Time (s);x;y;p\n" + rows("{s:.6f};{x};{y};{p}").replace(".", ","),
    "quoted": '"t","x","y","p"\n' + rows('"{t:,}","{x}","{y}","{on}"'),
    "pandas index": ",t,x,y,p\n" + rows("7,{t},{x},{y},{p}"),
    "milliseconds": "t [ms], x, y, p\n" + rows("{ms:.3f}, {x}, {y}, {p}"),
    "unit in a comment": "# timestamps in ms\n" + rows("{ms:.3f} {x} {y} {p}"),
    "seconds, no header": rows("{s:.6f} {x} {y} {p}"),
    "savetxt": rows("{t:.18e} {x:.18e} {y:.18e} {p:.18e}"),
    "metavision": rows("{x},{y},{p},{t}"),
    "size line": "16 12\n" + rows("{s:.6f} {x} {y} {p}"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_events(name, tmp_path):
    (path := tmp_path / "events.CSV").write_bytes(SAME[name].encode())
    np.testing.assert_array_equal(nd.read_events(path), EVENTS)


FIRST_TWO = [(1000, 3, 4, 1), (2000, 5, 6, 0)]
V2E = """#!events.txt
# Format is time (float s), x, y, polarity (0=off, 1=on) as specified at http://example.org
# Creation time: System.currentTimeMillis() 1695355587880
"""
STATED = [
    "time (float s) x y p noise / 0.001 3 4 1 0 / 0.002 5 6 0 1",
    "x,y,polarity (0=off, 1=on),t / 3,4,1,1000 / 5,6,0,2000",
    "# (x, y, p, t) / 3,4,1,1000 / 5,6,0,2000",
    "# columns are y x t p / 4 3 1000 1 / 6 5 2000 0",
    "# x and y flipped / t x y p / 1000 3 4 1 / 2000 5 6 0",
    "t,x,y,p,remark / 1000,3,4,1, / 2000,5,6,0,the light came on",
    "[x] [y] [t] [p] / 3 4 1000 1 / 5 6 2000 0",
    V2E + "0.001 3 4 1 / 0.002 5 6 0",
    "timeMs,x,y,p / 1,3,4,1 / 2,5,6,0",
    "TIMEMS,X,Y,P / 1,3,4,1 / 2,5,6,0",
    "timestampNs,x,y,p / 1000000,3,4,1 / 2000000,5,6,0",
    "# unit: ms / t,x,y,p / 1,3,4,1 / 2,5,6,0",
    "t,x,y,p / ms,px,px, / 1,3,4,1 / 2,5,6,0",
    "Total time (s): 12 / t,x,y,p / 1000,3,4,1 / 2000,5,6,0",
    "t [ms];x;y;p / 1,000;3;4;1 / 2,0;5;6;0",
    "t (s);x;y;p / 0,001;3;4;1 / 0,002;5;6;0",
    "t [ms],x,y,p / 1.000,3,4,1 / 2.000,5,6,0",
    "t,x,y,p / 1 000,3,4,1 / 2'000,5,6,0",
]


def read(text, folder, **options):
    (path := folder / "events.csv").write_text(text.replace(" / ", "\n"))
    return nd.read_events(path, **options).tolist()


@pytest.mark.parametrize("text", STATED)
def test_what_a_header_states_is_used(text, tmp_path):
    assert read(text, tmp_path) == FIRST_TWO


def test_a_header_alone_is_an_empty_recording(tmp_path):
    assert read("t,x,y,p / ", tmp_path) == []


@pytest.mark.parametrize("form", list(itertools.product([0, 1], repeat=6)))
def test_each_of_jaers_forms(form, tmp_path):
    is_csv, in_us, signed, time_last, special, flipped = form
    time = "timestamp(int32 us)" if in_us else "timestamp(float s)"
    names = ["x", "y", f"polarity(off/on={'-1/+1' if signed else '0/1'})" + " (flipped)" * flipped]

    def line(time, others, mark):
        parts = ([*others, time] if time_last else [time, *others]) + [mark] * special
        return " ".join(map(str, parts)).replace(" ", "," if is_csv else " ") + "\n"

    text = "# dvs-events: One event per line:  " + line(time, names, "special(1=special,0=normal)")
    text += "# format: " + line("t", "xyp", "s") if flipped == in_us else ""
    for t, x, y, p in FIRST_TWO:
        text += line(t if in_us else t / 1e6, [x, y, 1 if p != flipped else -signed], 0)
    text += line(3000 if in_us else 0.003, [-1, -1, 1], 1) * special  # a trigger
    assert read(text, tmp_path) == FIRST_TWO


@pytest.mark.parametrize(
    "text, times",
    [
        ("t_ns,x,y,p / 1700000000000001499,3,4,1", [1700000000000001]),
        ('t_ns,x,y,p / "1700000000000001999",3.0,4,1', [1700000000000001]),
        ("t_ns,x,y,p / 1700000000000001999,3.0,4,1", [1700000000000001]),
        ('t,x,y,p / "999,000",3,4,1 / "1,000,500",5,6,0', [999000, 1000500]),
        ("t;x;y;p / 999.000;3;4;1 / 1.000.500;5;6;0", [999000, 1000500]),
        ("t_ms;x;y;p / 999,500;3;4;1 / 1.000,500;5;6;0", [999500, 1000500]),
    ],
)
def test_large_times_are_exact(text, times, tmp_path):
    assert [event[0] for event in read(text, tmp_path)] == times


REFUSED = {
    "t,x,y,p / 1700000000001000000,3,4,1": "--time-unit",
    "t,x,y,p / 1700000000000.5,3,4,1": "--time-unit",
    "t (min),x,y,p / 1,3,4,1": "--time-unit",
    "# unit: ms / t_us,x,y,p / 1,3,4,1": "--time-unit",
    "t,x,y,p / 1,3,4,1 / 2,5,6,0 / 3,5,6,-1": "two polarities",
    "t_us;x;y;p / 1.000;3;4;1 / 2.500;5;6;0": "line 2: '1.000' may be thousands",
    't,x,y,p / "1,000",3,4,1 / "2,500",5,6,0': "line 2: '1,000' may be thousands",
    't,x,y,p / 1,"1,000",4,1': "may be thousands",
    "t\tx\ty\tp / 999\t3\t4\t1 / 1.000\t5\t6\t0": "may be thousands",
    "t,x,y,p / 1,2,3, / 2,3,4,": "line 2",
    "time stamp x y p noise / 1 3 1 1 0": "--columns",
    "t,x,y,p / 1,2 / 2,3,4,1": "line 2",
    "t,x,y,p / 1,1,1,1 / \x1b]0;title\x07": r"\\x1b\]0;title\\x07",
    "t,x,y,p\n1,2,3,1\n2,3\n": "line 3",
    "t,x,y,p\n1,2,3,1\n2,3,four,1\n": "line 3",
    "t,x,y,p\n#DIV/0!,2,3,1\n2,3,4,1\n": "line 2",
    "t,x,y,p\n1,2.5,3,1\n": "x = 2.5",
    "t,x,y,p\n1,-2,3,1\n": "x = -2",
    "t,x,y,p\n1,2,3,7\n": "p = 7",
    "t,x,y,p\nnan,2,3,1\n": "t = nan",
    "t,x,x,p\n1,2,3,1\n": "--columns",
    "9,5,3,4\n1,6,2,9\n5,1,7,3\n": "--columns",
    "just some words\n": "holds no events",
    "": "is empty",
}


@pytest.mark.parametrize("text", REFUSED)
def test_a_bad_file_names_its_fault(text, tmp_path):
    with pytest.raises(nd.NeurodeployError, match=REFUSED[text]):
        read(text, tmp_path)


def test_options_settle_what_the_file_does_not(tmp_path):
    (path := tmp_path / "events.txt").write_text(rows("{y} 99 {p} {x} {ms:.3f}"))
    found = nd.read_events(path, columns="y,-,p,x,t", time_unit="ms")
    np.testing.assert_array_equal(found, EVENTS)
