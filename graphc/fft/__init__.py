"""Discrete Fourier transforms, as in ``numpy.fft``. Theano's are in ``graphc.tensor.fft``."""

from graphc.tensor.numpy_fft import (
    __all__ as __all__,
    fft,
    fft2,
    fftfreq,
    fftn,
    fftshift,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ifftshift,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftfreq,
    rfftn,
)
