"""Cameras' files, word by word as their makers' sources define them."""

import struct
import sys

import evt3
import faery
import h5py
import hdf5plugin
import numpy as np
import pytest
import tonic
from recordings import random_events
from rosbags.rosbag1 import Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

import neurodeploy as nd
from neurodeploy.events.binary import CHUNK

EVENTS = random_events(500)
V2E = "# This is a raw AE data file created by AEDat2Output in v2e"


def chip(name):
    return f"# AEChip: ch.unizh.ini.jaer.chip.retina.{name}"


def aedat2(folder, header, address):
    data = f"#!AER-DAT2.0\r\n{header}\r\n".encode() + struct.pack(">2I", address, 1000)
    (path := folder / "a.aedat").write_bytes(data)
    return path


@pytest.mark.parametrize(
    "header, address, options, event, sensor",
    [
        (chip("DVS1280x720SD"), 0x2587D1, {}, (1000, 600, 1), (1280, 720)),
        (chip("DVS640"), 0x8BC37, {}, (539, 279, 1), (640, 480)),
        (V2E, 0x8BC37, {}, (539, 279, 1), (640, 480)),
        (V2E, 0x8BC37, {"jaer": True}, (100, 200, 1), (640, 480)),
        (V2E, 0x500A800, {}, (10, 20, 1), None),
        (V2E, 0x500A800, {"jaer": True, "sensor": "240x180"}, (229, 159, 1), (240, 180)),
        (chip("Davis346red"), 0x500A800, {"jaer": True}, (335, 239, 1), (346, 260)),
        (chip("Davis346red"), 0x500A800, {"chip": "davis"}, (10, 20, 1), (346, 260)),
        (chip("DVS128"), 0x0407, {}, (3, 4, 1), (128, 128)),
        (chip("Tmpdiff128"), 0x0407, {"jaer": True}, (124, 123, 0), (128, 128)),
    ],
)
def test_aedat_2_chips(header, address, options, event, sensor, tmp_path):
    events = nd.read_events(aedat2(tmp_path, header, address), **options)
    assert (events.tolist(), events.sensor) == ([(1000, *event)], sensor)


@pytest.mark.parametrize(
    "header, address, options, match",
    [
        (V2E, 0x8BC37, {"chip": "davis"}, "cannot give"),
        (V2E, 0x8BC37, {"chip": "dvs128"}, "cannot give"),
        (chip("DVS640"), 0x2587D1, {}, "cannot give"),
        (chip("CochleaAMS1c"), 0x0407, {}, "--chip"),
        (V2E, 0x500A800, {"jaer": True}, "--sensor"),
        (V2E, 0x500A800, {"chip": "retina"}, "Choose dvs128"),
    ],
)
def test_a_chip_that_does_not_fit_is_refused(header, address, options, match, tmp_path):
    with pytest.raises(nd.NeurodeployError, match=match):
        nd.read_events(aedat2(tmp_path, header, address), **options)


AEDAT3 = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"


def packet(pairs, kind=1, overflow=0, spare=0):
    head = struct.pack("<2h6i", kind, 1, 8, 4, overflow, len(pairs) + spare, len(pairs), len(pairs))
    return head + np.array(pairs, "<u4").tobytes() + b"\xff" * 8 * spare


def test_aedat_3_skips_what_is_no_valid_event_and_adds_the_overflow(tmp_path):
    packets = packet([(0x60013, 1000), (0x60012, 1001)], spare=2), packet([(1, 5)], kind=0)
    (path := tmp_path / "a.aedat").write_bytes(b"".join([AEDAT3, *packets, packet([(1, 7)], 1, 1)]))
    events = nd.read_events(path)
    assert (events.tolist(), events.sensor) == ([(1000, 3, 4, 1), (2**31 + 7, 0, 0, 0)], (128, 128))


def test_aedat_3_as_tonic_reads_it_and_cut_off(tmp_path):
    words = EVENTS["x"] << 17 | EVENTS["y"] << 2 | EVENTS["p"] << 1 | 1
    parts = np.array_split(np.stack([words, EVENTS["t"]], 1), 4)
    (path := tmp_path / "a.aedat").write_bytes(AEDAT3 + b"".join(map(packet, parts)))
    theirs = tonic.io.get_aer_events_from_file(str(path), 3.1, len(AEDAT3))
    np.testing.assert_array_equal([theirs["address"], theirs["timeStamp"]], [words, EVENTS["t"]])
    np.testing.assert_array_equal(nd.read_events(path), EVENTS)
    path.write_bytes(path.read_bytes()[:-3])
    chunks = []
    with pytest.raises(nd.NeurodeployError, match="cut off"):
        chunks.extend(nd.iter_events(path))
    np.testing.assert_array_equal(np.concatenate(chunks), EVENTS[:-1])


@pytest.mark.parametrize(
    "words, times",
    [
        ("8000000F 1A000802 8000000E 11001802 80000011 03001002", [1000, 900, 1100]),
        ("8000000F 1C800802 1A001802", [1010, 1000]),
        ("8FFFFFFF 10000802 80000000 10400802", [2**34 - 64, 2**34 + 1]),
    ],
)
def test_evt_2_wraps_only_at_the_end_of_its_clock(words, times, tmp_path):
    header = b"% evt 2.0\n% format EVT2;height=4;width=4\n% geometry 4x4\n% end\n"
    data = np.array([int(word, 16) for word in words.split()], "<u4").tobytes()
    (path := tmp_path / "a.raw").write_bytes(header + data)
    assert nd.read_events(path)["t"].tolist() == times


@pytest.mark.parametrize("before", [0, CHUNK - 4])  # then the repeat begins the second chunk
@pytest.mark.parametrize(
    "words, times",
    [
        ("8001 6BB8 0005 2007 8001 2008 8002 2009", [7096, 7096, 8192]),
        ("8FFF 6FFF 0005 2007 8FFF 2008 8000 2009", [2**24 - 1, 2**24 - 1, 2**24]),
        ("8FFF 8000 6003 2007 8000 2008", [2**24 + 3, 2**24 + 3]),
    ],
)
def test_evt_3_clears_the_low_time_only_when_the_high_one_changes(words, times, before, tmp_path):
    data = np.array([0xE000] * before + [int(word, 16) for word in words.split()], "<u2").tobytes()
    (path := tmp_path / "a.raw").write_bytes(b"% evt 3.0\n% end\n" + data)
    assert nd.read_events(path)["t"].tolist() == times


@pytest.mark.parametrize(
    "fields, sensor",
    [
        ("system_ID 40", (640, 480)),  # which also gives the encoding
        ("evt 3.0|integrator_name Prophesee|system_ID 39", (1280, 720)),
        ("evt 3.0|system_ID 48|geometry 320x200", (320, 200)),
        ("evt 3.0|integrator_name Other|system_ID 48", None),
        ("evt 3.0|camera_integrator_name Other|system_ID 48|plugin_name a_gen31", (640, 480)),
        ("format EVT3|sensor_name IMX636|sensor_generation 4.2", (1280, 720)),
        ("format EVT3|sensor_generation 4.2|system_ID 52", None),
        ("format EVT3|sensor_name GenX320", (320, 320)),
        ("evt 3.0|sensor_generation 4.1", (1280, 720)),
        ("evt 3.0|plugin_name hal_plugin_gen41_evk3", (1280, 720)),
        ("evt 3.0|plugin_name hal_plugin_prophesee|system_ID none", None),
    ],
)
@pytest.mark.parametrize("end", ["\n", " \r\n"])
def test_a_prophesee_header_that_names_its_camera_gives_the_size(fields, sensor, end, tmp_path):
    header = "".join(f"% {field}{end}" for field in [*fields.split("|"), "end"]).encode()
    words = np.array([0x8001, 0x0005, 0x2007], "<u2").tobytes()
    (path := tmp_path / "a.raw").write_bytes(header + words)
    found = nd.read_events(path)
    assert (found.tolist(), found.sensor) == ([(4096, 7, 5, 0)], sensor)


def test_a_cameras_usual_encoding_does_not_override_the_stated_one(tmp_path):
    (path := tmp_path / "a.raw").write_bytes(b"% format HISTO3D\n% system_ID 49\n" + bytes(8))
    with pytest.raises(nd.NeurodeployError, match="the RAW formats"):
        nd.read_events(path)


@pytest.mark.parametrize(
    "header, is_legacy",
    [
        ("% evt 2.1", False),
        ("% evt 2.1\n% system_ID 49", True),
        ("% format EVT21;height=320;width=320\n% endianness little", False),
        ("% format EVT21;endianness=legacy;height=320;width=320", True),
    ],
)
def test_evt_2_1_in_both_orders_of_its_words(header, is_legacy, tmp_path):
    words = [
        (1 << 28 | 64 << 11, 1),  # It comes before any time.
        (8 << 28 | 5, 0),
        (1 << 28 | 3 << 22 | 32 << 11 | 9, 0b101),
        (10 << 28 | 4 << 22, 0),  # a trigger
        (14 << 28, 2**32 - 1),  # a counter
        (8 << 28 | 2**28 - 1, 0),
        (8 << 28, 0),  # The clock wraps.
        *[(63 << 22 | 288 << 11 | 319, 2**31)] * CHUNK,
    ]
    halves = np.array(words, "<u4")[:, :: 1 if is_legacy else -1]
    (path := tmp_path / "a.raw").write_bytes(f"{header}\n".encode() + halves.tobytes())
    last = [(2**34 + 63, 319, 319, 0)] * CHUNK
    assert nd.read_events(path).tolist() == [(323, 32, 9, 1), (323, 34, 9, 1), *last]


def test_evt_2_1_without_a_clock_to_show_its_order_is_refused(tmp_path):
    (path := tmp_path / "a.raw").write_bytes(b"% evt 2.1\n" + struct.pack("<2I", 5, 1 << 28))
    with pytest.raises(nd.NeurodeployError, match="endianness legacy"):
        nd.read_events(path)


def test_evt_3_equals_the_evt3_library_on_every_kind_of_word_and_past_wraps(tmp_path):
    rng, words = np.random.default_rng(0), []
    for high in np.cumsum(rng.integers(3, size=12_000)).tolist():
        y, low, x, base, twelve, eight = rng.integers([720, 4096, 1280, 1200, 4096, 256]).tolist()
        on = high % 2 << 11
        # That library clears the low part at a repeated high one too, and OpenEB does not.
        words += [
            0x6000,
            0x8000 | high % 4096,
            y,
            0x2000 | x,
            0x6000 | low,
            0x2000 | on | x,
            0xA001,
        ]
        words += [0x3000 | on | base, 0x4000 | twelve, 0x5000 | eight]
    data = np.array(words, "<u2").tobytes()
    (path := tmp_path / "a.raw").write_bytes(b"% evt 3.0\n% end\n" + data)
    ours, theirs = nd.read_events(path), evt3.Decoder(1280, 720).feed(data)
    assert ours["t"][-1] > 2**25
    for key in "txyp":
        np.testing.assert_array_equal(ours[key], getattr(theirs, key))


@pytest.mark.parametrize("name", ["evt2.raw", "evt3.raw", "a.es"])
def test_faerys_files_from_time_zero_with_silences(name, tmp_path):
    events = random_events(300, 40_000_000, (640, 480), start_us=0)
    events["t"][0] = 0
    theirs = faery.events_stream_from_array(events.astype(faery.EVENTS_DTYPE), (640, 480))
    theirs.to_file(tmp_path / name, version=name[:4] if "evt" in name else None, zero_t0=False)
    found = nd.read_events(tmp_path / name)
    assert (found.tolist(), found.sensor) == (events.tolist(), (640, 480))


def test_an_atis_event_stream_without_its_grey_levels(tmp_path):
    events = random_events(300, 100_000, start_us=0)
    atis = np.zeros(
        300, [("t", "<u8"), ("x", "<u2"), ("y", "<u2"), ("exposure", "?"), ("polarity", "?")]
    )
    atis["t"], atis["x"], atis["y"], atis["polarity"] = (events[key] for key in "txyp")
    atis["exposure"][::3] = True
    with faery.extension.es.Encoder(tmp_path / "a.es", "atis", False, (16, 12)) as encoder:
        encoder.write(atis)
    theirs = faery.events_stream_from_file(tmp_path / "a.es").to_array()
    assert len(theirs) == 200 and nd.read_events(tmp_path / "a.es").tolist() == theirs.tolist()


def write_bag(path, topics):
    store, kind = get_typestore(Stores.ROS1_NOETIC), "dvs_msgs/msg/EventArray"
    store.register(
        get_types_from_msg("uint16 x\nuint16 y\ntime ts\nbool polarity", "dvs_msgs/msg/Event")
        | get_types_from_msg("Header header\nuint32 height\nuint32 width\nEvent[] events", kind)
    )
    time, header, event = (
        store.types[name]
        for name in ("builtin_interfaces/msg/Time", "std_msgs/msg/Header", "dvs_msgs/msg/Event")
    )
    with Writer(path) as bag:
        for topic, events in topics.items():
            connection = bag.add_connection(topic, kind, typestore=store)
            for index, part in enumerate(np.array_split(events, 3)):
                found = [
                    event(x, y, time(t // 10**6, t % 10**6 * 1000 + 7), bool(p))
                    for t, x, y, p in part.tolist()
                ]
                message = store.types[kind](header(index, time(0, 0), "dvs"), 12, 16, found)
                bag.write(connection, index, store.serialize_ros1(message, kind))


def test_a_ros_bag_and_the_choice_of_its_topic(tmp_path, monkeypatch):
    write_bag(one := tmp_path / "one.bag", {"/dvs/events": EVENTS})
    write_bag(two := tmp_path / "two.bag", {"/left/events": EVENTS[:2], "/right/events": EVENTS})
    for found in nd.read_events(one), nd.read_events(two, dataset="/right/events"):
        assert (found.tolist(), found.sensor) == (EVENTS.tolist(), (16, 12))
    with pytest.raises(nd.NeurodeployError, match=r"/left/events.*/right/events.*--dataset"):
        nd.read_events(two)
    monkeypatch.setitem(sys.modules, "rosbags.rosbag1", None)
    with pytest.raises(nd.NeurodeployError, match="extra 'ros'"):
        nd.read_events(one)


def test_dsecs_blosc_is_read_or_the_extra_is_named(tmp_path, monkeypatch):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        for key in "txyp":
            values = EVENTS[key] - 5_000_000 if key == "t" else EVENTS[key]
            file.create_dataset(f"events/{key}", data=values, **hdf5plugin.Blosc("zstd"))
        file["t_offset"], file["ms_to_idx"] = 5_000_000, np.arange(30)
    h5py.h5z.unregister_filter(hdf5plugin.BLOSC_ID)  # as in a process that has not imported it
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "hdf5plugin", None)
        with pytest.raises(nd.NeurodeployError, match="extra 'hdf5'"):
            nd.read_events(path)
    np.testing.assert_array_equal(nd.read_events(path), EVENTS)
