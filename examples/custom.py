"""Two stages of one's own, which custom.toml runs."""

from numba import cuda


def plants(pixel, margin: int = 20):
    """True where green stands out from red and blue."""
    b, g, r = pixel
    return 2 * g - r - b > margin


@cuda.jit
def pixelate(image, out, size: int = 16):
    """Each square takes the colour of its first pixel."""
    x, y = cuda.grid(2)
    size = max(size, 1)
    if y < out.shape[0] and x < out.shape[1]:
        for c in range(out.shape[2]):
            out[y, x, c] = image[y - y % size, x - x % size, c]


def pixelate_on_cpu(image, size):
    size = max(size, 1)
    squares = image[::size, ::size].repeat(size, 0).repeat(size, 1)
    return squares[: image.shape[0], : image.shape[1]]
