"""How noisy a curve is, from what a flexible fit leaves of it.

The fit is a trend plus sigmoids. It serves only to tell noise from shape: no transition is read from it. Here x runs
from 0 to 1 and y has a range of 1. The parameters are the level, the trend's size and bend, and then each sigmoid's
size, centre and log width.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.optimize import leastsq
from scipy.special import expit

from folscope.analysis.detector.points import Points

_MOST_SIGMOIDS = 8
_PENALTY = 7.0  # for each sigmoid, on top of BIC's 3 ln n, since its place is searched for
_FAINTEST_NOISE = 2e-3  # without it, a smooth curve would take any number of sigmoids
_ENOUGH_POINTS = 66
_SHARE_OF_ERROR = 0.5  # points that share their test examples share the rest of their standard error too
_ZIGZAG = 1.3  # about what makes it the deviation of independent noise
_REACH = 2.0  # in points, at least
_WIDEST, _MOST_BEND = 0.15, 30.0
_CORRELATIONS = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.58, 0.66, 0.73, 0.8, 0.85, 0.9, 0.94, 0.97])
_UNEVEN_PENALTY = 6.0
# Noise that both follows the curve's level and wanders slowly could pass for the curve itself.
_MOST_WHEN_FOLLOWING = 0.7
_FEWEST_SPANS = 5  # a wander that lasts over a fifth of the curve is its shape, not noise


@dataclass(frozen=True)
class Noise:
    """AR(1) noise, with a standard deviation of `scale` at each point, or in proportion to it."""

    correlation: float
    scale: np.ndarray

    def whiten(self, values: np.ndarray) -> np.ndarray:
        white = values / self.scale
        if self.correlation:
            white[..., 1:] = (white[..., 1:] - self.correlation * white[..., :-1]) / math.sqrt(1 - self.correlation**2)
        return white

    def covariance(self) -> np.ndarray:
        places = np.arange(len(self.scale))
        return self.correlation ** abs(places[:, None] - places) * np.outer(self.scale, self.scale)

    def within(self, part: slice) -> "Noise":
        return Noise(self.correlation, self.scale[part])


@dataclass(frozen=True)
class _Fit:
    parameters: np.ndarray
    noise: Noise
    score: float  # −2 ln likelihood, with the penalties

    @property
    def sigmoids(self) -> int:
        return len(self.parameters) // 3 - 1


def noise_of(points: Points) -> Noise:
    """Estimate a curve's noise, in the units of its values."""
    height = np.ptp(points.y)
    x = (points.x - points.x[0]) / np.ptp(points.x)
    y = (points.y - points.y.min()) / height
    fitter = _Fitter(x, y, _profiles(x, y, points))
    noise = fitter.unbiased_noise(fitter.best())
    # On a short curve the fit can pass through noisy points. Its noise is no less than the points' own zigzag,
    # nor than a floor that rises as they thin out.
    floor = _FAINTEST_NOISE * max(1, (_ENOUGH_POINTS / len(x)) ** 2)
    scale = height * np.maximum(noise.scale, _ZIGZAG * _zigzag(y)).clip(floor)
    if points.errors is not None:  # an accuracy of 0 or 1 has none, so its neighbours' count too
        scale = np.maximum(scale, _SHARE_OF_ERROR * ndimage.maximum_filter1d(points.errors, 5))
    return Noise(noise.correlation, scale)


def _zigzag(y: np.ndarray) -> np.ndarray:
    """Measure how far the points nearby stand out from both their neighbours. A steady rise or fall has none."""
    squares = (y - ndimage.median_filter(y, 3, mode="nearest")) ** 2
    return np.sqrt(ndimage.gaussian_filter1d(squares, max(_REACH, len(y) / 16)))


class _Profiles(NamedTuple):
    """The ways in which the noise's size may vary along the curve. The first is not at all."""

    sizes: np.ndarray  # [profile, point]
    follows_values: np.ndarray  # [profile]


def _profiles(x: np.ndarray, y: np.ndarray, points: Points) -> _Profiles:
    by_step = [np.exp(growth * x) for growth in (0, -4, -3, -2, -1, 1, 2, 3, 4)]
    # A model's loss on a fixed set is smooth at first, and turns rough once the learning rate is high.
    by_step += [calm + expit((x - at) / 0.04) for at in np.linspace(0.2, 0.9, 8) for calm in (0.02, 0.06, 0.2)]
    level = ndimage.gaussian_filter1d(y, max(1, len(y) / 50), mode="nearest")
    signals = [level, 1 - level]
    if points.errors is not None and points.errors.max() > 0:
        signals.append(points.errors / points.errors.max())
    by_value = [(calm + signal.clip(0)) ** power for signal in signals for calm in (0.01, 0.1) for power in (0.5, 1)]
    if points.counts.max() > 1:  # a mean of more measurements is steadier
        by_step += [profile / np.sqrt(points.counts) for profile in by_step]
        by_step += [np.maximum(points.counts, least) ** -power for power in (0.25, 0.5) for least in (1, 4, 16)]
        by_value += [profile / np.sqrt(points.counts) for profile in by_value]
    by_value += [_roughness(x, y, reach) for reach in (len(y) / 40, len(y) / 16) if reach >= 2]
    return _Profiles(np.array(by_step + by_value), np.arange(len(by_step + by_value)) >= len(by_step))


def _roughness(x: np.ndarray, y: np.ndarray, reach: float) -> np.ndarray:
    """Measure how far the points nearby lie from the line through their neighbours."""
    between = y[:-2] + (y[2:] - y[:-2]) * (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
    squares = np.pad((y[1:-1] - between) ** 2, 1, mode="edge")
    return np.sqrt(ndimage.gaussian_filter1d(squares, reach) + _FAINTEST_NOISE**2)


def _trend(x: np.ndarray, bend: float) -> np.ndarray:
    """Return a trend from 0 to 1: a straight line with no bend, and a power law of the step with any other."""
    bend = min(_MOST_BEND, max(-_MOST_BEND, bend)) or 1e-9
    return np.expm1(-bend * x) / math.expm1(-bend)


class _Terms(NamedTuple):
    """What the residuals and their gradient share."""

    trend: np.ndarray  # [point]
    log_widths: np.ndarray  # [sigmoid, 1]
    z: np.ndarray  # [sigmoid, point]: the distance from its centre, in widths
    sigmoids: np.ndarray


class _Fitter:
    def __init__(self, x: np.ndarray, y: np.ndarray, profiles: _Profiles) -> None:
        self.x, self.y, self.profiles = x, y, profiles
        self.log_widths = math.log(0.15 * np.diff(x).min()), math.log(_WIDEST)
        self._last: tuple[bytes, _Terms] | None = None
        self.variances, self.inverse_variances = profiles.sizes**2, profiles.sizes**-2.0
        self.penalty = 3 * math.log(len(x)) + _PENALTY
        places = np.union1d(np.linspace(0, 1, 41)[1:-1], (x[1:] + x[:-1])[:: max(1, len(x) // 60)] / 2)
        self.starts = np.array([(place, math.log(width)) for place in places for width in (0.004, 0.01, 0.025, 0.06)])
        self.shapes = expit((x - self.starts[:, :1]) / np.exp(self.starts[:, 1:]))  # [start, point]

    def _terms(self, parameters: np.ndarray) -> _Terms:
        """Compute the terms, and keep the last: the optimiser asks for residuals and then a gradient at one point."""
        key = parameters.tobytes()
        if self._last is None or self._last[0] != key:
            log_widths = np.minimum(np.maximum(parameters[5::3, None], self.log_widths[0]), self.log_widths[1])
            z = (self.x - parameters[4::3, None]) / np.exp(log_widths)
            self._last = key, _Terms(_trend(self.x, float(parameters[2])), log_widths, z, expit(z))
        return self._last[1]

    def _residuals(self, parameters: np.ndarray) -> np.ndarray:
        terms = self._terms(parameters)
        return parameters[0] + parameters[1] * terms.trend + parameters[3::3] @ terms.sigmoids - self.y

    def _gradient(self, parameters: np.ndarray) -> np.ndarray:
        """Return the residuals' gradient, [parameter, point]."""
        trend, log_widths, z, sigmoids = self._terms(parameters)
        rows = np.empty((len(parameters), len(self.x)))
        rows[0], rows[1], rows[3::3] = 1, trend, sigmoids
        rows[2] = parameters[1] * (_trend(self.x, float(parameters[2]) + 1e-5) - trend) / 1e-5
        slopes = parameters[3::3, None] * sigmoids * (sigmoids - 1)
        rows[4::3] = slopes / np.exp(log_widths)
        rows[5::3] = slopes * z * (abs(log_widths - parameters[5::3, None]) < 1e-8)  # none where it is clipped
        return rows

    def _pull(self, parameters: np.ndarray) -> np.ndarray:
        """Weight a faint pull towards the present values, which keeps unseen parameters from drifting."""
        return 1 / np.array([10, 3, 10, *[1, 0.3, 1] * (len(parameters) // 3 - 1)])

    def _descended(self, start: np.ndarray, noise: Noise) -> np.ndarray:
        pull = self._pull(start)
        prior_rows = np.diag(pull)

        @lru_cache(1)  # scipy asks at the start up to three times
        def residuals(key: bytes) -> np.ndarray:
            parameters = np.frombuffer(key)
            return np.concatenate([noise.whiten(self._residuals(parameters)), pull * (parameters - start)])

        @lru_cache(1)
        def jacobian(key: bytes) -> np.ndarray:
            return np.concatenate([noise.whiten(self._gradient(np.frombuffer(key))), prior_rows], axis=1)

        parameters = leastsq(
            lambda p: residuals(p.tobytes()).copy(),
            start,
            Dfun=lambda p: jacobian(p.tobytes()).copy(),
            col_deriv=True,
            full_output=True,
            ftol=1e-4,
            maxfev=25,
        )[0]
        parameters[5::3] = self._terms(parameters).log_widths[:, 0]
        return parameters

    def _scored(self, parameters: np.ndarray) -> _Fit:
        """Score these parameters under the noise that best explains their residuals."""
        count, left = len(self.x), self._residuals(parameters)
        mean_squares = self.inverse_variances @ left**2 / count  # [profile]
        variances = mean_squares[:, None] * self.variances + _FAINTEST_NOISE**2  # [profile, point]
        scales = np.sqrt(variances)
        weights, rho = 1 / scales, _CORRELATIONS[:, None]
        neighbours = (weights[:, 1:] * weights[:, :-1]) @ (left[1:] * left[:-1])
        precisions = weights**2
        squares = precisions @ left**2 - 2 * rho * neighbours + rho**2 * (precisions[:, 1:-1] @ left[1:-1] ** 2)
        free = max(1, count - len(parameters) // 3)  # on a short curve, a sigmoid can pass through noisy points
        innovations = squares / free + _FAINTEST_NOISE**2 * precisions.mean(1)  # [correlation, profile]
        scores = count * np.log(innovations) + 2 * np.log(scales).sum(1) - np.log(1 - rho**2)
        scores[:, 1:] += _UNEVEN_PENALTY
        scores[count * (1 - _CORRELATIONS) < _FEWEST_SPANS] = np.inf
        scores[(rho > _MOST_WHEN_FOLLOWING) & self.profiles.follows_values] = np.inf
        row, column = np.unravel_index(scores.argmin(), scores.shape)
        score = scores[row, column] + self.penalty * (len(parameters) // 3 - 1)
        return _Fit(parameters, Noise(_CORRELATIONS[row], scales[column]), score)

    def _settled(self, start: np.ndarray, noise: Noise) -> _Fit:
        fit = self._scored(self._descended(start, noise))
        return self._scored(self._descended(fit.parameters, fit.noise))

    def _grown(self, fit: _Fit, noise: Noise) -> _Fit:
        """Add the one sigmoid that explains most of the residuals."""
        linear = [0, 1, *range(3, len(fit.parameters), 3)]
        basis = noise.whiten(self._gradient(fit.parameters)[linear])
        shapes, y = noise.whiten(self.shapes), noise.whiten(self.y)
        span = np.linalg.qr(basis.T)[0]
        explained, squares = shapes @ span, np.vecdot(shapes, shapes)
        lengths = squares - np.vecdot(explained, explained) + 1e-3 * squares.mean() / len(y)
        best = int(((shapes @ y - explained @ (y @ span)) ** 2 / lengths).argmax())
        start = np.concatenate([fit.parameters, [0], self.starts[best]])
        start[[*linear, -3]] = np.linalg.lstsq(np.vstack([basis, shapes[best]]).T, y, rcond=1e-4)[0]
        return self._settled(start, noise)

    def best(self) -> _Fit:
        """Add sigmoids until three in a row do not pay their penalty, and return the best fit."""

        def lowest(*fits: _Fit) -> _Fit:
            return min(fits, key=lambda fit: fit.score)

        def plain(fit: _Fit) -> Noise:
            return Noise(0.0, np.full(len(self.x), np.sqrt((fit.noise.scale**2).mean())))

        trends = [np.array([self.y[0], self.y[-1] - self.y[0], bend]) for bend in (0.1, 5.0)]
        best = fit = lowest(*(self._settled(start, Noise(0.0, np.full(len(self.x), 0.1))) for start in trends))
        for _ in range(min(_MOST_SIGMOIDS, (len(self.x) - 4) // 5)):
            # Steps that are not yet fitted look like noise, so each is also sought as if the noise were plain.
            is_plain = fit.noise.correlation == 0 and np.ptp(fit.noise.scale) == 0
            noises = [fit.noise] if is_plain else [plain(fit), fit.noise]
            fit = lowest(*(self._grown(fit, noise) for noise in noises))
            best = lowest(best, fit)
            if fit.sigmoids >= best.sigmoids + 3:
                break
        return best

    def unbiased_noise(self, fit: _Fit) -> Noise:
        """Average the noise over correlations by restricted likelihood, since the fit has used up some of it."""
        gradient, left = self._gradient(fit.parameters), self._residuals(fit.parameters)
        free = max(1, len(self.x) - len(gradient))
        scores, variances = [], []
        for rho in _CORRELATIONS:
            noise = Noise(rho, fit.noise.scale)
            rows, white = noise.whiten(gradient), noise.whiten(left)
            inverse = np.linalg.inv(rows @ rows.T + np.diag(self._pull(fit.parameters) ** 2))
            variance = max(1e-6, white @ white - rows @ white @ inverse @ rows @ white) / free
            log_determinant = (len(self.x) - 1) * math.log(1 - rho**2) - np.linalg.slogdet(inverse)[1]
            scores.append(free * math.log(variance) + log_determinant)
            variances.append(variance * (1 - rho**2))
        prior = np.gradient(_CORRELATIONS) * (1 - _CORRELATIONS)
        weights = np.exp((min(scores) - np.array(scores)) / 2) * prior
        correlation = float(np.average(_CORRELATIONS, weights=weights))
        deviation = math.sqrt(np.average(variances, weights=weights) / (1 - correlation**2))
        return Noise(correlation, np.maximum(deviation * fit.noise.scale, _FAINTEST_NOISE))
