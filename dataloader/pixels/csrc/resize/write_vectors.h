/* Writing a row of the output, for every set of vectors. Each has its own `write_floats`. */

/* Levels go to a device as bytes, so their planes are worth a loop of their own. */
static void write_levels(const Format *format, int bands, const uint8_t *restrict row, int y,
                         uint8_t *restrict out) {
    const size_t width = format->width;
    for (int c = 0; c < format->channels; c++) {
        uint8_t *to = out + ((size_t)c * format->height + y) * width;
        const int shift = 8 * source_band(format, bands, c);
        if (bands == 1) memcpy(to, row, width);
        for (size_t x = 0; bands == 4 && x < width; x++) {
            uint32_t pixel;
            memcpy(&pixel, row + x * 4, 4);
            to[x] = (uint8_t)(pixel >> shift);
        }
    }
}

static void write_row(const Format *format, int bands, const uint8_t *row, int y, uint8_t *out) {
    if (format->scale[0] == 0)
        portable_loops.write(format, bands, row, y, out);
    else if (format->item_size == 1)
        write_levels(format, bands, row, y, out);
    else
        write_floats(format, bands, row, y, out);
}
