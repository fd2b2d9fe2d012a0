"""Derive the constants and polynomials of the kernels' maths library.

    python tools/derive_constants.py > graphc/backends/maths/constants.json

Each polynomial interpolates at Chebyshev nodes, with the fewest terms that meet its tolerance.
"""

import json

import mpmath as mp
import numpy as np

mp.mp.dps = 110


def fit(function, low, high, tolerance, weight=lambda x: 1):
    """Return coefficients, lowest first, whose weighted error on the range is within tolerance."""
    points = mp.linspace(mp.mpf(low) + 1e-9, mp.mpf(high) - 1.1e-9, 150)
    wanted = [(x, function(x), abs(weight(x))) for x in points]
    for count in range(2, 40):
        coefficients = mp.chebyfit(function, [low, high], count, asc=True)
        if all(
            abs(sum(c * x**k for k, c in enumerate(coefficients)) - y) * w < tolerance
            for x, y, w in wanted
        ):
            return coefficients
    raise ArithmeticError("no polynomial is close enough")


def leading_bits(x, bits):
    scale = mp.mpf(2) ** (bits - 1 - mp.floor(mp.log(abs(x), 2)))
    return mp.nint(x * scale) / scale


def nudged(function):
    """Step aside from a removable singularity at 0."""
    return lambda x: function(x if abs(x) > 1e-15 else mp.mpf(10) ** -15)


def of_root(function):
    return lambda z: function(mp.sqrt(max(z, mp.mpf(10) ** -24)))


def of_inverse_root(function):
    return lambda z: function(1 / mp.sqrt(max(z, mp.mpf(10) ** -24)))


def scaled_erfcx(t):
    x = 3 * (1 + t) / max(1 - t, mp.mpf(10) ** -20)
    return (1 + 2 * x) * mp.erfc(x) * mp.exp(x * x)


def polynomials(ulp, erf_limit, erf_centre, psi_root):
    half_ln2, quarter_pi_squared = mp.log(2) / 2 * 1.001, (mp.pi / 4) ** 2 * 1.01
    stirling = lambda x: x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)  # noqa: E731
    return {
        "P_EXP": fit(
            nudged(lambda r: (mp.expm1(r) - r) / r**2), -half_ln2, half_ln2, ulp / 3, lambda r: r
        ),
        "P_LOG": fit(
            of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3), 0, 0.0295, ulp / 2, lambda z: z
        ),
        "P_LOG_TAIL": fit(
            of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
            0,
            0.0295,
            ulp / 2000,
            lambda z: z * z,
        ),
        "P_SIN": fit(
            of_root(lambda r: (mp.sin(r) - r) / r**3), 0, quarter_pi_squared, ulp / 4, lambda z: z
        ),
        "P_COS": fit(
            of_root(lambda r: (mp.cos(r) - 1 + r * r / 2) / r**4),
            0,
            quarter_pi_squared,
            ulp / 4,
            lambda z: z * z,
        ),
        "P_ARCTAN": fit(of_root(lambda t: (mp.atan(t) - t) / t**3), 0, 1, ulp / 4, lambda z: z),
        "P_ERF": fit(of_root(lambda x: mp.erf(x) / x - 1), 0, 1, ulp / 2),
        "P_LOG_ERFC": fit(
            lambda t: mp.log(mp.erfc(t + erf_centre)),
            1 - erf_centre,
            erf_limit - erf_centre,
            ulp,
            lambda t: mp.erfc(t + erf_centre),
        ),
        "P_ERFCX": fit(scaled_erfcx, -1, 1, ulp / 2),
        "P_GAMMALN": fit(
            nudged(lambda t: mp.loggamma(t + 2 + 1e-40) / (t * (t + 1 + 1e-40))), -1, 1, ulp / 2
        ),
        "P_STIRLING": fit(of_inverse_root(stirling), 0, mp.mpf(1) / 9, ulp),
        "P_PSI": fit(lambda t: mp.digamma(t + 2) / (t - psi_root), -1, 1, ulp),
        "P_PSI_FAR": fit(
            of_inverse_root(lambda x: x * x * (mp.log(x) - 0.5 / x - mp.digamma(x))),
            0,
            mp.mpf(1) / 9,
            3 * ulp,
        ),
        "P_TRI_GAMMA": fit(
            of_inverse_root(lambda x: x**3 * (mp.psi(1, x) - 1 / x - 0.5 / x**2)),
            0,
            mp.mpf(1) / 9,
            3 * ulp,
        ),
    }


def constants(dtype, part_bits, erf_limit, erf_centre, gamma_limit):
    info = np.finfo(dtype)
    ln2_high = leading_bits(mp.log(2), info.nmant - 11)
    psi_root = mp.findroot(mp.digamma, 1.46) - 2
    table = {
        "MANTISSA": info.nmant,
        "BIAS": info.maxexp - 1,
        "MAGNITUDE": 2 ** (info.bits - 1) - 1,
        "FRACTION": 2**info.nmant - 1,
        "LOW_HALF": 2 ** (info.nmant // 2 + 1) - 1,
        "LOW_TWO_THIRDS": 2 ** (info.nmant + 1 - (info.nmant + 1) // 3) - 1,
        "ROUNDER": 1.5 * 2.0**info.nmant,
        "HALF_GRID": 2.0 ** (info.nmant - 10),
        "SMALLEST_NORMAL": float(info.smallest_normal),
        "EXP_LOWEST": mp.floor(mp.log(float(info.smallest_subnormal))) - 1,
        "EXP_HIGHEST": mp.ceil(mp.log(float(info.max))),
        "LOG2_E": 1 / mp.log(2),
        "LN2_HIGH": ln2_high,
        "LN2_LOW": mp.log(2) - ln2_high,
        "ROOT_HALF": mp.sqrt(0.5),
        "TWO_OVER_PI": 2 / mp.pi,
        "TRIG_LIMIT": 1.5 * 2.0 ** (info.nmant + 1 - part_bits),
        "ERF_LIMIT": erf_limit,
        "ERF_CENTRE": erf_centre,
        "GAMMA_LIMIT": gamma_limit,
        "PSI_ROOT_HIGH": leading_bits(psi_root, 20),
        "PSI_ROOT_LOW": psi_root - leading_bits(psi_root, 20),
    }
    for base in (2, 10):
        table[f"LOG{base}_E_HIGH"] = high = leading_bits(1 / mp.log(base), info.nmant // 2)
        table[f"LOG{base}_E_LOW"] = 1 / mp.log(base) - high
    rest = mp.pi / 2
    for part in range(5):
        table[f"HALF_PI_{part}"] = leading_bits(rest, part_bits if part < 4 else info.nmant + 1)
        rest -= table[f"HALF_PI_{part}"]
    table |= polynomials(mp.mpf(float(info.eps)) / 2, erf_limit, erf_centre, psi_root)

    def plain(value):
        if isinstance(value, list):
            return [plain(item) for item in value]
        return value if isinstance(value, int) else float(dtype(float(value)))

    return {name: plain(value) for name, value in table.items()}


def words(number, count):
    """Return the 64-bit words of a number's fraction."""
    with mp.workprec(64 * count + 64):
        whole = int(number() * 2 ** (64 * count))
    return [whole >> 64 * k & 2**64 - 1 for k in reversed(range(count))]


if __name__ == "__main__":
    tables = {
        "float32": constants(np.float32, 12, 4.0, 1.0, 44.0),
        "float64": constants(np.float64, 33, 6.0, 1.0, 200.0),
        "uint64": {
            "TWO_OVER_PI": [0, *words(lambda: 2 / mp.pi, 19)],
            "QUARTER_PI": words(lambda: mp.pi / 4, 1),
        },
    }
    sections = [
        f' "{name}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in table.items())
        + "\n }"
        for name, table in tables.items()
    ]
    print("{\n" + ",\n".join(sections) + "\n}")
