"""Wavelets, as lifting steps (Sweldens 1996; Daubechies and Sweldens 1998) or as filters."""

import dataclasses
import functools
import json
import math
import operator
from importlib import resources
from typing import Literal, NamedTuple

import numpy as np
import pywt

from wavejax.errors import InputError, check_choice

Mode = Literal["orthogonal", "symmetric", "periodization"]
MODES = ("orthogonal", "symmetric", "periodization")


@dataclasses.dataclass(frozen=True)
class Step:
    """One lifting step, which adds a filtered copy of one subband to the other.

    A predict step is `odd[i] += sum(taps[k] * even[i + offset + k])`. An update step is the same
    with `even` and `odd` swapped.

    Attributes:
      kind: `"predict"` or `"update"`.
      taps: The filter.
      offset: The position of the first tap, relative to the sample that is changed.
    """

    kind: Literal["predict", "update"]
    taps: tuple[float, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        check_choice("kind of step", self.kind, ("predict", "update"))
        object.__setattr__(self, "taps", tuple(float(tap) for tap in self.taps))
        if not self.taps or not all(map(math.isfinite, self.taps)):
            raise InputError(f"taps must be one or more finite numbers, got {self.taps}.")


class Filters(NamedTuple):
    """A two-channel filter bank. Coefficient `i` is `sum(taps[k] * x[start + 2 i + k])`.

    The inverse adds up the dual filters at the same positions, each times its coefficient.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    dual_low: tuple[float, ...]
    dual_high: tuple[float, ...]
    start: int

    @property
    def center(self) -> float:
        """The centre of mass of the filter of lowpass coefficient 0."""
        mass = math.fsum(self.low)
        return self.start + float(np.arange(len(self.low)) @ self.low) / mass if mass else 0.0

    @property
    def modes(self) -> tuple[Mode, ...]:
        """The border modes that these filters support, the default first."""
        is_supported: dict[Mode, bool] = {
            "symmetric": self.is_symmetric,
            "orthogonal": self.is_orthogonal,
            "periodization": True,
        }
        return tuple(filter(is_supported.__getitem__, is_supported))

    @property
    def is_orthogonal(self) -> bool:
        """Whether the bank is orthonormal to two digits, which the discrete Meyer wavelet is."""
        low = np.array(self.low)
        residuals = np.correlate(low, low, "full")[len(low) - 1 :: 2] - np.eye(1, len(low) // 2)
        mirror = low[::-1] * (-1) ** np.arange(len(low))
        return (
            np.allclose(self[:2], self[2:4])
            and any(np.allclose(self.high, sign * mirror) for sign in (1, -1))
            and max(np.abs(residuals).max(), abs(low.sum() - math.sqrt(2))) < 0.01
        )

    @property
    def is_symmetric(self) -> bool:
        """Whether the filters are whole-sample or half-sample symmetric, and biorthogonal."""
        positions = self.start + np.arange(len(self.low))

        def has_symmetry(taps: tuple[float, ...], twice_center: int, sign: int) -> bool:
            mirrored = np.interp(twice_center - positions, positions, taps, 0, 0)
            return np.allclose(taps, sign * mirrored, rtol=0, atol=1e-9)

        # The discrete Meyer wavelet mirrors too, but its taps do not invert exactly.
        product = np.correlate(self.low, self.dual_low, "full")[len(self.low) - 1 :: 2]
        return np.allclose(product[1:], 0, atol=1e-6) and any(
            all(has_symmetry(taps, *kind) for taps, kind in zip(self[:4], 2 * kinds, strict=True))
            for kinds in ([(0, 1), (2, 1)], [(1, 1), (1, -1)])
        )


@dataclasses.dataclass(frozen=True)
class Wavelet:
    """Lifting steps, then a scale. Any steps give an invertible transform.

    Attributes:
      steps: Applied in order to the even and odd samples, which become lowpass and highpass.
      scale: The final factors of the lowpass and the highpass.
      shift: `band[i]` becomes `band[i + shift]`, for each subband. Only `periodization` applies it.
      phase: 1 exchanges the roles of even and odd samples, which moves both subbands by one sample.
      mode: The border that a transform uses when it is given `mode=None`.
      filters: If given, they split the signal in place of taking its even and odd samples. That is
        how `get_wavelet` holds the wavelets for which wavejax has no steps.

    Example:
      >>> legall = Wavelet([Step("predict", [-0.5, -0.5]), Step("update", [0.25, 0.25], -1)])
      >>> len(legall.steps)
      2
    """

    steps: tuple[Step, ...]
    scale: tuple[float, float] = (1.0, 1.0)
    shift: tuple[int, int] = (0, 0)
    phase: Literal[0, 1] = 0
    mode: Mode = "symmetric"
    filters: Filters | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(self.steps))
        object.__setattr__(self, "scale", tuple(map(float, self.scale)))
        object.__setattr__(self, "shift", tuple(map(operator.index, self.shift)))
        if not all(isinstance(step, Step) for step in self.steps):
            raise InputError(f"steps must be wavejax.Step objects, got {self.steps}.")
        if len(self.scale) != 2 or not all(math.isfinite(s) and s != 0 for s in self.scale):
            raise InputError(f"scale must be two finite, non-zero numbers, got {self.scale}.")
        if len(self.shift) != 2 or self.phase not in (0, 1):
            raise InputError("shift must be two integers, and phase 0 or 1.")
        check_choice("mode", self.mode, MODES)


type WaveletLike = str | Wavelet | pywt.Wavelet


@functools.cache
def _load_lifting_wavelets() -> dict[str, Wavelet]:
    # Trained models depend on these numbers, so they are stored and never derived at run time.
    table = json.loads(resources.files(__package__).joinpath("named_steps.json").read_text())
    return {
        name: Wavelet(
            tuple(Step(*step) for step in entry["steps"]),
            entry["scale"],
            entry["shift"],
            mode=_read_filters(pywt.Wavelet(name)).modes[0],
        )
        for name, entry in table.items()
    }


def wavelist() -> list[str]:
    """The names of the wavelets, which are all of PyWavelets' discrete ones.

    Returns:
      The 106 names that `lwt2`, `packets` and the pools take.

    Example:
      >>> {"haar", "db4", "sym20", "bior4.4", "dmey"} <= set(wavelist())
      True
    """
    return pywt.wavelist(kind="discrete")


def get_wavelet(wavelet: WaveletLike) -> Wavelet:
    """Looks up a wavelet's lifting steps or, if wavejax has none for it, its filters.

    Args:
      wavelet: A name from `wavelist()`, or a `pywt.Wavelet`, which may have filters of your own.
        A `wavejax.Wavelet` is returned as it is.

    Returns:
      A hashable description, which every transform and pool takes.

    Raises:
      InputError: If there is no such discrete wavelet.

    Example:
      >>> len(get_wavelet("bior2.2").steps), get_wavelet("db20").mode
      (2, 'orthogonal')
    """
    if isinstance(wavelet, Wavelet):
        return wavelet
    if isinstance(wavelet, pywt.Wavelet):
        return _make_filter_wavelet(_read_filters(wavelet))
    if not isinstance(wavelet, str):
        raise InputError(f"wavelet must be a discrete wavelet or its name, got {wavelet!r}.")
    return _get_named_wavelet(wavelet.lower())


@functools.cache
def _get_named_wavelet(name: str) -> Wavelet:
    if name not in wavelist():
        families = [pywt.wavelist(family) for family in ("db", "sym", "coif", "bior", "rbio")]
        ranges = ", ".join(f"{names[0]} to {names[-1]}" for names in families)
        raise InputError(f"Unknown discrete wavelet {name!r}. Choose from: haar, {ranges}, dmey.")
    return _make_filter_wavelet(_read_filters(pywt.Wavelet(name)))


def _read_filters(wavelet: pywt.Wavelet) -> Filters:
    """PyWavelets convolves where wavejax correlates, so the analysis taps are reversed."""
    low, high, dual_low, dual_high = map(tuple, wavelet.filter_bank)
    return Filters(low[::-1], high[::-1], dual_low, dual_high, 1 - len(low) // 2)


@functools.lru_cache(maxsize=256)
def _make_filter_wavelet(filters: Filters) -> Wavelet:
    """Matches wavelets with steps by their taps, since `db1` is `haar` and `sym2` is `db2`."""
    if not np.isfinite(filters[:4]).all():
        raise InputError("The wavelet's taps must be finite numbers.")
    for name, wavelet in _load_lifting_wavelets().items():
        named_filters = _read_filters(pywt.Wavelet(name))
        if named_filters.start == filters.start and np.allclose(
            named_filters[:4], filters[:4], 0, 1e-11
        ):
            return wavelet
    return Wavelet((), mode=filters.modes[0], filters=filters)


def check_mode(wavelet: Wavelet, mode: Mode | None) -> Mode:
    """Returns `mode`, or the wavelet's default for `None`, if the wavelet supports it."""
    mode = wavelet.mode if mode is None else mode
    check_choice("mode", mode, MODES)
    if wavelet.filters and mode not in (modes := wavelet.filters.modes):
        raise InputError(
            f"This wavelet's filters do not allow mode={mode!r}. Choose from: {', '.join(modes)}."
        )
    return mode


def compute_lowpass_center(wavelet: Wavelet) -> float:
    """Returns the offset of a lowpass coefficient's centre of mass from its even sample."""
    # For each band: the sum of its filter's taps, and their moment about the subband's own sample.
    mass, moment = [1.0, 1.0], [0.0, 0.0]
    for step in wavelet.steps:
        source, target, side = (0, 1, -1) if step.kind == "predict" else (1, 0, 1)
        for index, tap in enumerate(step.taps, step.offset):
            mass[target] += tap * mass[source]
            moment[target] += tap * (moment[source] + (2 * index + side) * mass[source])
    return moment[0] / mass[0] if mass[0] else 0.0


def centred(wavelet: WaveletLike) -> Wavelet:
    """The wavelet as the pools use it.

    Lowpass value `i` is moved as near as it can be to position `2 i + 0.5`, the middle of its
    window. For every named wavelet it is then within half a sample of it. Lifting steps mirror at
    the borders, and a wavelet with no steps keeps its own mode.

    Args:
      wavelet: Anything that `get_wavelet` takes.

    Returns:
      The wavelet in that phase.

    Raises:
      InputError: If the wavelet is unknown.

    Example:
      >>> centred("haar").phase, centred("db4").mode
      (0, 'symmetric')
    """
    wavelet = get_wavelet(wavelet)
    if filters := wavelet.filters:
        start = filters.start + math.ceil(-filters.center - 1e-6)
        return dataclasses.replace(wavelet, filters=filters._replace(start=start))
    phase: Literal[0, 1] = 1 if compute_lowpass_center(wavelet) < -1e-6 else 0
    return dataclasses.replace(wavelet, phase=phase, mode="symmetric")
