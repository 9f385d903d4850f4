"""A curve as a trend plus sigmoids, under noise that is correlated and may grow or shrink along it.

Here x runs from 0 to 1 and y has a range of 1. The parameters are the level, the trend's size and bend,
and then each sigmoid's size, centre and log width.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import leastsq
from scipy.special import expit

MOST_SIGMOIDS = 8
_PENALTY = 7.0  # for each sigmoid, on top of BIC's 3 ln n, since its place is searched for
_FAINTEST_NOISE = 2e-3  # where the curve is calmest. Without it a smooth curve would take any number of sigmoids
_WIDEST, _MOST_BEND = 0.15, 30.0
_CORRELATIONS = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.58, 0.66, 0.73, 0.8, 0.85, 0.9, 0.94, 0.97])
_GROWTHS = np.array([0, -4, -3, -2, -1, 1, 2, 3, 4])
_UNEVEN_PENALTY = 6.0
_FEWEST_SPANS = 5  # a wander that lasts over a fifth of the curve is its shape, not noise


@dataclass(frozen=True)
class Noise:
    """AR(1), with a standard deviation in proportion to `scale`."""

    correlation: float
    scale: np.ndarray

    def whiten(self, values: np.ndarray) -> np.ndarray:
        scaled = values / self.scale
        white = scaled.copy()
        white[..., 1:] -= self.correlation * scaled[..., :-1]
        white[..., 0] *= math.sqrt(1 - self.correlation**2)
        return white


@dataclass(frozen=True)
class Fit:
    parameters: np.ndarray
    noise: Noise
    score: float  # −2 ln likelihood, with the penalties


def _trend(x: np.ndarray, bend: float) -> np.ndarray:
    """From 0 to 1. It is a straight line with no bend, and a power law of the step with any other."""
    bend = min(_MOST_BEND, max(-_MOST_BEND, bend)) or 1e-9
    return np.expm1(-bend * x) / math.expm1(-bend)


class Fitter:
    def __init__(self, x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> None:
        self.x, self.y = x, y
        self.narrowest = 0.15 * np.diff(x).min()
        self._penalty = 3 * math.log(len(x)) + _PENALTY
        scales = [growth * x for growth in _GROWTHS]
        # A model's loss on a fixed set is smooth at first, and turns rough once the learning rate is high.
        scales += [
            np.log(calm + expit((x - at) / 0.04)) for at in np.linspace(0.2, 0.9, 8) for calm in (0.02, 0.06, 0.2)
        ]
        if counts.max() > 1:
            scales += [-power * np.log(np.maximum(counts, least)) for power in (0.25, 0.5) for least in (1, 4, 16)]
        self._scales = np.exp([scale - scale.mean() for scale in scales])
        places = np.union1d(np.linspace(0, 1, 41)[1:-1], (x[1:] + x[:-1])[:: max(1, len(x) // 60)] / 2)
        self._starts = np.array([(place, math.log(width)) for place in places for width in (0.004, 0.01, 0.025, 0.06)])
        self._shapes = expit((x - self._starts[:, :1]) / np.exp(self._starts[:, 1:]))

    def widths(self, parameters: np.ndarray) -> np.ndarray:
        return np.exp(np.clip(parameters[5::3, None], math.log(self.narrowest), math.log(_WIDEST)))

    def curve(self, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        sigmoids = expit((x - parameters[4::3, None]) / self.widths(parameters))
        return parameters[0] + parameters[1] * _trend(x, parameters[2]) + parameters[3::3] @ sigmoids

    def _gradient(self, parameters: np.ndarray) -> np.ndarray:
        rows, widths, trend = (
            np.ones((len(parameters), len(self.x))),
            self.widths(parameters),
            _trend(self.x, parameters[2]),
        )
        z = (self.x - parameters[4::3, None]) / widths
        rows[1], rows[2] = trend, parameters[1] * (_trend(self.x, parameters[2] + 1e-5) - trend) / 1e-5
        rows[3::3] = sigmoids = expit(z)
        steepness = parameters[3::3, None] * sigmoids * (1 - sigmoids)
        rows[4::3] = -steepness / widths
        rows[5::3] = -steepness * z * np.isclose(np.log(widths), parameters[5::3, None])
        return rows

    def _prior(self, parameters: np.ndarray, noise: Noise) -> np.ndarray:
        """Weights of a faint pull towards the present values, which keeps unseen parameters from drifting."""
        spread = np.array([10, 3, 10, *[1, 0.3, 1] * (len(parameters) // 3 - 1)])
        return self._deviation(parameters, noise) / spread

    def _deviation(self, parameters: np.ndarray, noise: Noise) -> float:
        squares = (noise.whiten(self.y - self.curve(parameters, self.x)) ** 2).sum()
        return math.sqrt(squares / max(1, len(self.x) - len(parameters)) + (_FAINTEST_NOISE / noise.scale.min()) ** 2)

    def _descended(self, start: np.ndarray, noise: Noise) -> np.ndarray:
        pull = self._prior(start, noise)
        found = leastsq(
            lambda p: np.concatenate([noise.whiten(self.curve(p, self.x) - self.y), pull * (p - start)]),
            start,
            Dfun=lambda p: np.hstack([noise.whiten(self._gradient(p)), np.diag(pull)]),
            col_deriv=True,
            full_output=True,
            ftol=1e-4,
            maxfev=25,
        )[0]
        found[5::3] = np.log(self.widths(found)[:, 0])
        return found

    def _scored(self, parameters: np.ndarray) -> Fit:
        """With the noise that best explains what the curve leaves."""
        left, rho = (self.y - self.curve(parameters, self.x)) / self._scales, _CORRELATIONS[:, None]
        squares = (
            (left**2).sum(1) - 2 * rho * (left[:, 1:] * left[:, :-1]).sum(1) + rho**2 * (left[:, 1:-1] ** 2).sum(1)
        )
        free = max(1, len(self.x) - len(parameters) // 3)  # on a short curve, a sigmoid can pass through noisy points
        scores = len(self.x) * np.log(squares / free + (_FAINTEST_NOISE / self._scales.min(1)) ** 2) - np.log(
            1 - rho**2
        )
        scores[:, 1:] += _UNEVEN_PENALTY
        scores[len(self.x) * (1 - _CORRELATIONS) < _FEWEST_SPANS] = np.inf
        row, column = np.unravel_index(scores.argmin(), scores.shape)
        score = scores[row, column] + self._penalty * (len(parameters) // 3 - 1)
        return Fit(parameters, Noise(_CORRELATIONS[row], self._scales[column]), score)

    def _settled(self, start: np.ndarray, noise: Noise) -> Fit:
        fit = self._scored(self._descended(start, noise))
        return self._scored(self._descended(fit.parameters, fit.noise))

    def _grown(self, fit: Fit, noise: Noise) -> Fit:
        """With the one more sigmoid that explains most of what is left."""
        linear = [0, 1, *range(3, len(fit.parameters), 3)]
        basis = noise.whiten(self._gradient(fit.parameters)[linear])
        span, shapes, y = np.linalg.qr(basis.T)[0], noise.whiten(self._shapes), noise.whiten(self.y)
        apart = shapes - shapes @ span @ span.T
        best = int(((apart @ y) ** 2 / ((apart**2).sum(1) + 1e-3 * (shapes**2).sum(1).mean() / len(y))).argmax())
        start = np.concatenate([fit.parameters, [0], self._starts[best]])
        start[[*linear, -3]] = np.linalg.lstsq(np.vstack([basis, shapes[best]]).T, y, rcond=1e-4)[0]
        return self._settled(start, noise)

    def best(self) -> Fit:
        """Sigmoids are added until three in a row do not pay their penalty, and then dropped while that pays."""
        even = Noise(0.0, self._scales[0])
        trends = [np.array([self.y[0], self.y[-1] - self.y[0], bend]) for bend in (0.1, 5.0)]
        best = fit = min((self._settled(start, even) for start in trends), key=lambda own: own.score)
        for _ in range(min(MOST_SIGMOIDS, (len(self.x) - 4) // 6)):
            # Steps that are not yet fitted look like noise, so each is also sought as if the noise were plain.
            fit = min((self._grown(fit, noise) for noise in (even, fit.noise)), key=lambda own: own.score)
            best = min(best, fit, key=lambda own: own.score)
            if len(fit.parameters) >= len(best.parameters) + 9:
                break
        while len(best.parameters) > 3:
            fewer = (np.delete(best.parameters, [at, at + 1, at + 2]) for at in range(3, len(best.parameters), 3))
            fit = min((self._settled(start, best.noise) for start in fewer), key=lambda own: own.score)
            if fit.score > best.score:
                break
            best = fit
        return best

    def covariance(self, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        """Of the parameters, and the noise's deviation at each x. Both are averaged over the correlation,
        by its restricted likelihood: the plain one understates it, as the fit has used up some of the noise."""
        gradient, left = self._gradient(fit.parameters), self.y - self.curve(fit.parameters, self.x)
        free, pull = max(1, len(self.x) - len(gradient)), np.diag(self._prior(fit.parameters, fit.noise) ** 2)
        scores, covariances, variances = [], [], []
        for rho in _CORRELATIONS:
            noise = replace(fit.noise, correlation=rho)
            rows, white = noise.whiten(gradient), noise.whiten(left)
            inverse = np.linalg.inv(rows @ rows.T + pull)
            variance = (
                max(0, white @ white - rows @ white @ inverse @ rows @ white) / free
                + (_FAINTEST_NOISE / noise.scale.min()) ** 2
            )
            scores.append(free * math.log(variance) - math.log(1 - rho**2) - np.linalg.slogdet(inverse)[1])
            covariances.append(variance * inverse)
            variances.append(variance / (1 - rho**2))
        weights = np.exp((min(scores) - np.array(scores)) / 2) * np.gradient(_CORRELATIONS) * np.sqrt(1 - _CORRELATIONS)
        deviation = math.sqrt(np.average(variances, weights=weights))
        return np.average(covariances, 0, weights), deviation * fit.noise.scale
