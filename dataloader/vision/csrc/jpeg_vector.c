/* The JPEG reader, compiled for AVX2 or NEON. */
#include <stdlib.h>
#include <string.h>

#include "cpu.h"
#include "jpeg.h"

#ifdef VECTORS
BEGIN_VECTORS
#ifdef WITH_AVX2
#include "words_avx2.h"
#else
#include "words_neon.h"
#endif

#define JPEG_READ jpeg_read_vector
#include "jpeg_read.h"
END_VECTORS
#endif
