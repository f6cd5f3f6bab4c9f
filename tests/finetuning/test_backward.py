import os
import subprocess
import sys

import pytest

NARROW_CONVOLUTIONS = """
import torch
from neurodeploy.ir import Conv, Window
from neurodeploy.models.localizer import Localizer
from neurodeploy.finetuning.backward import _through_convolution

strides = (2, 2), (1, 2), (3, 1), (1, 2)
for channels in 1, 2, 4, 7, 8, 15:
    for size, stride in zip([(24, 24), (24, 24), (12, 13), (1, 96)], strides):
        x = torch.randn(20, channels, *size).contiguous(memory_format=torch.channels_last)
        weight = torch.randn(8, channels, 1, 1, dtype=torch.float64, requires_grad=True)
        output = torch.conv2d(x.double(), weight, None, stride)
        gradient = torch.randn(output.shape)
        output.backward(gradient.double())
        window = Window.over(x.shape[1:], (1, 1), stride, (0, 0), (1, 1))
        found = _through_convolution(Conv(weight.detach().numpy(), window), x, gradient, None)
        torch.testing.assert_close(found.double(), weight.grad, rtol=0, atol=0.01)
for width in 2, 4, 7:
    model = Localizer(10, width, 64, steps=3).to(memory_format=torch.channels_last)
    model(torch.rand(4, 3, 2, 64, 64)).sum().backward()
"""


@pytest.mark.slow
def test_narrow_convolutions_with_a_stride_leave_the_heap_whole_on_avx2():
    held = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MALLOC_CHECK_": "3"}
    command = [sys.executable, "-c", NARROW_CONVOLUTIONS]
    done = subprocess.run(command, env=os.environ | held, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
