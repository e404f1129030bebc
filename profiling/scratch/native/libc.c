/* The libc functions that read a path, which the guard does not see. Writes need no entry here. */
#include "layer.h"

#include <dirent.h>
#include <dlfcn.h>
#include <ftw.h>
#include <glob.h>
#include <stdarg.h>
#include <stdlib.h>

#define HERE AT_FDCWD
#define LINK AT_SYMLINK_NOFOLLOW

/* Defines `name` as one call on the layer. */
#define DEFINE(type, name, parameters, call) \
    REPLACE(type, name, parameters) {        \
        ensure_attached();                   \
        return with_errno(call);             \
    }
/* On 64-bit systems, the two names are one function. */
#define DEFINE_WITH_64(type, name, parameters, call) \
    DEFINE(type, name, parameters, call) DEFINE(type, name##64, parameters, call)

#define MODE_AFTER(flags)                   \
    ({                                      \
        va_list more;                       \
        va_start(more, flags);              \
        mode_t mode = va_arg(more, mode_t); \
        va_end(more);                       \
        mode;                               \
    })

typedef const char *Path;

DEFINE_WITH_64(int, open, (Path path, int flags, ...), layer_open(HERE, path, flags, MODE_AFTER(flags)))
DEFINE_WITH_64(int, openat, (int folder, Path path, int flags, ...),
               layer_open(folder, path, flags, MODE_AFTER(flags)))
DEFINE(int, __open_2, (Path path, int flags), layer_open(HERE, path, flags, 0))
DEFINE(int, __open64_2, (Path path, int flags), layer_open(HERE, path, flags, 0))
DEFINE(int, __openat_2, (int folder, Path path, int flags), layer_open(folder, path, flags, 0))
DEFINE(int, __openat64_2, (int folder, Path path, int flags), layer_open(folder, path, flags, 0))

DEFINE_WITH_64(int, stat, (Path path, void *out), layer_stat(HERE, path, out, 0))
DEFINE_WITH_64(int, lstat, (Path path, void *out), layer_stat(HERE, path, out, LINK))
DEFINE_WITH_64(int, fstat, (int file, void *out), layer_stat(file < 0 ? -1 : file, "", out, AT_EMPTY_PATH))
DEFINE_WITH_64(int, fstatat, (int folder, Path path, void *out, int flags),
               layer_stat(folder, path, out, flags))
/* Programs that were built for a glibc before 2.33, as wheels are, call these instead. */
DEFINE_WITH_64(int, __xstat, (int version, Path path, void *out), layer_stat(HERE, path, out, 0))
DEFINE_WITH_64(int, __lxstat, (int version, Path path, void *out), layer_stat(HERE, path, out, LINK))
DEFINE_WITH_64(int, __fxstat, (int version, int file, void *out),
               layer_stat(file < 0 ? -1 : file, "", out, AT_EMPTY_PATH))
DEFINE_WITH_64(int, __fxstatat, (int version, int folder, Path path, void *out, int flags),
               layer_stat(folder, path, out, flags))
DEFINE(int, statx, (int folder, Path path, int flags, unsigned mask, void *out),
       layer_statx(folder, path, flags, mask, out))

DEFINE(int, access, (Path path, int mode), layer_access(HERE, path, mode, 0))
DEFINE(int, eaccess, (Path path, int mode), layer_access(HERE, path, mode, 0))
DEFINE(int, euidaccess, (Path path, int mode), layer_access(HERE, path, mode, 0))
DEFINE(int, faccessat, (int folder, Path path, int mode, int flags),
       layer_access(folder, path, mode, flags))

DEFINE(ssize_t, readlink, (Path path, char *out, size_t size), layer_readlink(HERE, path, out, size))
DEFINE(ssize_t, __readlink_chk, (Path path, char *out, size_t size),
       layer_readlink(HERE, path, out, size))
DEFINE(ssize_t, readlinkat, (int folder, Path path, char *out, size_t size),
       layer_readlink(folder, path, out, size))
DEFINE(ssize_t, __readlinkat_chk, (int folder, Path path, char *out, size_t size),
       layer_readlink(folder, path, out, size))

DEFINE_WITH_64(int, statfs, (Path path, long out), call_on_actual(SYS_statfs, path, FOLLOW, out, 0, 0))
DEFINE(ssize_t, getxattr, (Path path, long name, long out, long size),
       call_on_actual(SYS_getxattr, path, FOLLOW, name, out, size))
DEFINE(ssize_t, lgetxattr, (Path path, long name, long out, long size),
       call_on_actual(SYS_lgetxattr, path, 0, name, out, size))
DEFINE(ssize_t, listxattr, (Path path, long out, long size),
       call_on_actual(SYS_listxattr, path, FOLLOW, out, size, 0))
DEFINE(ssize_t, llistxattr, (Path path, long out, long size),
       call_on_actual(SYS_llistxattr, path, 0, out, size, 0))

DEFINE(int, connect, (int socket, const void *address, unsigned size),
       layer_socket_call(SYS_connect, socket, address, size))
DEFINE(int, chdir, (Path path), layer_chdir(path))
DEFINE(int, fchdir, (int folder), ({
           long result = real(fchdir, folder);
           forget_working_folder();
           result;
       }))
DEFINE(long, syscall, (long number, long a, long b, long c, long d, long e, long f),
       layer_call(number, a, b, c, d, e, f))

REPLACE(char *, getcwd, (char *out, size_t size)) {
    char path[PATH_MAX];
    ensure_attached();
    if (with_errno(layer_getcwd(path, out || size ? size : sizeof path)) < 0) return NULL;
    if (!out) out = malloc(size ? size : strlen(path) + 1);
    return out ? strcpy(out, path) : NULL;
}
REPLACE(char *, __getcwd_chk, (char *out, size_t size)) { return replaced_getcwd(out, size); }
REPLACE(char *, get_current_dir_name, (void)) { return replaced_getcwd(NULL, 0); }

REPLACE(char *, realpath, (Path path, char *out)) {
    struct place place;
    ensure_attached();
    if (with_errno(resolve_existing(HERE, path, FOLLOW, &place)) < 0) return NULL;
    /* The walk stops at a link to an open file, such as /proc/self/exe. */
    if (place.where == KEPT && layer_readlink(HERE, place.path, place.actual, 1) > 0) {
        if (with_errno(read_link(place.path, place.actual)) < 0) return NULL;
        to_visible(strcpy(place.path, place.actual));
    }
    return out ? strcpy(out, place.path) : strdup(place.path);
}
REPLACE(char *, __realpath_chk, (Path path, char *out)) { return replaced_realpath(path, out); }
REPLACE(char *, canonicalize_file_name, (Path path)) { return replaced_realpath(path, NULL); }

/* The path to hand to a libc function that calls the kernel itself. `room` may hold it. */
Path path_for_libc(Path path, char *room) {
    struct place place;
    struct stat status;
    ensure_attached();
    if (!path) return path;
    bool is_plain = is_unchanged(HERE, path) && real_lstat(path, &status) == 0;
    if (is_plain && !S_ISLNK(status.st_mode)) return path;
    if (resolve_existing(HERE, path, FOLLOW, &place) < 0) return PLACEHOLDER;
    bool leads_there = real(newfstatat, HERE, path, &status, 0) == 0 &&
                       status.st_ino == place.status.st_ino && status.st_dev == place.status.st_dev;
    return leads_there ? path : strcpy(room, place.actual);
}

/* Defines `name` to call libc's own with that path. */
#define REDIRECT(type, name, parameters, ...)    \
    REPLACE(type, name, parameters) {            \
        char room[PATH_MAX];                     \
        path = path_for_libc(path, room);        \
        return NEXT(name)(__VA_ARGS__);          \
    }

REDIRECT(int, statvfs, (Path path, void *out), path, out)
REDIRECT(int, statvfs64, (Path path, void *out), path, out)
REDIRECT(long, pathconf, (Path path, int name), path, name)
REDIRECT(int, nftw, (Path path, void *visit, int files, int flags), path, visit, files, flags)
REDIRECT(int, nftw64, (Path path, void *visit, int files, int flags), path, visit, files, flags)
REDIRECT(int, inotify_add_watch, (int watcher, Path path, uint32_t events), watcher, path, events)
REDIRECT(int, posix_spawn_file_actions_addchdir_np, (void *actions, Path path), actions, path)

static bool only_reads(const char *mode) { return mode[0] == 'r' && !strchr(mode, '+'); }

/* When a stream is opened for writing, the guard sees it. */
REPLACE(FILE *, fopen, (Path path, const char *mode)) {
    ensure_attached();
    if (!only_reads(mode)) return NEXT(fopen)(path, mode);
    int flags = O_RDONLY | (strchr(mode, 'e') ? O_CLOEXEC : 0);
    int descriptor = with_errno(layer_open(HERE, path, flags, 0));
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, mode);
    if (!stream && descriptor >= 0) real(close, descriptor);
    return stream;
}
REPLACE(FILE *, fopen64, (Path path, const char *mode)) { return replaced_fopen(path, mode); }

REPLACE(FILE *, freopen, (Path path, const char *mode, FILE *stream)) {
    char room[PATH_MAX];
    return NEXT(freopen)(only_reads(mode) ? path_for_libc(path, room) : path, mode, stream);
}
REPLACE(FILE *, freopen64, (Path path, const char *mode, FILE *stream)) {
    return replaced_freopen(path, mode, stream);
}

REPLACE(DIR *, fdopendir, (int descriptor)) {
    struct place place;
    ensure_attached();
    /* If the folder has changed since it was opened, its shadow takes the descriptor over. */
    if (resolve_descriptor(descriptor, 0, &place) == 0 && place.where == LAYERED) {
        long shadow = layer_open(HERE, place.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
        int flags = real(fcntl, descriptor, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
        if (shadow >= 0) real(dup3, shadow, descriptor, flags);
        if (shadow >= 0) real(close, shadow);
    }
    return NEXT(fdopendir)(descriptor);
}

REPLACE(DIR *, opendir, (Path path)) {
    ensure_attached();
    int descriptor = with_errno(layer_open(HERE, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0));
    DIR *folder = descriptor < 0 ? NULL : NEXT(fdopendir)(descriptor);
    if (!folder && descriptor >= 0) real(close, descriptor);
    return folder;
}

/* A link may be a placeholder. Callers ask `lstat` about an entry of unknown type. */
REPLACE(struct dirent *, readdir, (DIR *folder)) {
    struct dirent *entry = NEXT(readdir)(folder);
    if (entry && entry->d_type == DT_LNK) entry->d_type = DT_UNKNOWN;
    return entry;
}
REPLACE(struct dirent *, readdir64, (DIR *folder)) { return replaced_readdir(folder); }

REPLACE(int, glob, (Path pattern, int flags, void *on_error, glob_t *found)) {
    if (!(flags & GLOB_ALTDIRFUNC)) {
        found->gl_opendir = (void *)replaced_opendir;
        found->gl_readdir = (void *)replaced_readdir;
        found->gl_closedir = (void *)closedir;
        found->gl_stat = (void *)replaced_stat;
        found->gl_lstat = (void *)replaced_lstat;
    }
    return NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}
REPLACE(int, glob64, (Path pattern, int flags, void *on_error, glob_t *found)) {
    return replaced_glob(pattern, flags, on_error, found);
}

/* The kernel kills a thread that the guard stops while SIGSYS is blocked or ignored. */

static const sigset_t *without_trap(const sigset_t *signals, sigset_t *room) {
    if (!signals) return NULL;
    *room = *signals;
    sigdelset(room, SIGSYS);
    return room;
}

REPLACE(int, sigprocmask, (int how, const sigset_t *signals, sigset_t *before)) {
    sigset_t room;
    return NEXT(sigprocmask)(how, without_trap(signals, &room), before);
}

REPLACE(int, pthread_sigmask, (int how, const sigset_t *signals, sigset_t *before)) {
    sigset_t room;
    return NEXT(pthread_sigmask)(how, without_trap(signals, &room), before);
}

REPLACE(int, sigsuspend, (const sigset_t *signals)) {
    sigset_t room;
    return NEXT(sigsuspend)(without_trap(signals, &room));
}

REPLACE(int, sigaction, (int number, const struct sigaction *action, struct sigaction *before)) {
    struct sigaction changed;
    if (!action || number == SIGSYS) return NEXT(sigaction)(number, NULL, before);
    changed = *action;
    sigdelset(&changed.sa_mask, SIGSYS);
    return NEXT(sigaction)(number, &changed, before);
}

REPLACE(sighandler_t, signal, (int number, sighandler_t handler)) {
    return number == SIGSYS ? SIG_DFL : NEXT(signal)(number, handler);
}
