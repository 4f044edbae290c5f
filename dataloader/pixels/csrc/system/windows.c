/* Files on Windows, where only the calls for UTF-16 reach names in any script. */
#ifdef _WIN32
#include "system/system.h"

#include <io.h>
#include <windows.h>

#define TICKS_PER_SECOND 10000000
#define SECONDS_BEFORE_1970 11644473600 /* File times count from 1601. */

static Moment as_moment(int64_t ticks) {
    return (Moment){ticks / TICKS_PER_SECOND - SECONDS_BEFORE_1970, ticks % TICKS_PER_SECOND * 100};
}

/* Other programs may go on writing, renaming and deleting the file. A folder fails to open. */
static HANDLE open_regular(const char *name, DWORD access) {
    const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    const HANDLE file = CreateFileW((const wchar_t *)name, access, sharing, NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE || GetFileType(file) == FILE_TYPE_DISK) return file;
    CloseHandle(file);
    return INVALID_HANDLE_VALUE;
}

bool stamp_file(const char *name, Stamp *stamp) {
    const HANDLE file = open_regular(name, FILE_READ_ATTRIBUTES);
    if (file == INVALID_HANDLE_VALUE) return false;
    BY_HANDLE_FILE_INFORMATION about;
    FILE_BASIC_INFO times;
    const bool ok = GetFileInformationByHandle(file, &about) &&
                    GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times);
    CloseHandle(file);
    if (!ok) return false;
    const int64_t modified = times.LastWriteTime.QuadPart, changed = times.ChangeTime.QuadPart;
    *stamp = (Stamp){
        .inode = (uint64_t)about.nFileIndexHigh << 32 | about.nFileIndexLow,
        .size = (int64_t)about.nFileSizeHigh << 32 | about.nFileSizeLow,
        .modified = as_moment(modified),
        .changed = as_moment(changed ? changed : modified), /* FAT keeps no time of change. */
    };
    return true;
}

Handle open_file(const char *name, int64_t *size) {
    const HANDLE file = open_regular(name, GENERIC_READ);
    if (file == INVALID_HANDLE_VALUE) return NO_HANDLE;
    LARGE_INTEGER length;
    if (!GetFileSizeEx(file, &length)) {
        CloseHandle(file);
        return NO_HANDLE;
    }
    *size = length.QuadPart;
    return (Handle)file;
}

void close_handle(Handle file) { CloseHandle((HANDLE)file); }

Handle handle_of(int descriptor) { return _get_osfhandle(descriptor); }

bool read_at(Handle file, void *to, size_t size, uint64_t at) {
    OVERLAPPED place = {.Offset = (DWORD)at, .OffsetHigh = (DWORD)(at >> 32)};
    DWORD done;
    return at <= INT64_MAX && size <= MAXDWORD && ReadFile((HANDLE)file, to, (DWORD)size, &done, &place) &&
           done == size;
}
#endif
