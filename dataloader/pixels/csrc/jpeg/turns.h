/* Putting rows, which come as they are stored, where a photo's EXIF orientation wants them. */

/* Rows wait in a band of this many, so that a turn fills whole cache lines. */
#define BAND_ROWS 16

typedef struct {
    Box box; /* These stored pixels are to be decoded. Its left is even. */
    int odd; /* This many of their columns are not wanted. */
    int bands, rows_done;
    uint8_t *out;           /* The first wanted pixel goes here. */
    ptrdiff_t across, down; /* Its neighbours in the file go this far from it. */
    uint8_t *band;          /* It is NULL if rows go straight to their place. */
    size_t pitch;
} Turn;

/* `wanted` is a box of the upright image. This fails when memory runs out. */
static bool turn_start(Turn *turn, const Jpeg *jpeg, Box wanted, uint8_t *out, size_t stride) {
    const int way = jpeg->orientation, bands = jpeg->source.bands;
    const bool swaps = way > 4;
    Box box = swaps ? (Box){wanted.top, wanted.left, wanted.height, wanted.width} : wanted;
    ptrdiff_t across = swaps ? (ptrdiff_t)stride : bands, down = swaps ? bands : (ptrdiff_t)stride;
    if (way == 2 || way == 3 || way == 7 || way == 8) {
        box.left = jpeg->width - box.left - box.width;
        out += (box.width - 1) * across;
        across = -across;
    }
    if (way == 3 || way == 4 || way == 6 || way == 7) {
        box.top = jpeg->height - box.top - box.height;
        out += (box.height - 1) * down;
        down = -down;
    }
    const int odd = box.left % 2;
    box = (Box){box.left - odd, box.top, box.width + odd, box.height};
    *turn = (Turn){box, odd, bands, 0, out, across, down, NULL, (box.width + LAZY_SLACK) * bands};
    return way == 1 || (turn->band = malloc(BAND_ROWS * turn->pitch));
}

/* The next row has to be written here. */
INLINE uint8_t *turn_row(const Turn *turn) {
    return turn->band ? turn->band + turn->rows_done % BAND_ROWS * turn->pitch
                      : turn->out + turn->rows_done * turn->down;
}

INLINE void empty_band(const Turn turn, const int bands) {
    const int rows = (turn.rows_done - 1) % BAND_ROWS + 1;
    uint8_t *out = turn.out + (turn.rows_done - rows) * turn.down;
    const uint8_t *in = turn.band + turn.odd * bands;
    for (int x = 0; x < turn.box.width - turn.odd; x++)
        for (int y = 0; y < rows; y++)
            memcpy(out + x * turn.across + y * turn.down, in + y * turn.pitch + x * bands, bands);
}

static void turn_advance(Turn *turn) {
    turn->rows_done++;
    if (!turn->band || (turn->rows_done % BAND_ROWS && turn->rows_done < turn->box.height)) return;
    if (turn->bands == 1)
        empty_band(*turn, 1);
    else
        empty_band(*turn, 4);
}
