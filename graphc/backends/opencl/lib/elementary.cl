// Elementary functions on vectors. None relies on a fused multiply-add for its accuracy.

INLINE T gc_abs(T x) {
    return as_T(as_M(x) & MAGNITUDE);
}

INLINE T gc_with_sign(T size, T model) {
    return as_T(as_M(size) | (as_M(model) & ~MAGNITUDE));
}

INLINE T gc_add_product(T total, T a, T b) {
    return total + a * b;
}

// PoCL's own is a call, around which every register is spilled.
INLINE T gc_sqrt(T x) {
#ifdef ON_CPU
    union { T v; E lane[LANES]; } y;
    y.v = x;
    _Pragma("unroll") for (int k = 0; k < LANES; k++) y.lane[k] = LANE_ROOT(y.lane[k]);
    return y.v;
#else
    return gc_runtime_sqrt(x);
#endif
}

// The nearest whole number, ties going to the even one.
INLINE T gc_nearest(T x) {
    T size = gc_abs(x), grid = (T)(ROUNDER / 1.5);
    return size < grid ? gc_with_sign((size + grid) - grid, x) : x;
}

INLINE T gc_floor(T x) {
    T nearest = gc_nearest(x);
    return nearest > x ? nearest - 1.0 : nearest;
}

// Adding ROUNDER leaves a small number's nearest whole number in the low bits of the sum.
INLINE T gc_two_to(T rounded) {
    return as_T((as_U(rounded) + BIAS) << MANTISSA);
}

INLINE T gc_round_to_half(T x) {
    T size = gc_abs(x);
    T grid = as_T(as_M(size < 6.103515625e-5 ? (T)(6.103515625e-5) : size) & as_M((T)(INFINITY))) * HALF_GRID;
    T rounded = size >= 65520.0 ? (T)(INFINITY) : (size + grid) - grid;
    return gc_with_sign(rounded, x);
}

INLINE T gc_floor_remainder(T a, T b) {
    T r = gc_runtime_fmod(a, b);
    return r == 0.0 ? gc_with_sign((T)(0.0), b) : (r < 0.0) != (b < 0.0) ? r + b : r;
}

INLINE T gc_floor_quotient(T a, T b) {
    T r = gc_runtime_fmod(a, b);
    T q = (a - r) / b - ((r != 0.0) & ((r < 0.0) != (b < 0.0)) ? (T)(1.0) : (T)(0.0));
    T whole = gc_floor(q);
    whole = q - whole > 0.5 ? whole + 1.0 : whole;
    return b == 0.0 ? a / b : q == 0.0 ? gc_with_sign((T)(0.0), a / b) : whole;
}

// exp(x) / 2^n - 1, where n is the whole number nearest to x / log(2).
INLINE T gc_exp_rest(T x, T n) {
    T r = (x - n * LN2_HIGH) - n * LN2_LOW;
    return r + r * r * P_EXP(r);
}

// 2^n (1 + rest). Scaling in two halves reaches both the subnormal numbers and infinity.
INLINE T gc_scaled(T rest, T rounded) {
    T part = (rounded - ROUNDER) * 0.5 + ROUNDER;
    T first = gc_two_to(part);
    return (first + first * rest) * gc_two_to(as_T(as_U(rounded) - as_U(part)));
}

INLINE T gc_exp(T x) {
    x = EXP_LOWEST > x ? (T)(EXP_LOWEST) : x;
    x = EXP_HIGHEST < x ? (T)(EXP_HIGHEST) : x;
    T rounded = x * LOG2_E + ROUNDER;
    return gc_scaled(gc_exp_rest(x, rounded - ROUNDER), rounded);
}

// exp(lead + trail), without rounding the sum.
INLINE T gc_exp_sum(T lead, T trail) {
    T rounded = (lead + trail) * LOG2_E + ROUNDER, n = rounded - ROUNDER;
    T r = (lead - n * LN2_HIGH) + (trail - n * LN2_LOW);
    return gc_scaled(r + r * r * P_EXP(r), rounded);
}

INLINE T gc_expm1(T x) {
    T limited = -40.0 > x ? (T)(-40.0) : x;
    limited = EXP_HIGHEST < limited ? (T)(EXP_HIGHEST) : limited;
    T rounded = limited * LOG2_E + ROUNDER;
    T scale = gc_two_to(rounded - 2.0);
    T result = 4.0 * (scale * gc_exp_rest(limited, rounded - ROUNDER) + (scale - 0.25));
    return gc_abs(x) < 1.0e-20 ? x : result;
}

// An error in the reduction grows with n but counts for less by 2^-n, so one step of it will do.
INLINE T gc_tanh(T x) {
    T size = gc_abs(x);
    size = 20.0 < size ? (T)(20.0) : size;
    T rounded = size * (2.0 * LOG2_E) + (ROUNDER + BIAS);
    T r = (size + size) - (rounded - (ROUNDER + BIAS)) * 0.6931471805599453;
    T scale = as_T(as_U(rounded) << MANTISSA);
    T grown = scale * (r + r * r * P_EXP(r)) + (scale - 1.0);
    return gc_with_sign(grown / (grown + 2.0), x);
}

INLINE T gc_sigmoid(T x) {
    T small = gc_exp(-gc_abs(x));
    return (x < 0.0 ? small : (T)(1.0)) / (1.0 + small);
}

// Write x as 2^n (1 + f), with 1 + f within a factor of the root of 2 from 1, and return f.
INLINE T gc_log_parts(T x, T *n) {
    M subnormal = x < SMALLEST_NORMAL;
    U bits = as_U(subnormal ? x * 18014398509481984.0 : x) + (as_U((T)(1.0)) - as_U((T)(ROOT_HALF)));
    T bias = subnormal ? (T)(ROUNDER + BIAS + 54) : (T)(ROUNDER + BIAS);
    *n = as_T((bits >> MANTISSA) | as_U((T)(ROUNDER))) - bias;
    return as_T((bits & FRACTION) + as_U((T)(ROOT_HALF))) - 1.0;
}

// With s = f / (2 + f), log(1 + f) is 2 artanh(s), and 2 s is f - s f.
INLINE T gc_log(T x) {
    T n, f = gc_log_parts(x, &n);
    T s = f / (2.0 + f);
    T z = s * s;
    T result = n * LN2_HIGH + (f - (s * (f - z * P_LOG(z)) - n * LN2_LOW));
    T special = x == 0.0 ? (T)(-INFINITY) : x < 0.0 ? (T)(NAN) : x;
    return (x > 0.0) & (x < INFINITY) ? result : special;
}

// The second term makes up for the rounding of 1 + x.
INLINE T gc_log1p(T x) {
    T sum = 1.0 + x;
    T lost = (sum > 0.0) & (sum < 1.0e7) ? (x - (sum - 1.0)) / sum : (T)(0.0);
    return sum == 1.0 ? x : gc_log(sum) + lost;
}

INLINE T gc_softplus(T x) {
    return (x > 0.0 ? x : (T)(0.0)) + gc_log1p(gc_exp(-gc_abs(x)));
}

// The runtime's vector forms let one huge lane spoil the others, so large arguments go one by one.
OUTLINE T gc_large_trig(T x, int which) {
    union { T v; E lane[LANES]; } y;
    y.v = x;
    for (int k = 0; k < LANES; k++) y.lane[k] = which == 0 ? sin(y.lane[k]) : which == 1 ? cos(y.lane[k]) : tan(y.lane[k]);
    return y.v;
}

// sin, cos or tan, for `which` 0, 1 or 2. Each product with a part of pi / 2 but the last is exact.
INLINE T gc_trig(T x, int which) {
    T rounded = x * TWO_OVER_PI + ROUNDER;
    T n = rounded - ROUNDER;
    T head = (x - n * HALF_PI_0) - n * HALF_PI_1;
    T rough = head - n * HALF_PI_2;
    T tail = (((head - rough) - n * HALF_PI_2) - n * HALF_PI_3) - n * HALF_PI_4;
    T r = rough + tail;
    T z = r * r;
    T sine = r + r * z * P_SIN(z), cosine = 1.0 + z * (z * P_COS(z) - 0.5);
    U quadrant = as_U(rounded) + (U)(which == 1);
    M odd = (quadrant & 1) != 0;
    T result = odd ? cosine : sine;
    result = which == 2 ? result / (odd ? -sine : cosine) : as_T(as_U(result) ^ ((quadrant & 2) << (WIDTH - 2)));
    if (which != 1) result = x == 0.0 ? x : result;
    M large = gc_abs(x) > TRIG_LIMIT;
    if (gc_any(large)) result = large ? gc_large_trig(x, which) : result;
    return result;
}

INLINE T gc_sin(T x) {
    return gc_trig(x, 0);
}

INLINE T gc_cos(T x) {
    return gc_trig(x, 1);
}

INLINE T gc_tan(T x) {
    return gc_trig(x, 2);
}

// The leading half of a number's bits, so that the product of two such is exact.
INLINE T gc_high(T x) {
    return as_T(as_M(x) & ~LOW_HALF);
}

// For finite y, and finite x above 0. The logarithm is carried as high + low, as y magnifies its error.
INLINE T gc_positive_pow(T x, T y) {
    T n, f = gc_log_parts(x, &n);
    T inverse = 1.0 / (2.0 + f), s = f * inverse, z = s * s;
    T top = as_T(as_M(s) & ~LOW_TWO_THIRDS), cube = top * top * top;
    T rest = (((f - 2.0 * top) - top * gc_high(f)) - top * (f - gc_high(f))) * inverse;
    T third = gc_high(0.6666666666666666 * cube);
    T small = (2.0 * cube - 3.0 * third) * 0.3333333333333333 + s * z * z * P_LOG_TAIL(z) + n * LN2_LOW;
    small += rest * (2.0 + 0.6666666666666666 * (z + s * top + top * top));
    T high = gc_high(n * LN2_HIGH + 2.0 * top + third + small);
    T low = (((n * LN2_HIGH - high) + 2.0 * top) + third) + small;
    T lead = gc_high(y) * high, trail = (y - gc_high(y)) * high + y * low;
    M far = gc_abs(lead) > 1.1 * -EXP_LOWEST;
    return gc_exp_sum(far ? gc_with_sign((T)(1.1 * -EXP_LOWEST), lead) : lead, far ? (T)(0.0) : trail);
}

INLINE T gc_pow(T x, T y) {
    T size = gc_abs(x), power = gc_abs(y), result = gc_positive_pow(size, y);
    if (!gc_any(~((x > 0.0) & (x < INFINITY) & (power < INFINITY)))) return result;
    M limit = (size == 0.0) | (size == INFINITY) | (power == INFINITY);
    result = limit ? size == 1.0 ? size : (size > 1.0) == (y > 0.0) ? (T)(INFINITY) : (T)(0.0) : result;
    M whole = gc_nearest(y) == y;
    result = whole & (gc_nearest(0.5 * y) != 0.5 * y) ? gc_with_sign(result, x) : result;
    result = (x != x) | (y != y) | ((x < 0.0) & ~whole & ~limit) ? (T)(NAN) : result;
    return (y == 0.0) | (x == 1.0) ? (T)(1.0) : result;
}
