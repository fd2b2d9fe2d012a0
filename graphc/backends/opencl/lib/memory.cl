// Loads and stores of vectors at any alignment. The generic terms are explained in library.py.

// On a CPU, a packed struct is up to twice as fast as vloadn.
INLINE T gc_load(global const E *p) {
#ifdef ON_CPU
    struct __attribute__((packed, may_alias)) unaligned { T v; };
    return ((global const struct unaligned *)p)->v;
#else
    return gc_runtime_vload(p);
#endif
}

INLINE void gc_store(global E *p, T v) {
#ifdef ON_CPU
    struct __attribute__((packed, may_alias)) unaligned { T v; };
    ((global struct unaligned *)p)->v = v;
#else
    gc_runtime_vstore(p, v);
#endif
}

// Write a whole line past the cache, if asked to. Other threads see it after END_STREAM.
INLINE void gc_stream(global E *p, T v, bool streams) {
#ifdef CAN_STREAM
    if (streams && (size_t)p % sizeof(T) == 0) {
        __builtin_nontemporal_store(v, (global T *)p);
        return;
    }
#endif
    gc_store(p, v);
}

// A core fetches four runs of memory faster than one. So as a lone run passes through 32 KB, it
// asks for the next 32 KB as four runs, which take turns line by line.
INLINE void gc_prefetch_in_fours(global const char *p) {
    size_t at = (size_t)p, within = at % 32768;
    PREFETCH(at - within + 32768 + within / 64 % 4 * 8192 + within / 4);
}

// Lanes past the first `count` repeat the last of those, so nothing is read out of bounds.
INLINE T gc_load_some(global const E *p, long stride, int count) {
    union { T v; E lane[LANES]; } x;
    _Pragma("unroll") for (int k = 0; k < LANES; k++) x.lane[k] = p[(k < count ? k : count - 1) * stride];
    return x.v;
}

INLINE void gc_store_some(global E *p, long stride, int count, T v) {
    union { T v; E lane[LANES]; } x;
    x.v = v;
    for (int k = 0; k < count; k++) p[k * stride] = x.lane[k];
}

INLINE T gc_gather(global const E *p, L places) {
    union { L v; long lane[LANES]; } at;
    union { T v; E lane[LANES]; } x;
    at.v = places;
    _Pragma("unroll") for (int k = 0; k < LANES; k++) x.lane[k] = p[at.lane[k]];
    return x.v;
}

INLINE T gc_gather_half(global const half *p, L places) {
    union { L v; long lane[LANES]; } at;
    union { T v; E lane[LANES]; } x;
    at.v = places;
    for (int k = 0; k < LANES; k++) x.lane[k] = vload_half(0, p + at.lane[k]);
    return x.v;
}

INLINE void gc_store_half(global half *p, long stride, int count, T v) {
    union { T v; E lane[LANES]; } x;
    x.v = v;
    for (int k = 0; k < count; k++) vstore_half(x.lane[k], 0, p + k * stride);
}

// Say whether any lane of a mask is set.
INLINE bool gc_any(M mask) {
    return ANY_LANE(mask) != 0;
}

// Wrap negative indices around. One out of range is noted in `fault`, and becomes 0.
INLINE T gc_checked_index(T index, M wraps, long size, global long *fault) {
    if (LIKELY(!gc_any((index < (T)(0)) | (index >= (T)(size))))) return index;
    T wrapped = index + ((index < (T)(0)) & wraps & (T)(size));
    M outside = as_U(wrapped) >= (U)((ulong)size);
    if (gc_any(outside)) atomic_or((volatile global int *)fault, 1);
    return wrapped & ~outside;
}

// The same, for an index that all lanes share.
INLINE E gc_checked_single(E index, bool wraps, long size, global long *fault) {
    E wrapped = index < 0 && wraps ? index + size : index;
    if (LIKELY((ulong)wrapped < (ulong)size)) return wrapped;
    atomic_or((volatile global int *)fault, 1);
    return 0;
}
