/* The tables that the JPEG readers of all instruction sets share. */
#include <string.h>

#include "jpeg/jpeg.h"

uint8_t jpeg_places[256];
int16_t jpeg_values[2 << DC_VALUE_BITS];

void jpeg_init(void) {
    for (int first = 2; first <= 1 << DC_VALUE_BITS; first *= 2)
        for (int bits = 0; bits < first; bits++)
            jpeg_values[first + bits] = (int16_t)(bits < first / 2 ? bits - first + 1 : bits);
    int k = 0;
    for (int sum = 0; sum < 15; sum++)
        for (int i = most(0, sum - 7); i <= least(sum, 7); i++) {
            int row = sum % 2 ? i : sum - i;
            jpeg_places[k++] = (uint8_t)(row * QUAD_WIDTH + sum - row);
        }
    memset(jpeg_places + 64, jpeg_places[63], sizeof jpeg_places - 64);
}
