"""Kernel calls that are bound once, and then replayed without coming back to Python.

A call from Python costs as much as a small layer does, and threads that come back for the
interpreter's lock wait for one another. So each call is a record in memory: the kernel's address,
the records that may follow it, and its arguments. One kernel walks the records.
"""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.callconv import excinfo_ptr_t

from neurodeploy.ir import Array
from neurodeploy.sim.jit import kernel
from neurodeploy.sim.lanes import intrinsic, peek, publish

BRANCHES = 8
ARGUMENT_WORDS = 96
SPINS = 2**18  # some tenths of a millisecond; after them a waiting thread gives up its core


class KernelCall(NamedTuple):
    """A kernel with its arguments, which are integers and C-contiguous arrays.

    A kernel that returns k > 0 has the calls `branch(k)` run next. They are made, and their kernels
    compiled, only when that first happens. Without `branch`, it is called again after a pause.
    """

    kernel: Any
    arguments: tuple[Any, ...]
    branch: "Callable[[int], list[KernelCall]] | None" = None


def call(function: Any, *arguments: Any) -> KernelCall:
    return KernelCall(function, arguments)


def meeting(reached: Array, thread: int, count: int) -> KernelCall:
    """Waits for all threads to reach `count`. They spin, since waking takes as long as a layer."""
    return call(_meet, reached, thread, count)


class Script:
    def __init__(self, calls: Sequence[KernelCall]) -> None:
        # The records go by their address, and keep the arrays alive.
        self._records: dict[int, tuple[Array, KernelCall]] = {}
        self._start = self._link(calls, 0)

    def run(self) -> None:
        at = self._start
        while at:
            at, choice = _replay(at)
            if not choice:
                return
            record, last = self._records[at]
            if last.branch:
                at = record[1 + choice] = self._link(last.branch(choice), int(record[1]))
            else:
                time.sleep(1e-5)

    def _link(self, calls: Sequence[KernelCall], following: int) -> int:
        for each in reversed(calls):
            kinds, words = _flattened(each.arguments)
            record = np.zeros(1 + BRANCHES + ARGUMENT_WORDS, np.int64)
            record[:2] = _address(each.kernel, kinds), following
            record[1 + BRANCHES :][: len(words)] = words
            following = record.ctypes.data
            self._records[following] = record, each
        return following


def _flattened(arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[int]]:
    """Returns the arguments' types, and their words in Numba's calling convention
    (core/callconv.py)."""
    kinds, words = list[Any](), list[int]()
    for each in arguments:
        if isinstance(each, np.ndarray):
            assert each.flags.c_contiguous
            kinds.append((each.dtype, each.ndim))
            owners = 0, 0  # a kernel counts no references
            words += *owners, each.size, each.itemsize, each.ctypes.data, *each.shape, *each.strides
        else:
            kinds.append(None)
            words.append(each)
    return tuple(kinds), words


@cache
def _address(function: Any, kinds: tuple[Any, ...]) -> int:
    signature = tuple(
        types.Array(numba.from_dtype(kind[0]), kind[1], "C") if kind else types.int64
        for kind in kinds
    )
    function.compile(signature)
    compiled = function.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def _invoke(_: Any, record: Any) -> Any:
    """Returns what the kernel returned and the record to which that leads, or raises its error.

    In every C calling convention the caller clears the arguments away, so spare ones do no harm.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        words = builder.inttoptr(args[0], word.as_pointer())

        def read(index: Any) -> Any:
            return builder.load(builder.gep(words, [index]), typ=word)

        with builder.goto_entry_block():
            result, error = builder.alloca(word), builder.alloca(excinfo_ptr_t)
        builder.store(word(0), result)
        given = [result, error, *(read(word(1 + BRANCHES + i)) for i in range(ARGUMENT_WORDS))]
        kind = ir.FunctionType(ir.IntType(32), [each.type for each in given])
        code = builder.call(builder.inttoptr(read(word(0)), kind.as_pointer()), given)
        status = context.call_conv._get_return_status(builder, code, builder.load(error))
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)
        choice = builder.load(result, typ=word)
        pair = [choice, read(builder.add(choice, word(1)))]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(types.int64, 2)(types.int64), generate


@kernel
def _replay(at: int) -> tuple[int, int]:
    """Runs the records up to one that leads nowhere, and returns it with its kernel's choice."""
    while True:
        choice, following = _invoke(at)
        if not following:
            return at, choice
        at = following


@kernel
def _meet(reached: Array, thread: int, count: int) -> int:
    publish(reached, thread, count)
    other = 0
    for _ in range(SPINS):
        other += peek(reached, other) >= count
        if other == len(reached):
            return 0
    return 1
