/* The Python binding of the PNG and JPEG decoders. They take bytes, wherever those came from. */
#include "binding.h"
#include "jpeg.h"

#define MAX_FILE (64 << 20)
/* A PNG file is decoded now and a JPEG file later. Decoded pixels use up the budget this many
 * times as fast, because they should still be in the CPU cache when the kernel gets them. */
#define DECODED_WEIGHT 32

typedef struct {
    LazyImage *jpeg;
    Decoded png;
} Image;

static bool has_jpeg(void) {
#if JPEG_DECODER
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#else
    return false;
#endif
}

static void drop(LazyImage *source) {
    Jpeg *jpeg = (Jpeg *)source;
    free(jpeg->bounds);
    free(jpeg->file);
    free(jpeg);
}

static void drop_capsule(PyObject *capsule) { drop(PyCapsule_GetPointer(capsule, LAZY_CAPSULE)); }

/* Both decoders work in place, so they need memory of their own. Nothing here needs the GIL. */
static uint8_t *take(PyObject *content, size_t *size) {
    if (PyCapsule_IsValid(content, FILE_CAPSULE)) {
        uint8_t *file = PyCapsule_GetPointer(content, FILE_CAPSULE);
        *size = (size_t)PyCapsule_GetContext(content);
        PyCapsule_SetName(content, NULL);
        return file;
    }
    *size = PyBytes_Check(content) ? PyBytes_GET_SIZE(content) : 0;
    uint8_t *file = *size && *size <= MAX_FILE ? malloc(*size + JPEG_SLACK) : NULL;
    return file ? memcpy(file, PyBytes_AS_STRING(content), *size) : NULL;
}

static Image decode(PyObject *content, size_t max_pixels, bool upright, bool is_jpeg) {
    size_t size;
    uint8_t *file = take(content, &size);
    Image image = {0};
    if (!file) return image;
    Jpeg *jpeg = is_jpeg && has_jpeg() ? calloc(1, sizeof *jpeg) : NULL;
    if (!jpeg) {
#if HAVE_ZLIB
        if (!is_jpeg) image.png = png_decode(file, size, max_pixels);
#endif
        free(file);
        return image;
    }
    memset(file + size, 0, JPEG_SLACK);
    jpeg->file = file;
    if (!jpeg_parse(jpeg, size, max_pixels, upright)) {
        drop(&jpeg->source);
        return image;
    }
#if JPEG_DECODER
    jpeg->source.read = jpeg_read;
#endif
    return (Image){.jpeg = &jpeg->source};
}

static PyObject *as_python(Image image) {
    const Decoded png = image.png;
    if (!png.pixels) return wrap_lazy(image.jpeg, drop, drop_capsule);
    return Py_BuildValue("y#(ii)s", png.pixels, (Py_ssize_t)png.width * png.height * png.bands,
                         png.width, png.height, png.bands == 1 ? "L" : "RGB");
}

static PyObject *py_decode(PyObject *module, PyObject *args) {
    PyObject *files;
    Py_ssize_t max_pixels, budget, done = 0;
    int upright, is_jpeg;
    if (!PyArg_ParseTuple(args, "O!nnpp", &PyTuple_Type, &files, &max_pixels, &budget, &upright,
                          &is_jpeg))
        return NULL;
    const Py_ssize_t count = PyTuple_GET_SIZE(files);
    Image *images = PyMem_Calloc(count, sizeof *images);
    if (!images) return PyErr_NoMemory();

    Py_BEGIN_ALLOW_THREADS
    const double deadline = now() + MAX_SECONDS;
    for (; done < count && (!done || (budget > 0 && now() < deadline)); done++) {
        PyObject *file = PyTuple_GET_ITEM(files, done);
        const Image image = decode(file, Py_MAX(max_pixels, 0), upright, is_jpeg);
        if (image.jpeg) budget -= (Py_ssize_t)image.jpeg->width * image.jpeg->height;
        budget -= (Py_ssize_t)image.png.width * image.png.height * DECODED_WEIGHT;
        images[done] = image;
    }
    Py_END_ALLOW_THREADS

    PyObject *list = PyList_New(done);
    for (Py_ssize_t i = 0; i < done; i++) {
        put(&list, i, as_python(images[i]));
        free(images[i].png.pixels);
    }
    PyMem_Free(images);
    return list;
}

static PyMethodDef methods[] = {
    {"decode", py_decode, METH_VARARGS,
     "Open the first files, at least one, until `budget` pixels are reached. "
     "Each gives its pixels, size and mode, or None if it was declined."},
    {NULL, NULL, 0, NULL},
};

int add_decode_functions(PyObject *module) {
    jpeg_init();
    if (PyModule_AddIntConstant(module, "HAS_PNG", HAVE_ZLIB) < 0 ||
        PyModule_AddIntConstant(module, "HAS_JPEG", has_jpeg()) < 0)
        return -1;
    return PyModule_AddFunctions(module, methods);
}
