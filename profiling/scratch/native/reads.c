/* The system calls that only look at a path. */
#include "layer.h"

#include <stddef.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

/* The fast path's callers stay small, and only these functions take room for a walk. */
#define SLOW static __attribute__((noinline))

static int how_of(const char *path, int flags) {
    return flags & AT_SYMLINK_NOFOLLOW && !ends_in_slash(path) ? 0 : FOLLOW;
}

static bool is_descriptor(const char *path, int flags) {
    return flags & AT_EMPTY_PATH && (!path || !*path);
}

/* A shadow or a copy passes for the user's own: `rm -r` and git check that a file stays itself. */
SLOW void disguise(struct stat *status) {
    char path[PATH_MAX], record[PATH_MAX];
    struct stat other;
    ino_t shadow = status->st_ino;
    record_path(record, S_ISDIR(status->st_mode) ? "origins" : "copies", shadow);
    if (read_link(record, path) < 0 || real_lstat(path, &other) < 0) return;
    status->st_dev = other.st_dev;
    status->st_ino = other.st_ino;
    if (!S_ISDIR(status->st_mode)) return;
    status->st_nlink = 1; /* As on file systems that do not count subfolders. */
    record_path(path, "modes", shadow);
    real_lstat(path, &other);
    status->st_mode = other.st_mode;
    status->st_uid = other.st_uid;
    status->st_gid = other.st_gid;
}

SLOW long stat_by_walking(int folder, const char *path, struct stat *status, int flags) {
    struct place place;
    TRY(resolve_existing(folder, path, how_of(path, flags), &place));
    *status = place.status;
    if (may_stand_in(status)) disguise(status);
    return 0;
}

long layer_stat(int folder, const char *path, struct stat *status, int flags) {
    if (is_descriptor(path, flags)) {
        TRY(real(newfstatat, folder, "", status, flags));
        if (may_stand_in(status)) disguise(status);
        return 0;
    }
    if (is_unchanged(folder, path)) {
        long found = real(newfstatat, folder, path, status, flags | AT_SYMLINK_NOFOLLOW);
        if (found == 0 && !S_ISLNK(status->st_mode)) return 0;
        /* Python's imports ask for many files that do not exist. */
        if (found == -ENOENT && strchr(path, '/')) return found;
    }
    return stat_by_walking(folder, path, status, flags);
}

SLOW long statx_by_walking(int folder, const char *path, int flags, unsigned mask,
                           struct statx *status) {
    struct place place;
    TRY(resolve_existing(folder, path, how_of(path, flags), &place));
    return real(statx, AT_FDCWD, place.actual, flags, mask, status);
}

long layer_statx(int folder, const char *path, int flags, unsigned mask, struct statx *status) {
    if (is_descriptor(path, flags)) {
        TRY(real(statx, folder, path, flags, mask, status));
    } else if (!is_unchanged(folder, path) ||
               real(statx, folder, path, flags | AT_SYMLINK_NOFOLLOW, mask, status) < 0 ||
               S_ISLNK(status->stx_mode)) {
        TRY(statx_by_walking(folder, path, flags, mask, status));
    }
    struct stat shown = {
        .st_dev = makedev(status->stx_dev_major, status->stx_dev_minor),
        .st_ino = status->stx_ino,
        .st_mode = status->stx_mode,
        .st_nlink = status->stx_nlink,
        .st_uid = status->stx_uid,
        .st_gid = status->stx_gid,
    };
    if (!may_stand_in(&shown)) return 0;
    disguise(&shown);
    status->stx_dev_major = major(shown.st_dev);
    status->stx_dev_minor = minor(shown.st_dev);
    status->stx_ino = shown.st_ino;
    status->stx_mode = shown.st_mode;
    status->stx_nlink = shown.st_nlink;
    status->stx_uid = shown.st_uid;
    status->stx_gid = shown.st_gid;
    return 0;
}

long layer_access(int folder, const char *path, int mode, int flags) {
    char holder[PATH_MAX];
    struct place place;
    if (is_descriptor(path, flags)) TRY(resolve_descriptor(folder, 0, &place));
    else TRY(resolve_existing(folder, path, how_of(path, flags), &place));
    if (S_ISLNK(place.status.st_mode)) return 0;
    holder_of_mode(&place, holder);
    return real(faccessat, AT_FDCWD, holder, mode);
}

long layer_readlink(int folder, const char *path, char *out, size_t size) {
    char target[PATH_MAX];
    struct place place;
    if (path && !*path) return real(readlinkat, folder, path, out, size);
    TRY(resolve_existing(folder, path, how_of(path, AT_SYMLINK_NOFOLLOW), &place));
    TRY(read_link(place.actual, target));
    if (!strncmp(place.path, "/proc/", strlen("/proc/"))) TRY(to_visible(target));
    size_t length = strlen(target) < size ? strlen(target) : size;
    memcpy(out, target, length);
    return length;
}

/* For a call whose first argument is a path, and that changes nothing. */
long call_on_actual(long number, const char *path, int how, long b, long c, long d) {
    struct place place;
    TRY(resolve_existing(AT_FDCWD, path, how, &place));
    return passed_call(number, (long)place.actual, b, c, d, 0);
}

long layer_chdir(const char *path) {
    char origin[PATH_MAX];
    struct place place;
    TRY(resolve_existing(AT_FDCWD, path, FOLLOW, &place));
    /* Relative paths take the fast path only from the user's own folder. */
    bool is_shadow = may_stand_in(&place.status) && origin_of(place.status.st_ino, origin);
    TRY(real(chdir, is_shadow ? origin : place.actual));
    forget_working_folder();
    return 0;
}

long layer_getcwd(char *out, size_t size) {
    char path[PATH_MAX];
    TRY(real(getcwd, path, sizeof path));
    TRY(to_visible(path));
    if (strlen(path) >= size) return -ERANGE;
    return strlen(strcpy(out, path)) + 1;
}

/* An address holds few bytes, so a long path is spelled from an open folder. */
static long call_with_path(long number, int socket, char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t room = sizeof address.sun_path;
    long folder = -1, result = -ENAMETOOLONG;
    size_t length = snprintf(address.sun_path, room, "%s", path);
    if (length >= room) {
        char *slash = strrchr(path, '/');
        *slash = 0;
        TRY(folder = real(openat, AT_FDCWD, path, O_PATH | O_CLOEXEC));
        length = snprintf(address.sun_path, room, "/proc/%ld/fd/%ld/%s", real(getpid, 0), folder,
                          slash + 1);
    }
    if (length < room) result = passed_call(number, socket, (long)&address, sizeof address, 0, 0);
    /* A server hands out the name that it was bound to, which must go on working. */
    if (folder >= 0 && (number != SYS_bind || result < 0)) real(close, folder);
    return result;
}

static long bind_in_layer(int socket, const char *path, struct place *place) {
    TRY(resolve(AT_FDCWD, path, 0, place));
    if (place->exists) return -EADDRINUSE;
    TRY(prepare_entry(place, false));
    return call_with_path(SYS_bind, socket, place->actual);
}

SLOW long call_on_socket_file(long number, int socket, const char *path) {
    struct place place;
    sigset_t signals;
    if (number == SYS_connect) {
        TRY(resolve_existing(AT_FDCWD, path, FOLLOW, &place));
        return call_with_path(number, socket, place.actual);
    }
    lock_layer(&signals);
    long result = bind_in_layer(socket, path, &place);
    unlock_layer(&signals);
    return result;
}

/* bind and connect. Only a Unix socket with a name in the file system concerns the layer. */
long layer_socket_call(long number, int socket, const void *address, unsigned size) {
    const struct sockaddr_un *local = address;
    size_t start = offsetof(struct sockaddr_un, sun_path);
    char path[sizeof local->sun_path + 1] = {0};
    if (!local || size <= start || size > sizeof *local || local->sun_family != AF_UNIX ||
        !local->sun_path[0])
        return passed_call(number, socket, (long)address, size, 0, 0);
    memcpy(path, local->sun_path, size - start);
    return call_on_socket_file(number, socket, path);
}
