import numpy as np

from occfast.data.ycb.backdrop import backdrop_views, dead_leaves


def test_the_spectrum_falls_as_that_of_natural_images():
    grey = dead_leaves().mean(-1)
    power = np.abs(np.fft.fft2(grey - grey.mean())) ** 2
    frequencies = np.fft.fftfreq(512, 1 / 512)
    rings, band = np.rint(np.hypot(frequencies, frequencies[:, None])), np.arange(8, 128, 4)
    slope = np.polyfit(np.log(band), np.log([power[rings == ring].mean() for ring in band]), 1)[0]
    assert -2.5 < slope < -1.5


def test_the_backdrop_lies_behind_the_target():
    """At 2.5 m, the disparity is 320 * tan(atan(0.034 / 2.5) - atan(0.034 / 0.438)) = -20.5 pixels."""
    left, right = backdrop_views().astype(int)[:, 40:90]
    mismatch = {shift: np.abs(left[:, 40:70] - right[:, 40 - shift : 70 - shift]).mean() for shift in range(-30, 30)}
    assert min(mismatch, key=mismatch.get) in (-21, -20)
