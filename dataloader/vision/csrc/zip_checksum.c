/* Speeding up the CRC-32 of zip files, which zlib needs a sixth of a photo's decoding time for. */
#include "binding.h"

#define LANES 4
#define BLOCK (16 * LANES)

#ifdef WITH_AVX2
/* A multiplication without carries moves a block forward, so that it can be added to the next one
 * without a change to the checksum. The factors are x^544 and x^480, modulo the polynomial. */
__attribute__((target("pclmul"))) static void fold(const uint8_t *in, size_t blocks, uint8_t *out) {
    const __m128i factors = _mm_set_epi64x(0x1c6e41596, 0x154442bd4), start = _mm_cvtsi32_si128(-1);
    const __m128i *next = (const __m128i *)in;
    __m128i sums[LANES];
    for (int i = 0; i < LANES; i++) sums[i] = _mm_loadu_si128(next++);
    sums[0] ^= start; /* A CRC-32 begins by inverting four bytes, and will again on the result. */
    while (--blocks)
        for (int i = 0; i < LANES; i++)
            sums[i] = _mm_clmulepi64_si128(sums[i], factors, 0x00) ^
                      _mm_clmulepi64_si128(sums[i], factors, 0x11) ^ _mm_loadu_si128(next++);
    sums[0] ^= start;
    memcpy(out, sums, BLOCK);
}
#endif

static PyObject *py_shorten(PyObject *module, PyObject *given) {
#ifdef WITH_AVX2
    const Borrowed data = borrow(given, false);
    if (!data.view) return NULL;
    const size_t blocks = data.size / BLOCK, rest = data.size % BLOCK;
    uint8_t out[2 * BLOCK];
    const bool is_able = blocks && __builtin_cpu_supports("pclmul");
    if (is_able) {
        fold(data.bytes, blocks, out);
        memcpy(out + BLOCK, (const uint8_t *)data.bytes + blocks * BLOCK, rest);
    }
    Py_DECREF(data.view);
    if (is_able) return PyBytes_FromStringAndSize((const char *)out, BLOCK + rest);
#endif
    return Py_NewRef(given);
}

static PyMethodDef methods[] = {
    {"with_same_crc", py_shorten, METH_O,
     "Return a few bytes with the same CRC-32 as the given ones, or else those."},
    {NULL, NULL, 0, NULL},
};

int add_zip_functions(PyObject *module) { return PyModule_AddFunctions(module, methods); }
