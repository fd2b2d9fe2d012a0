// The error and gamma families, on vectors.

// exp(sign * x * x), with the square split so that its rounding is not magnified.
INLINE T gc_exp_square(T x, E sign) {
    T high = gc_high(x);
    return gc_exp(sign * high * high) * gc_exp(sign * (x - high) * (x + high));
}

// For x of 0 or more. (1 + 2 x) erfcx(x) is smooth in t, over the whole half-line.
INLINE T gc_erfcx_right(T x) {
    T limited = 1.0e18 < x ? (T)(1.0e18) : x;
    T t = (limited - 3.0) / (limited + 3.0);
    return (0.5 * P_ERFCX(t)) / (0.5 + x);
}

INLINE T gc_erfcx(T x) {
    T right = gc_erfcx_right(gc_abs(x));
    return x < 0.0 ? 2.0 * gc_exp_square(-30.0 > x ? (T)(-30.0) : x, 1.0) - right : right;
}

INLINE T gc_erfc(T x) {
    T size = gc_abs(x);
    size = 30.0 < size ? (T)(30.0) : size;
    T right = gc_exp_square(size, -1.0) * gc_erfcx_right(size);
    return x < 0.0 ? 2.0 - right : right;
}

// Beyond 1, erf(x) is 1 - exp(q(x)), with q a polynomial and no division.
INLINE T gc_erf(T x) {
    T size = gc_abs(x), z = x * x;
    T t = (ERF_LIMIT < size ? (T)(ERF_LIMIT) : size) - ERF_CENTRE;
    T q = P_LOG_ERFC(t);
    T rounded = q * LOG2_E + ROUNDER;
    T scale = gc_two_to(rounded);
    T far = (1.0 - scale) - scale * gc_exp_rest(q, rounded - ROUNDER);
    return size < 1.0 ? x + x * P_ERF(z) : gc_with_sign(gc_abs(far), x);
}

// The x of 0 or more with erf(x) = p and erfc(x) = q, by Newton's method from Winitzki's formula.
INLINE T gc_erf_root(T p, T q) {
    T target = gc_log(q), w = target + gc_log(1.0 + p);
    T a = 4.330746750799873 + 0.5 * w;
    M central = p < 0.5;
    T x = central ? p * (0.886226925452758 + 0.27 * p * p) : gc_sqrt(gc_sqrt(a * a - w / 0.147) - a);
    for (int step = 0; step < WIDTH / 32 + 2; step++) {
        T scaled = gc_erfcx_right(x);
        T change = central ? (p - gc_erf(x)) * gc_exp(x * x) : ((-target - x * x) + gc_log(scaled)) * scaled;
        x += 0.886226925452758 * change;
    }
    return q == 0.0 ? (T)(INFINITY) : q > 0.0 ? x : (T)(NAN);
}

INLINE T gc_erfinv(T x) {
    return gc_with_sign(gc_erf_root(gc_abs(x), 1.0 - gc_abs(x)), x);
}

INLINE T gc_erfcinv(T x) {
    return gc_with_sign(gc_erf_root(gc_abs(1.0 - x), x > 1.0 ? 2.0 - x : x), 1.0 - x);
}

// For x of 0 or more: Stirling's series from 3 on, and below that a polynomial with both roots.
INLINE T gc_gammaln_right(T x) {
    T logarithm = gc_log(x), w = 1.0 / x, z = w * w;
    M low = x < 1.0;
    T t = low ? x - 1.0 : x - 2.0;
    T near = (low ? x : x - 1.0) * t * P_GAMMALN(t) - (low ? logarithm : (T)(0.0));
    return x < 3.0 ? near : (x - 0.5) * (logarithm - 1.0) + (0.4189385332046727 + w * P_STIRLING(z));
}

// pi times the distance from x to the nearest whole number.
INLINE T gc_turn(T x) {
    return 3.141592653589793 * (x - gc_nearest(x));
}

OUTLINE T gc_gammaln_left(T x) {
    T sine = gc_abs(gc_sin(gc_turn(x)));
    T reflected = 1.1447298858494002 - gc_log(sine) - gc_log(-x) - gc_gammaln_right(-x);
    return x == -INFINITY ? x : x > -1.0e-17 ? -gc_log(-x) : sine == 0.0 ? (T)(INFINITY) : reflected;
}

INLINE T gc_gammaln(T x) {
    T result = gc_gammaln_right(x);
    if (gc_any(x < 0.0)) result = x < 0.0 ? gc_gammaln_left(x) : result;
    return result;
}

INLINE T gc_psi_right(T x) {
    T w = 1.0 / x, z = w * w;
    M low = x < 1.0;
    T t = low ? x - 1.0 : x - 2.0;
    T near = ((t - PSI_ROOT_HIGH) - PSI_ROOT_LOW) * P_PSI(t) - (low ? w : (T)(0.0));
    return x < 3.0 ? near : gc_log(x) - (0.5 * w + z * P_PSI_FAR(z));
}

OUTLINE T gc_psi_left(T x) {
    T turn = gc_turn(x);
    return turn == 0.0 ? (T)(NAN) : gc_psi_right(1.0 - x) - 3.141592653589793 / gc_tan(turn);
}

INLINE T gc_psi(T x) {
    T result = gc_psi_right(x);
    if (gc_any(x < 0.0)) result = x < 0.0 ? gc_psi_left(x) : result;
    return result;
}

INLINE T gc_tri_gamma_right(T x) {
    T a = 1.0 / x, b = 1.0 / (x + 1.0), c = 1.0 / (x + 2.0), w = 1.0 / (x + 3.0), z = w * w;
    return a * a + (b * b + (c * c + (w + z * (0.5 + w * P_TRI_GAMMA(z)))));
}

INLINE T gc_tri_gamma(T x) {
    T result = gc_tri_gamma_right(x < 0.0 ? 1.0 - x : x);
    if (!gc_any(x < 0.0)) return result;
    T pole = 3.141592653589793 / gc_sin(gc_turn(x));
    return x < 0.0 ? pole * pole - result : result;
}
