/* The few calls for files that differ between Windows and all other systems. None needs the GIL. */
#ifndef DATALOADER_SYSTEM_H
#define DATALOADER_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* This is a descriptor, or on Windows a handle. */
typedef intptr_t Handle;
#define NO_HANDLE ((Handle)-1)

typedef struct {
    int64_t seconds; /* They count from 1970. */
    long nanoseconds;
} Moment;

/* Any change to a file shows in these. */
typedef struct {
    uint64_t inode;
    int64_t size;
    Moment modified, changed;
} Stamp;

/* Each `name` holds the bytes of a result of `system_name`. Only regular files count as files. */
bool stamp_file(const char *name, Stamp *stamp);
Handle open_file(const char *name, int64_t *size);
void close_handle(Handle file);
/* The descriptor, which is one of Python's, stays the owner. */
Handle handle_of(int descriptor);
/* This fails unless all the bytes came. Several threads may use one handle. */
bool read_at(Handle file, void *to, size_t size, uint64_t at);

#endif
