// Integer arithmetic with NumPy's meaning. A division by 0, or of the lowest number by -1, would
// kill the process, so neither is ever carried out.

INLINE T gc_unsigned_quotient(T a, T b) {
    M by_zero = b == (T)(0);
    return by_zero ? (T)(0) : a / (by_zero ? (T)(1) : b);
}

INLINE T gc_signed_quotient(T a, T b) {
    M special = (b == (T)(0)) | (b == (T)(-1));
    T divisor = special ? (T)(1) : b;
    T q = a / divisor;
    T r = a - q * divisor;
    return special ? a * b : q + ((r != (T)(0)) & ((r ^ b) < (T)(0)));
}

INLINE T gc_signed_remainder(T a, T b) {
    T r = a % ((b == (T)(0)) | (b == (T)(-1)) ? (T)(1) : b);
    return r + (b & (r != (T)(0)) & ((r ^ b) < (T)(0)));
}

INLINE T gc_whole_power(T base, T exponent) {
    U result = (U)(1), square = as_U(base), rest = as_U(exponent);
    while (gc_any(rest != (U)(0))) {
        result = (rest & (U)(1)) != (U)(0) ? result * square : result;
        square *= square;
        rest >>= (U)(1);
    }
    return as_T(result);
}

// A negative exponent gives the true result, truncated.
INLINE T gc_signed_power(T base, T exponent) {
    M negative = exponent < (T)(0);
    T power = gc_whole_power(base, negative ? exponent & (T)(1) : exponent);
    return negative & (base != (T)(1)) & (base != (T)(-1)) ? (T)(0) : power;
}

// The first two words of Philox4x32-10, as in scalar/philox.py.
INLINE T gc_philox(T key, T call, T position) {
    const T low = (T)(0xFFFFFFFFUL);
    T c0 = position & low, c1 = position >> 32, c2 = call & low, c3 = call >> 32;
    T k0 = key & low, k1 = key >> 32;
    _Pragma("unroll") for (int round = 0; round < 10; round++) {
        T p0 = c0 * 0xD2511F53UL, p1 = c2 * 0xCD9E8D57UL;
        c0 = (p1 >> 32) ^ c1 ^ k0;
        c1 = p1 & low;
        c2 = (p0 >> 32) ^ c3 ^ k1;
        c3 = p0 & low;
        k0 = (k0 + 0x9E3779B9UL) & low;
        k1 = (k1 + 0xBB67AE85UL) & low;
    }
    return c1 << 32 | c0;
}
