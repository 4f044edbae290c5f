/* Opening many PNG and JPEG files in one call, without the GIL: reading them, checking them, and
 * inflating the PNG files. The rest is done when the kernel asks for their pixels. */
#include "binding.h"
#include "cpu/loops.h"
#include "jpeg/jpeg.h"
#include "png/png.h"
#include "system/system.h"

#define MAX_PNG_FILE (256 << 20)
#define MAX_JPEG_FILE (64 << 20)
#define MAX_UNSEEN_FILE (4 << 20) /* A larger file is read only if its first byte suits a reader. */

#define STOCK "dataloader.stock"
#define STOCK_SIZE (32 << 20)

/* A thread reads its files into this. The allocator would give a batch's memory back to the system,
 * with the GIL held, and the next batch would fault each page in again. */
typedef struct {
    size_t used;
    _Atomic size_t users; /* This many images lie in it. Any thread may drop one. */
    uint8_t bytes[STOCK_SIZE];
} Stock;

/* This is a file's content, or a PNG file's rows. The JPEG reader works in place. */
typedef struct {
    uint8_t *bytes;
    size_t size;
    bool in_stock;
} Content;

typedef struct {
    union {
        LazyImage source;
        Jpeg jpeg;
        Png png;
    };
    bool is_jpeg;
    Content content;
    PyObject *stock; /* Once Python has the image, this keeps its stock alive. */
} OpenFile;

typedef struct {
    PyObject *given; /* This holds the file's content, or its path. It may be NULL. */
    const char *bytes;
    size_t size;
    bool is_path;
    OpenFile *opened;
} Image;

typedef struct {
    PyTypeObject *type;
    Stock *stock; /* It may be NULL. */
    const Loops *loops;
    int reads_png, reads_jpeg;
    JpegOptions for_jpeg;
    PngOptions for_png;
    double reading; /* This many seconds were spent on the file system. */
    size_t held;    /* The images take this many bytes. */
} Call;

static Content make_room(const Call *call, size_t size) {
    Stock *stock = call->stock;
    if (!size) return (Content){0};
    if (stock && size + JPEG_SLACK <= STOCK_SIZE - stock->used)
        return (Content){stock->bytes + stock->used, size, true};
    return (Content){malloc(size + JPEG_SLACK), size, false};
}

static void let_go(Content *content) {
    if (!content->in_stock) free(content->bytes);
    content->bytes = NULL;
}

static bool may_suit(uint8_t first, size_t size) {
    return (first == 0xff && size <= MAX_JPEG_FILE) || (first == 0x89 && size <= MAX_PNG_FILE);
}

static Content read_file(Call *call, const char *path) {
    const double start = now();
    Content content = {0};
    int64_t size;
    const Handle file = open_file(path, &size);
    if (file != NO_HANDLE) {
        uint8_t first;
        if (size <= MAX_UNSEEN_FILE || (read_at(file, &first, 1, 0) && may_suit(first, size)))
            content = make_room(call, size);
        if (content.bytes && !read_at(file, content.bytes, content.size, 0)) let_go(&content);
        close_handle(file);
    }
    call->reading += now() - start;
    return content;
}

/* A file that is declined may have got content, which the caller lets go. */
static bool open_jpeg(Call *call, const uint8_t *bytes, size_t size, OpenFile *file) {
    Content *content = &file->content;
    if (!content->bytes) {
        if (!(*content = make_room(call, size)).bytes) return false;
        memcpy(content->bytes, bytes, size);
    }
    memset(content->bytes + size, 0, JPEG_SLACK);
    file->is_jpeg = true;
    file->jpeg.file = content->bytes;
    file->source.read = call->loops->read_jpeg;
    return jpeg_parse(&file->jpeg, size, &call->for_jpeg);
}

static bool open_png(Call *call, const uint8_t *bytes, size_t size, OpenFile *file) {
    if (!png_parse(&file->png, bytes, size, &call->for_png)) return false;
    let_go(&file->content);
    file->content = make_room(call, png_rows_size(&file->png));
    return png_inflate(&file->png, file->content.bytes);
}

static void close_file(OpenFile *file) {
    let_go(&file->content);
    if (file->is_jpeg) free(file->jpeg.bounds);
    free(file);
}

static OpenFile *open_image(Call *call, const Image *image) {
    OpenFile *file = calloc(1, sizeof *file);
    if (!file) return NULL;
    if (image->is_path) file->content = read_file(call, image->bytes);
    const uint8_t *bytes = image->is_path ? file->content.bytes : (const uint8_t *)image->bytes;
    const size_t size = image->is_path ? file->content.size : image->size;
    bool ok = bytes && size && may_suit(bytes[0], size);
    if (ok && bytes[0] == 0xff)
        ok = call->reads_jpeg && open_jpeg(call, bytes, size, file);
    else if (ok)
        ok = call->reads_png && open_png(call, bytes, size, file);
    if (!ok) {
        close_file(file);
        return NULL;
    }
    if (file->content.in_stock) call->stock->used += file->content.size + JPEG_SLACK;
    call->held += file->content.size;
    return file;
}

static void drop(LazyImage *source) {
    OpenFile *file = (OpenFile *)source;
    if (file->stock) ((Stock *)PyCapsule_GetPointer(file->stock, STOCK))->users--;
    Py_XDECREF(file->stock);
    close_file(file);
}

static void drop_capsule(PyObject *capsule) { drop(PyCapsule_GetPointer(capsule, LAZY_CAPSULE)); }

static PyObject *as_python(OpenFile *file, const Call *call, PyObject *stock) {
    if (file && file->content.in_stock) {
        file->stock = Py_NewRef(stock);
        call->stock->users++;
    }
    return wrap_lazy(call->type, (LazyImage *)file, drop, drop_capsule);
}

/* A view of its own keeps the memory, even if another thread releases the given one. */
static Image from_python(PyObject *file) {
    Image image = {.is_path = PyUnicode_Check(file)};
    if (PyMemoryView_Check(file)) {
        const Borrowed content = borrow(file, false);
        if (!(image.given = content.view)) PyErr_Clear();
        image.bytes = content.bytes, image.size = content.size;
    } else if ((image.given = PyBytes_Check(file) ? Py_NewRef(file) : system_name(file))) {
        image.bytes = PyBytes_AsString(image.given), image.size = PyBytes_Size(image.given);
    }
    return image;
}

static PyObject *py_open(PyObject *module, PyObject *args) {
    PyObject *stock, *files;
    Py_ssize_t max_pixels, budget, done = 0;
    Call call = {0};
    JpegOptions *options = &call.for_jpeg;
    int vector, upright, on_white, is_parsed;
    if (!PyArg_ParseTuple(args, "O&OO!n(ipp)nppp(ii)i", pixels_type, &call.type, &stock, &PyTuple_Type,
                          &files, &budget, &vector, &call.reads_png, &call.reads_jpeg,
                          &max_pixels, &upright, &on_white, &is_parsed, &options->least_width,
                          &options->least_height, &options->most_shrink))
        return NULL;
    call.loops = loops_for(vector);
    if (options->least_width < 1 || options->least_height < 1 || !call.loops)
        return PyErr_Format(PyExc_ValueError, "bad size of the draft, or no vector instructions");
    if (stock != Py_None && !(call.stock = PyCapsule_GetPointer(stock, STOCK))) return NULL;
    if (call.stock && !call.stock->users) call.stock->used = 0;
    options->max_pixels = Py_MAX(max_pixels, 0);
    options->upright = upright;
    call.for_png = (PngOptions){options->max_pixels, on_white, is_parsed};

    const Py_ssize_t count = PyTuple_Size(files);
    Image *images = PyMem_Calloc(count, sizeof *images);
    if (!images) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) images[i] = from_python(PyTuple_GetItem(files, i));

    if (call.stock) call.stock->users++; /* A finalizer may open files before these are counted. */
    Py_BEGIN_ALLOW_THREADS
    const double deadline = now() + MAX_SECONDS;
    for (; done < count && (!done || ((Py_ssize_t)call.held < budget && now() < deadline)); done++)
        if (images[done].given) images[done].opened = open_image(&call, &images[done]);
    Py_END_ALLOW_THREADS

    PyObject *list = PyList_New(done);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i < done) put(&list, i, as_python(images[i].opened, &call, stock));
        Py_XDECREF(images[i].given);
    }
    if (call.stock) call.stock->users--;
    PyMem_Free(images);
    return Py_BuildValue("Nnd", list, (Py_ssize_t)call.held, call.reading);
}

static PyObject *py_png_rows(PyObject *module, PyObject *capsule) {
    const OpenFile *file = PyCapsule_GetPointer(capsule, LAZY_CAPSULE);
    if (!file || (file->source.read != png_read && !fail("no PNG file"))) return NULL;
    const Png *png = &file->png;
    PyObject *rows = PyBytes_FromStringAndSize(NULL, (png->pitch - 1) * (png->source.height + 1));
    if (!rows) return NULL;
    uint8_t *out = (uint8_t *)PyBytes_AsString(rows);
    Py_BEGIN_ALLOW_THREADS
    png_unfilter(png, out);
    Py_END_ALLOW_THREADS
    return rows;
}

static PyObject *py_use_libdeflate(PyObject *module, PyObject *path) {
    PyObject *name = system_name(path);
    const bool ok = name && png_init(PyBytes_AsString(name));
    Py_XDECREF(name);
    return PyBool_FromLong(ok);
}

static void drop_stock(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, STOCK)); }

static PyObject *py_stock(PyObject *module, PyObject *unused) {
    Stock *stock = malloc(sizeof *stock);
    if (!stock) return PyErr_NoMemory();
    stock->used = stock->users = 0;
    PyObject *capsule = PyCapsule_New(stock, STOCK, drop_stock);
    if (!capsule) free(stock);
    return capsule;
}

static PyMethodDef methods[] = {
    {"open_files", py_open, METH_VARARGS,
     "Open the first files, at least one, until they take `budget` bytes. Each gives its Pixels, "
     "or None if it was declined. Their bytes and the seconds of reading follow."},
    {"png_rows", py_png_rows, METH_O, "A row of zeros, and then an open PNG file's rows as they are stored."},
    {"use_libdeflate", py_use_libdeflate, METH_O, "Whether this shared library has what PNG files need."},
    {"stock", py_stock, METH_NOARGS, "New memory for files, for one thread."},
    {NULL, NULL, 0, NULL},
};

int add_decode_functions(PyObject *module) {
    jpeg_init();
    return PyModule_AddFunctions(module, methods);
}
