"""Every operation, by its `op`."""

from stages import color, levels, linear, morphology
from stages.stage import Stage

_KINDS: list[type[Stage]] = [
    color.Hsv,
    color.Gray,
    color.Bgr,
    levels.InRange,
    levels.Threshold,
    levels.Convert,
    morphology.Erode,
    morphology.Dilate,
    morphology.Open,
    morphology.Close,
    morphology.Gradient,
    morphology.Tophat,
    morphology.Blackhat,
    linear.Convolve,
    linear.Gaussian,
    linear.Box,
]
STAGES = {kind.op: kind for kind in _KINDS}
