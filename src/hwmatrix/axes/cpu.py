"""The `cpu` axis. The models and their features are in `isa`."""

from hwmatrix.axes.axis import Axis, Parts
from hwmatrix.isa.cpu import parse_cpu
from hwmatrix.isa.features import parse_feature

CPU_AXIS = Axis(
    name="cpu",
    title="CPU",
    noun="the CPU",
    canonical=lambda text: parse_cpu(text).name,
    default="host",
    parts=Parts(parse=parse_feature, of=lambda value: parse_cpu(value).features),
)
