/* Making shadows, placeholders and copies. All that changes the layer needs its lock.
 *
 * Readers take no lock, so each entry appears in one step, and is marked as changed before that.
 * Facts about a shadow are kept under its inode number, so they follow it through a rename:
 *
 *   origins/N   a link to its origin
 *   filled/N    exists once it is filled
 *   modes/N     a folder with the mode that the command gave it. The shadow itself stays writable
 *   copies/N    for a file, a link to the user's file that it is a copy of
 */
#include "layer.h"

#include <dirent.h>
#include <linux/fs.h>
#include <sys/uio.h>

void lock_layer(sigset_t *signals) {
    /* A signal handler that wrote a file would wait for this lock for ever. */
    sigset_t all;
    sigfillset(&all);
    real(rt_sigprocmask, SIG_SETMASK, &all, signals, _NSIG / 8);
    if (pthread_mutex_lock(&state->lock) == EOWNERDEAD) pthread_mutex_consistent(&state->lock);
}

void unlock_layer(const sigset_t *signals) {
    pthread_mutex_unlock(&state->lock);
    real(rt_sigprocmask, SIG_SETMASK, signals, NULL, _NSIG / 8);
}

void record_path(char *out, const char *kind, ino_t folder) {
    snprintf(out, PATH_MAX, "%s/%s/%lu", layer, kind, (unsigned long)folder);
}

/* False for a folder that the command made. */
bool origin_of(ino_t shadow, char *origin) {
    char record[PATH_MAX];
    record_path(record, "origins", shadow);
    return read_link(record, origin) > 0;
}

bool is_filled(ino_t shadow) {
    char record[PATH_MAX];
    struct stat status;
    record_path(record, "filled", shadow);
    return real_lstat(record, &status) == 0;
}

/* The path whose mode and owner the command is to see for `place`. */
void holder_of_mode(const struct place *place, char *out) {
    struct stat status;
    if (place->where == LAYERED && S_ISDIR(place->status.st_mode)) {
        record_path(out, "modes", place->status.st_ino);
        if (real_lstat(out, &status) == 0 || origin_of(place->status.st_ino, out)) return;
    }
    strcpy(out, place->actual);
}

/* A folder is gone, and the next one may get its inode number. */
void forget_folder(ino_t folder) {
    char record[PATH_MAX];
    record_path(record, "origins", folder);
    real(unlinkat, AT_FDCWD, record, 0);
    record_path(record, "filled", folder);
    real(unlinkat, AT_FDCWD, record, 0);
    record_path(record, "modes", folder);
    real(unlinkat, AT_FDCWD, record, AT_REMOVEDIR);
}

/* Adds two texts, each ending in a zero byte, to the layer's file `name`. */
long append_to(const char *name, const char *first, const char *second) {
    char file[PATH_MAX];
    TRY(join(file, layer, name));
    long descriptor = real(openat, AT_FDCWD, file, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    TRY(descriptor);
    struct iovec parts[] = {{(void *)first, strlen(first) + 1}, {(void *)second, strlen(second) + 1}};
    long written = real(writev, descriptor, parts, 2);
    real(close, descriptor);
    return written;
}

/* The name under which an entry is put together. A process that was killed may have left one. */
static void clear_draft(char *draft) {
    join(draft, layer, "draft");
    if (real(unlinkat, AT_FDCWD, draft, 0) == -EISDIR) real(unlinkat, AT_FDCWD, draft, AT_REMOVEDIR);
}

static long path_in_layer(char *out, const char *path) { return join(out, layer_root, path + 1); }

/* Puts the draft in the place of the user's file. The folder around it must be in the layer. */
static long publish(const char *draft, struct place *place) {
    struct timespec times[] = {place->status.st_atim, place->status.st_mtim};
    real(utimensat, AT_FDCWD, draft, times, AT_SYMLINK_NOFOLLOW);
    TRY(path_in_layer(place->actual, place->path));
    mark_changed(place->path);
    long moved = real(renameat, AT_FDCWD, draft, AT_FDCWD, place->actual);
    /* A folder cannot be renamed over a placeholder, and some file systems cannot swap the two. */
    if (moved == -ENOTDIR)
        moved = real(renameat2, AT_FDCWD, draft, AT_FDCWD, place->actual, RENAME_EXCHANGE);
    if (moved == -EINVAL) {
        TRY(real(unlinkat, AT_FDCWD, place->actual, 0));
        moved = real(renameat, AT_FDCWD, draft, AT_FDCWD, place->actual);
    }
    TRY(moved);
    place->where = LAYERED;
    return real_lstat(place->actual, &place->status);
}

static long new_shadow(const char *path, const char *origin) {
    char record[PATH_MAX];
    struct stat status;
    TRY(real(mkdirat, AT_FDCWD, path, 0700));
    TRY(real(fchmodat, AT_FDCWD, path, 0700));
    TRY(real_lstat(path, &status));
    forget_folder(status.st_ino);
    mark_stand_in(status.st_ino);
    record_path(record, "origins", status.st_ino);
    return real(symlinkat, origin, AT_FDCWD, record);
}

long make_root(void) { return new_shadow(layer_root, "/"); }

/* Brings the folder `place`, and every folder above it, into the layer. */
long make_shadow(struct place *place) {
    char path[PATH_MAX], draft[PATH_MAX];
    if (place->where != ORIGINAL) return 0;
    strcpy(path, place->path);
    for (char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        char after = *end;
        *end = 0;
        TRY(resolve_existing(AT_FDCWD, path, 0, place));
        *end = after;
        if (place->where != ORIGINAL) continue;
        clear_draft(draft);
        TRY(new_shadow(draft, place->actual));
        TRY(publish(draft, place));
    }
    return 0;
}

static long add_placeholder(const char *original, int folder, const char *name) {
    char target[PATH_MAX];
    TRY(join(target, PLACEHOLDER, original + 1));
    long made = real(symlinkat, target, folder, name);
    return made == -EEXIST ? 0 : made;
}

static long add_placeholders(const char *origin, int source, int shadow) {
    char entries[4096] __attribute__((aligned(8))), original[PATH_MAX];
    long size;
    while ((size = real(getdents64, source, entries, sizeof entries)) > 0) {
        struct dirent64 *entry;
        for (long offset = 0; offset < size; offset += entry->d_reclen) {
            entry = (struct dirent64 *)(entries + offset);
            TRY(join(original, origin, entry->d_name));
            /* The layer is left out, so that emptying the temporary folder does not reach it. */
            if (strcmp(original, layer)) TRY(add_placeholder(original, shadow, entry->d_name));
        }
    }
    return size;
}

long fill(const struct place *folder) {
    char origin[PATH_MAX];
    ino_t inode = folder->status.st_ino;
    if (!origin_of(inode, origin) || is_filled(inode)) return 0;
    long source = real(openat, AT_FDCWD, origin, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    TRY(source);
    long shadow = real(openat, AT_FDCWD, folder->actual, O_PATH | O_CLOEXEC);
    long added = shadow < 0 ? shadow : add_placeholders(origin, source, shadow);
    real(close, source);
    if (shadow >= 0) real(close, shadow);
    TRY(added);
    struct timespec times[] = {folder->status.st_atim, folder->status.st_mtim};
    real(utimensat, AT_FDCWD, folder->actual, times, 0);
    record_path(origin, "filled", inode);
    return real(symlinkat, ".", AT_FDCWD, origin);
}

static long resolve_parent(const struct place *place, struct place *parent) {
    char path[PATH_MAX];
    strcpy(path, place->path);
    strrchr(path, '/')[1] = 0;
    return resolve_existing(AT_FDCWD, path, 0, parent);
}

static long copy_data(const char *original, int copy) {
    long source = real(openat, AT_FDCWD, original, O_RDONLY | O_CLOEXEC), copied = 0;
    TRY(source);
    /* Where the file system can share blocks between files, that copies nothing. */
    if (real(ioctl, copy, FICLONE, source) < 0)
        while ((copied = real(sendfile, copy, source, NULL, 1 << 30)) > 0) continue;
    real(close, source);
    return copied;
}

static long copy_file(const struct place *place, const char *draft, bool with_data) {
    long copy = real(openat, AT_FDCWD, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    TRY(copy);
    long copied = with_data ? copy_data(place->actual, copy) : 0;
    real(fchown, copy, place->status.st_uid, place->status.st_gid);
    real(fchmod, copy, place->status.st_mode & 07777);
    real(close, copy);
    return copied;
}

static __attribute__((noinline)) long make_parent_shadow(const struct place *place) {
    struct place parent;
    TRY(resolve_parent(place, &parent));
    return make_shadow(&parent);
}

/* Makes `place` the layer's own, so that its data or its attributes can be changed. */
long copy_up(struct place *place, bool with_data) {
    char draft[PATH_MAX], target[PATH_MAX];
    if (place->where != ORIGINAL) return 0;
    if (S_ISDIR(place->status.st_mode)) return make_shadow(place);
    TRY(make_parent_shadow(place));
    clear_draft(draft);
    if (S_ISLNK(place->status.st_mode)) {
        TRY(read_link(place->actual, target));
        TRY(real(symlinkat, target, AT_FDCWD, draft));
    } else if (S_ISREG(place->status.st_mode)) {
        TRY(copy_file(place, draft, with_data));
    } else {
        /* A copy of a pipe or a device would be cut off from whoever is at its other end. */
        return -EPERM;
    }
    strcpy(target, place->actual);
    TRY(publish(draft, place));
    if (!S_ISREG(place->status.st_mode)) return 0;
    mark_stand_in(place->status.st_ino);
    record_path(draft, "copies", place->status.st_ino);
    real(unlinkat, AT_FDCWD, draft, 0);
    return real(symlinkat, target, AT_FDCWD, draft);
}

/* Readies the entry at `place` to be made, replaced or, with `loses_name`, taken away.
 * Its `actual` is then that entry of the layer: a placeholder, if it is one of the user's files. */
long prepare_entry(struct place *place, bool loses_name) {
    char other[PATH_MAX];
    struct place parent;
    struct stat status;
    if (place->where == KEPT) return 0;
    if (!strcmp(place->path, "/")) return -EBUSY;
    TRY(resolve_parent(place, &parent));
    holder_of_mode(&parent, other);
    TRY(real(faccessat, AT_FDCWD, other, W_OK | X_OK));
    TRY(make_shadow(&parent));
    if (loses_name && origin_of(parent.status.st_ino, other)) {
        TRY(join(other, other, strrchr(place->path, '/') + 1));
        if (real_lstat(other, &status) == 0) TRY(fill(&parent));
    }
    mark_changed(place->path);
    if (place->where == ORIGINAL && S_ISDIR(place->status.st_mode)) return make_shadow(place);
    TRY(path_in_layer(other, place->path));
    if (place->where == ORIGINAL) TRY(add_placeholder(place->actual, AT_FDCWD, other));
    strcpy(place->actual, other);
    return 0;
}
