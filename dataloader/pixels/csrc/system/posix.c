/* Files on Linux and macOS. */
#ifndef _WIN32
#define _FILE_OFFSET_BITS 64
#include "system/system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

static Moment as_moment(struct timespec time) { return (Moment){time.tv_sec, time.tv_nsec}; }

bool stamp_file(const char *name, Stamp *stamp) {
    struct stat about;
    if (stat(name, &about) || !S_ISREG(about.st_mode)) return false;
    *stamp = (Stamp){about.st_ino, about.st_size, as_moment(about.st_mtim), as_moment(about.st_ctim)};
    return true;
}

Handle open_file(const char *name, int64_t *size) {
    const int fd = open(name, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe would wait for a writer. */
    if (fd < 0) return NO_HANDLE;
    struct stat about;
    if (fstat(fd, &about) || !S_ISREG(about.st_mode)) {
        close(fd);
        return NO_HANDLE;
    }
    *size = about.st_size;
    return fd;
}

void close_handle(Handle file) { close((int)file); }

Handle handle_of(int descriptor) { return descriptor; }

bool read_at(Handle file, void *to, size_t size, uint64_t at) {
    return at <= INT64_MAX && pread((int)file, to, size, (off_t)at) == (ssize_t)size;
}
#endif
