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

/* Arrays from a decoder have their channels last. */
static void write_packed(const Format *format, int bands, const uint8_t *restrict row, int y,
                         uint8_t *restrict out) {
    const size_t width = format->width;
    uint8_t *to = out + y * width * 3;
    if (bands == 1) {
        for (size_t x = 0; x < width; x++) to[3 * x] = to[3 * x + 1] = to[3 * x + 2] = row[x];
        return;
    }
    const size_t quick = width - 2; /* `pack` may write past its pixels. */
    pack(row, (int)quick, format->reversed, to);
    for (size_t x = quick; x < width; x++)
        for (int c = 0; c < 3; c++) to[3 * x + c] = row[4 * x + source_band(format, bands, c)];
}

static void write_row(const Format *format, int bands, const uint8_t *row, int y, uint8_t *out) {
    if (format->scale[0] == 0)
        portable_loops.write(format, bands, row, y, out);
    else if (format->item_size == 1 && !format->planar && format->channels == 3)
        write_packed(format, bands, row, y, out);
    else if (format->item_size == 1)
        write_levels(format, bands, row, y, out);
    else
        write_floats(format, bands, row, y, out);
}
