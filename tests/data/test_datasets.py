"""Data sets and DataLoaders, as their owners hold them."""

import itertools
import random
from dataclasses import dataclass, replace

import numpy as np
import pytest
import tonic
import torch
from tonic import transforms
from torch import nn
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler, TensorDataset

import neurodeploy as nd
from neurodeploy.events.arrays import ReadOptions, as_events, with_sensor
from neurodeploy.program import data_for

X = torch.arange(36.0).reshape(6, 3, 2)
Y = torch.tensor([0, 0, 1, 1, 0, 1])
SET = TensorDataset(X, Y)


def pairs(program, source, y=None):
    batches = data_for(program, source, y).batches()
    return [(a.tolist(), b.tolist()) for x, y in batches for a, b in zip(x, y, strict=True)]


def expected(rows=range(6), y=Y):
    return [(X[row].tolist(), y[row].tolist()) for row in rows]


def time_first(items):
    xs, ys = zip(*items, strict=True)
    return torch.stack(xs, 1), torch.stack(ys, ys[0].ndim // 2)


class Iterated(torch_data.IterableDataset):
    def __iter__(self):
        return iter(SET)


def test_only_the_samplers_samples_are_validated(pair):
    ones = TensorDataset(torch.tensor([1.0, 0]).expand(4, 3, 2), torch.tensor([0, 0, 1, 1]))
    result = nd.validate(pair, DataLoader(ones, sampler=SubsetRandomSampler([0, 1])))
    assert (result.samples, result.fixed_score) == (2, 100)


@pytest.mark.parametrize("collate", [None, time_first])
def test_a_loader_gives_what_its_owner_would_get(pair, collate):
    def loader(**options):
        return DataLoader(SET, collate_fn=collate, **options)

    assert pairs(pair, loader(sampler=[4, 1, 4], batch_size=2)) == expected([4, 1, 4])
    assert pairs(pair, loader(batch_size=4, drop_last=True)) == expected(range(4))
    assert pairs(pair, loader(batch_sampler=[[5], [0, 2]])) == expected([5, 0, 2])
    state = torch.get_rng_state()
    shuffled = pairs(pair, loader(shuffle=True))
    assert shuffled == pairs(pair, loader(shuffle=True)) != sorted(shuffled) == expected()
    assert torch.equal(state, torch.get_rng_state())


def test_a_collate_function_may_change_or_drop_samples(pair):
    def zeroed(items):
        return torch.stack([x for x, _ in items]), torch.zeros(len(items), dtype=int)

    def filtered(items):
        return torch_data.default_collate([item for item in items if item[0][0, 0] != 6])

    assert pairs(pair, DataLoader(SET, 2, collate_fn=zeroed)) == expected(y=0 * Y)
    assert pairs(pair, DataLoader(SET, 4, collate_fn=filtered)) == expected([0, 2, 3, 4, 5])


COLLATES = {
    "stacked time first": time_first,
    "tonic": tonic.collation.PadTensors(),
    "tonic time first": tonic.collation.PadTensors(batch_first=False),
    "a list": list,
    "two tuples": lambda items: tuple(zip(*items, strict=True)),
    "two lists": lambda items: list(zip(*items, strict=True)),
    "a dictionary": lambda items: dict(zip(("input", "label"), time_first(items), strict=True)),
}


@pytest.mark.parametrize("name", COLLATES)
@pytest.mark.parametrize("size", [1, 2, 3, 4, 8])  # 3 is also the number of steps
def test_the_batch_axis_is_found(pair, name, size):
    for source in SET, Iterated():
        assert pairs(pair, DataLoader(source, size, collate_fn=COLLATES[name])) == expected()


@pytest.mark.parametrize("name", ["stacked time first", "tonic", "tonic time first"])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_labels_for_each_step_follow_their_samples(pair, name, size):
    loader = DataLoader(TensorDataset(X, -X), size, collate_fn=COLLATES[name])
    assert pairs(pair, loader) == expected(y=-X)


def test_unlabelled_batches_with_time_first(pair):
    loader = DataLoader(X, 3, collate_fn=lambda items: torch.stack(items, 1))
    np.testing.assert_array_equal(data_for(pair, loader).whole()[0], X)


@pytest.mark.slow
def test_a_loaders_workers_are_used(pair):
    def by_worker(items):
        return time_first(items)[0], [torch_data.get_worker_info().id] * len(items)

    loader = DataLoader(SET, 2, collate_fn=by_worker, num_workers=2, multiprocessing_context="fork")
    assert pairs(pair, loader) == expected(y=np.array([0, 0, 1, 1, 0, 0]))


ITERABLES = {
    "an IterableDataset": Iterated,
    "in a loader": lambda: DataLoader(Iterated(), 3),
    "in a loader that makes no batches": lambda: DataLoader(Iterated(), None),
    "a generator": lambda: (item for item in SET),
    "a list of pairs": lambda: list(SET),
    "a list of dictionaries": lambda: [{"x": x, "y": y} for x, y in SET],
    "a dictionary": lambda: {"x": X, "y": Y},
    "a list of batches": lambda: list(DataLoader(SET, 4)),
    "batches with time first": lambda: iter(DataLoader(SET, 2, collate_fn=time_first)),
}


@pytest.mark.parametrize("name", ITERABLES)
def test_an_iterable(pair, name):
    assert pairs(pair, ITERABLES[name]()) == expected()


def test_a_layout_that_nothing_shows_is_asked_about(pair):
    for batches in iter(DataLoader(SET, 3, collate_fn=time_first)), [X, X]:
        with pytest.raises(nd.NeurodeployError, match="batch_size"):
            data_for(pair, batches)


def test_an_endless_or_spent_iterable_is_refused(pair, monkeypatch):
    monkeypatch.setattr("neurodeploy.data.loaders.MAX_SAMPLES", 50)
    for source, said in (itertools.cycle(SET), "islice"), (iter([]), "once"), (3, "no samples"):
        with pytest.raises(nd.NeurodeployError, match=said):
            data_for(pair, source)


def test_a_limit_loads_only_the_samples_that_it_takes(pair):
    seen = []

    def collate(items):
        seen.extend(items)
        return time_first(items)

    labels = torch.arange(1000) // 500
    loader = DataLoader(TensorDataset(torch.ones(1000, 3, 2), labels), 8, collate_fn=collate)
    assert data_for(pair, loader).few(10, 10**6).whole()[1].tolist() == [0] * 5 + [1] * 5
    assert len(seen) == 11


def test_classes_with_names_are_numbered_in_sorted_order(pair):
    names = ["cat", "cat", "dog", "dog", "cat", "dog"]
    named = list(zip(X, names, strict=True))
    for y in names, np.array(names), np.array(names, "S"), np.array(names, object):
        assert pairs(pair, X, y) == pairs(pair, list(X), y) == expected()
    for source in (
        named,
        Subset(named, range(6)),
        DataLoader(named, 4, collate_fn=COLLATES["two lists"]),
    ):
        assert pairs(pair, source) == expected()
    for dogs in Subset(named, [2, 3]), DataLoader(named, sampler=[2, 3], collate_fn=list):
        assert pairs(pair, dogs) == expected([2, 3])
    assert pairs(pair, X, ["2", "2", "10", "10", "2", "10"]) == expected(y=2 + 8 * Y)
    assert "cat is 0, dog is 1" in data_for(pair, X, names).notes()[0]
    assert data_for(pair, X, ["\x1b]0;a\x07"] * 6).notes()[0].isprintable()
    with pytest.raises(nd.NeurodeployError, match="only some of its classes"):
        pairs(pair, Subset([*named, (X[0], 0)], range(7)))


@dataclass
class OneEvent:
    place: tuple
    transform: object = None
    sensor_size: tuple = (8, 8, 2)

    def __len__(self):
        return 1

    def __getitem__(self, index):
        events = np.array([(*self.place, 0, 1)], tonic.datasets.NMNIST.dtype)
        return self.transform(events) if self.transform else events, 0


def pixel(program, dataset, **options):
    x, _ = data_for(program, dataset, None, ReadOptions(**options)).whole()
    return np.argwhere(x[0, 0, 0].T).tolist()[0]


def halved(events):
    for key in "xy":
        events[key] //= 2
    return events


HALF = transforms.Downsample(spatial_factor=0.5)
WRAPPERS = {
    "none": lambda inner, folder: inner,
    "Subset": lambda inner, folder: Subset(inner, [0]),
    "ConcatDataset": lambda inner, folder: torch_data.ConcatDataset([inner, inner]),
    "memory": lambda inner, folder: tonic.MemoryCachedDataset(Subset(inner, [0])),
    "disk": lambda inner, folder: tonic.DiskCachedDataset(inner, folder),
    "loader": lambda inner, folder: DataLoader(inner, collate_fn=list),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    "place, transform, wanted",
    [
        ((3, 3), None, [1, 1]),
        ((7, 7), HALF, [3, 3]),
        ((7, 7), transforms.Downsample(spatial_factor=(0.5, 1)), [3, 3]),
        ((7, 7), transforms.Downsample(sensor_size=(8, 8, 2), target_size=(4, 4)), [3, 3]),
        ((5, 5), transforms.CenterCrop((8, 8, 2), 4), [3, 3]),
        ((7, 7), transforms.Compose([transforms.TimeAlignment(), HALF]), [3, 3]),
        ((3, 3), lambda events: events[events["t"] < 1000], [1, 1]),
    ],
)
def test_events_are_scaled_once(square, wrapper, place, transform, wanted, tmp_path):
    assert pixel(square, WRAPPERS[wrapper](OneEvent(place, transform), tmp_path)) == wanted


def test_a_wrappers_own_transform_counts(square):
    assert pixel(square, tonic.MemoryCachedDataset(OneEvent((7, 7)), transform=HALF)) == [3, 3]


def test_a_size_that_cannot_be_known_is_asked_for(square, monkeypatch):
    @dataclass
    class Own:
        dataset: object

        def __len__(self):
            return 1

        def __getitem__(self, index):
            return halved(self.dataset[index][0]), 0

    for dataset in OneEvent((7, 7), halved), OneEvent((7, 7), HALF, None), Own(OneEvent((7, 7))):
        with pytest.raises(nd.NeurodeployError, match="--sensor"):
            pixel(square, dataset)
        assert pixel(square, dataset, sensor="4x4") == [3, 3]
    monkeypatch.setattr(halved, "target_size", (4, 4), raising=False)
    assert pixel(square, OneEvent((7, 7), halved)) == [3, 3]


def test_events_that_carry_their_sensor_keep_it(square):
    events = with_sensor(as_events(OneEvent((3, 3))[0][0]), (8, 8))
    assert pixel(square, [events]) == pixel(square, iter([(events, 0)])) == [1, 1]


def test_a_set_of_one_dimension(echo):
    program = nd.compile(nn.Sequential(*echo(8)), torch.zeros(1, 8), bin="1ms", sensor="8x1")
    events = np.array([(0, 5, 1), (1000, 2, 1)], tonic.datasets.SHD.dtype)
    dataset = Subset([(events, 5)], [0])
    dataset.sensor_size = (16, 1, 1)
    assert np.argwhere(data_for(program, dataset).whole()[0][0]).tolist() == [[0, 2], [1, 1]]


def test_images_come_in_batches_too(pair):
    coded = replace(pair, settings=replace(pair.settings, coding="phase", steps=3))
    images = TensorDataset(X[:, 0] / 36, Y)
    wanted = pairs(coded, *images.tensors)
    assert len(wanted) == 6 and np.shape(wanted[0][0]) == (3, 2)
    stacked = DataLoader(images, 3, collate_fn=lambda items: torch_data.default_collate(items))
    for source in images, iter(images), stacked, list(DataLoader(images, 2)):
        assert pairs(coded, source) == wanted


def test_a_set_that_reuses_its_buffer_or_gives_only_batches(pair):
    class Reusing(TensorDataset):
        buffer = torch.zeros(3, 2)

        def __getitem__(self, index):
            return self.buffer.copy_(X[index]), Y[index]

    class InBatches(torch_data.Dataset):
        def __getitems__(self, indices):
            return [SET[index] for index in indices]

    for dataset in Reusing(X), InBatches():
        assert pairs(pair, DataLoader(dataset, sampler=range(6))) == expected()


def test_all_the_samples_and_labels_as_one_pair(pair):
    for source in (X, Y), next(iter(DataLoader(SET, 6))), {"data": X, "labels": Y}, (list(X), Y):
        assert pairs(pair, source) == expected()
    assert pairs(pair, (X, X[..., :1])) == expected(y=X[..., :1])
    assert pairs(pair, [[X[0], Y[0]], [X[1], Y[1]]]) == expected([0, 1])
    assert len(data_for(pair, [X[0], X[1, :2]])) == 2  # two samples, and no labels


@pytest.mark.parametrize("options", [{}, {"coding": "phase", "steps": 3}])
def test_a_flat_input_takes_the_frames_that_it_stands_for(echo, options):
    model, rng = nn.Sequential(*echo(6)), np.random.default_rng(0)
    x = rng.integers(2, size=(4, 1, 2, 3) if options else (4, 5, 1, 2, 3)).astype("f4")
    with pytest.raises(nd.NeurodeployError, match="--frame 3x2"):
        nd.compile(model, torch.zeros(1, 6), **options).run(x)
    program = nd.compile(model, torch.zeros(1, 6), frame="3x2", **options)
    flat, dataset = x.reshape(*x.shape[:-3], 6), TensorDataset(torch.tensor(x), Y[:4])
    np.testing.assert_array_equal(program.run(x).raw, program.run(flat).raw)
    for source in dataset, iter(dataset), iter(DataLoader(dataset, 2)), (x, Y[:4]):
        assert pairs(program, source) == pairs(program, flat, Y[:4])
    with pytest.raises(nd.NeurodeployError, match="shape"):
        program.run(x.swapaxes(-1, -2))


def test_a_folder_without_samples_moves_no_class(square, tmp_path):
    def labels(*names):
        for name in names:
            (tmp_path / names[0] / name).mkdir(parents=True)
            if name != "cache":
                np.save(tmp_path / names[0] / name / "a.npy", OneEvent((1, 1))[0][0])
        return data_for(square, tmp_path / names[0]).whole()[1].tolist()

    assert labels("2", "10", "cache") == [2, 10]
    assert labels("bee", "cache", "dog") == [0, 2]


@pytest.mark.parametrize("generator", ["torch", "numpy", "random", "its own"])
def test_a_random_transform_gives_the_same_samples_in_every_pass(pair, generator):
    draw = {
        "torch": lambda: torch.rand(()).item(),
        "numpy": np.random.rand,
        "random": random.random,
        "its own": np.random.default_rng(0).random,
    }[generator]

    class Augmented(TensorDataset):
        def __getitem__(self, index):
            return X[index, : 1 + int(3 * draw())] * draw(), Y[index]

    before = random.getstate(), torch.get_rng_state().tolist()
    data = data_for(pair, DataLoader(Augmented(X)))
    assert pairs(pair, data) == pairs(pair, data)
    assert len({x[0][1] / X[i, 0, 1].item() for i, (x, _) in enumerate(pairs(pair, data))}) == 6
    assert before == (random.getstate(), torch.get_rng_state().tolist())
    training = data_for(pair, Augmented(X), split="train")
    assert pairs(pair, training) != pairs(pair, training)


def test_a_transform_that_changes_the_unit_of_time_is_refused(square):
    with pytest.raises(nd.NeurodeployError, match="Drop time_factor"):
        pixel(square, OneEvent((3, 3), transforms.Downsample(time_factor=1e-3)))
