/* Opening many PNG and JPEG files in one call, without the GIL: reading them, checking them, and
 * decoding the PNG files. A JPEG file is decoded when the kernel asks for its pixels. */
#include "binding.h"
#include "cpu/loops.h"
#include "jpeg/jpeg.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_PNG_FILE (4 << 20)
#define MAX_JPEG_FILE (64 << 20)

#define STOCK "dataloader.stock"
#define STOCK_SIZE (32 << 20)

/* A thread reads its files into this. The allocator would give a batch's memory back to the system,
 * with the GIL held, and the next batch would fault each page in again. */
typedef struct {
    size_t used;
    _Atomic size_t users; /* This many images lie in it. Any thread may drop one. */
    uint8_t bytes[STOCK_SIZE];
} Stock;

typedef struct {
    Jpeg jpeg;
    bool in_stock;
    PyObject *stock; /* Once Python has the image, this keeps its stock alive. */
} JpegFile;

typedef struct {
    PyObject *given; /* This holds the file's content, or its path. It may be NULL. */
    const char *bytes;
    size_t size;
    bool is_path;
    JpegFile *jpeg;
    Decoded png;
} Image;

typedef struct {
    PyTypeObject *type;
    Stock *stock; /* It may be NULL. */
    const Loops *loops;
    int reads_png, reads_jpeg, on_white;
    JpegOptions options;
    double reading; /* This many seconds were spent on the file system. */
    size_t held;    /* The images take this many bytes. */
} Call;

/* Both decoders work in place, so they need memory of their own. */
typedef struct {
    uint8_t *bytes;
    size_t size;
    bool in_stock;
} Content;

static Content make_room(const Call *call, size_t size) {
    Stock *stock = call->stock;
    if (!size || size > MAX_JPEG_FILE) return (Content){0};
    if (stock && size + JPEG_SLACK <= STOCK_SIZE - stock->used)
        return (Content){stock->bytes + stock->used, size, true};
    return (Content){malloc(size + JPEG_SLACK), size, false};
}

static void let_go(Content *content) {
    if (!content->in_stock) free(content->bytes);
    content->bytes = NULL;
}

static Content read_file(Call *call, const char *path) {
    const double start = now();
    Content content = {0};
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat about;
    uint8_t first;
    if (fd >= 0 && !fstat(fd, &about) && S_ISREG(about.st_mode) && about.st_size <= MAX_JPEG_FILE &&
        (about.st_size <= MAX_PNG_FILE || (pread(fd, &first, 1, 0) == 1 && first == 0xff)))
        content = make_room(call, about.st_size);
    if (content.bytes && read(fd, content.bytes, content.size) != about.st_size) let_go(&content);
    if (fd >= 0) close(fd);
    call->reading += now() - start;
    return content;
}

static JpegFile *open_jpeg(Call *call, Content content) {
    JpegFile *file = calloc(1, sizeof *file);
    if (!file) return NULL;
    memset(content.bytes + content.size, 0, JPEG_SLACK);
    file->jpeg.file = content.bytes;
    if (!jpeg_parse(&file->jpeg, content.size, &call->options)) {
        free(file->jpeg.bounds);
        free(file);
        return NULL;
    }
    file->jpeg.source.read = call->loops->read_jpeg;
    if ((file->in_stock = content.in_stock)) call->stock->used += content.size + JPEG_SLACK;
    call->held += content.size;
    return file;
}

static void open_image(Call *call, Image *image) {
    Content content = image->is_path ? read_file(call, image->bytes) : make_room(call, image->size);
    if (!content.bytes) return;
    if (!image->is_path) memcpy(content.bytes, image->bytes, content.size);
    if (content.bytes[0] == 0xff) {
        if (call->reads_jpeg && (image->jpeg = open_jpeg(call, content))) return;
    } else if (call->reads_png && content.size <= MAX_PNG_FILE) {
        image->png = png_decode(content.bytes, content.size, call->options.max_pixels, call->on_white);
        call->held += (size_t)image->png.width * image->png.height * image->png.bands;
    }
    let_go(&content);
}

static void drop(LazyImage *source) {
    JpegFile *file = (JpegFile *)source;
    if (file->in_stock)
        ((Stock *)PyCapsule_GetPointer(file->stock, STOCK))->users--;
    else
        free(file->jpeg.file);
    Py_XDECREF(file->stock);
    free(file->jpeg.bounds);
    free(file);
}

static void drop_capsule(PyObject *capsule) { drop(PyCapsule_GetPointer(capsule, LAZY_CAPSULE)); }

static PyObject *as_python(const Image *image, const Call *call, PyObject *stock) {
    const Decoded png = image->png;
    if (png.pixels) {
        const Py_ssize_t size = (Py_ssize_t)png.width * png.height * png.bands;
        PyObject *bytes = PyBytes_FromStringAndSize((char *)png.pixels, size);
        return as_pixels(call->type, bytes, png.width, png.height, png.bands);
    }
    if (image->jpeg && image->jpeg->in_stock) {
        image->jpeg->stock = Py_NewRef(stock);
        call->stock->users++;
    }
    return wrap_lazy(call->type, (LazyImage *)image->jpeg, drop, drop_capsule);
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
    JpegOptions *options = &call.options;
    int vector, upright;
    if (!PyArg_ParseTuple(args, "O&OO!n(ppp)npp(ii)i", pixels_type, &call.type, &stock, &PyTuple_Type,
                          &files, &budget, &vector, &call.reads_png, &call.reads_jpeg,
                          &max_pixels, &upright, &call.on_white, &options->least_width,
                          &options->least_height, &options->most_shrink))
        return NULL;
    call.loops = loops_for(vector);
    if (options->least_width < 1 || options->least_height < 1 || !call.loops)
        return PyErr_Format(PyExc_ValueError, "bad size of the draft, or no vector instructions");
    if (stock != Py_None && !(call.stock = PyCapsule_GetPointer(stock, STOCK))) return NULL;
    if (call.stock && !call.stock->users) call.stock->used = 0;
    options->max_pixels = Py_MAX(max_pixels, 0);
    options->upright = upright;

    const Py_ssize_t count = PyTuple_Size(files);
    Image *images = PyMem_Calloc(count, sizeof *images);
    if (!images) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) images[i] = from_python(PyTuple_GetItem(files, i));

    if (call.stock) call.stock->users++; /* A finalizer may open files before these are counted. */
    Py_BEGIN_ALLOW_THREADS
    const double deadline = now() + MAX_SECONDS;
    for (; done < count && (!done || ((Py_ssize_t)call.held < budget && now() < deadline)); done++)
        if (images[done].given) open_image(&call, &images[done]);
    Py_END_ALLOW_THREADS

    PyObject *list = PyList_New(done);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i < done) put(&list, i, as_python(&images[i], &call, stock));
        free(images[i].png.pixels);
        Py_XDECREF(images[i].given);
    }
    if (call.stock) call.stock->users--;
    PyMem_Free(images);
    return Py_BuildValue("Nnd", list, (Py_ssize_t)call.held, call.reading);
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
    {"stock", py_stock, METH_NOARGS, "New memory for files, for one thread."},
    {NULL, NULL, 0, NULL},
};

int add_decode_functions(PyObject *module) {
    jpeg_init();
    if (PyModule_AddIntConstant(module, "HAS_PNG", png_init()) < 0 ||
        PyModule_AddIntConstant(module, "HAS_JPEG", 1) < 0)
        return -1;
    return PyModule_AddFunctions(module, methods);
}
