/* The system calls that change files, as they act on the layer. */
#include "layer.h"

#include <linux/fs.h>

/* The result of `work`, which runs while this thread alone may change the layer. */
#define LOCKED(work)               \
    ({                             \
        sigset_t signals_;         \
        lock_layer(&signals_);     \
        long locked_ = (work);     \
        unlock_layer(&signals_);   \
        locked_;                   \
    })

static bool is_folder(const struct place *place) {
    return place->exists && S_ISDIR(place->status.st_mode);
}

static bool is_temporary(int flags) { return (flags & O_TMPFILE) == O_TMPFILE; }

static bool opens_to_write(int flags) { return !(flags & O_PATH) && flags & (O_ACCMODE | O_TRUNC); }

static long resolve_to_open(int folder, const char *path, int flags, struct place *place) {
    bool must_create = (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
    int how = (flags & O_NOFOLLOW && !ends_in_slash(path)) || must_create ? 0 : FOLLOW;
    if (opens_to_write(flags)) how |= TO_CHANGE;
    if (flags & O_CREAT) how = ends_in_slash(path) ? TO_CREATE : how | TO_CREATE;
    TRY(resolve(folder, path, how, place));
    if (flags & O_CREAT && place->ends_in_slash && !place->dots) return -EISDIR;
    if (!place->exists && !(flags & O_CREAT)) return -ENOENT;
    return place->exists && must_create ? -EEXIST : 0;
}

/* Whether the layer must change before `place` can be opened. */
static bool needs_preparing(const struct place *place, int flags) {
    if (place->where == KEPT) return false;
    if (place->where == MISSING) return true;
    if (is_folder(place)) return is_temporary(flags) || (place->where == LAYERED && !(flags & O_PATH));
    return place->where == ORIGINAL && S_ISREG(place->status.st_mode) && opens_to_write(flags) &&
           !(flags & O_DIRECTORY);
}

static long open_place(const struct place *place, int flags, mode_t mode) {
    /* The walk has followed every link, so one that is there now leads out of the layer. */
    if (place->where != KEPT) flags |= O_NOFOLLOW;
    if (place->where == ORIGINAL && !is_folder(place)) flags &= ~O_CREAT;
    return real(openat, AT_FDCWD, place->actual, flags, mode);
}

/* Opening a pipe waits for its other end, so that is left until the lock is free. */
#define OPEN_UNLOCKED (-EINPROGRESS)

static long prepare_and_open(int folder, const char *path, int flags, mode_t mode,
                             struct place *place) {
    TRY(resolve_to_open(folder, path, flags, place));
    if (!needs_preparing(place, flags)) return OPEN_UNLOCKED;
    if (place->where == MISSING) {
        TRY(prepare_entry(place, false));
    } else if (is_temporary(flags)) {
        TRY(layer_access(AT_FDCWD, place->path, W_OK | X_OK, 0));
        TRY(make_shadow(place));
    } else if (is_folder(place)) {
        TRY(fill(place));
    } else {
        TRY(real(faccessat, AT_FDCWD, place->actual, W_OK));
        TRY(copy_up(place, !(flags & O_TRUNC)));
    }
    return open_place(place, flags, mode);
}

static __attribute__((noinline)) long open_by_walking(int folder, const char *path, int flags,
                                                      mode_t mode) {
    struct place place;
    TRY(resolve_to_open(folder, path, flags, &place));
    if (!needs_preparing(&place, flags)) {
        long opened = open_place(&place, flags, mode);
        /* Another process may have renamed or removed it since we looked. */
        if (place.where != LAYERED || (opened != -ELOOP && opened != -ENOENT)) return opened;
    }
    long opened = LOCKED(prepare_and_open(folder, path, flags, mode, &place));
    return opened == OPEN_UNLOCKED ? open_place(&place, flags, mode) : opened;
}

long layer_open(int folder, const char *path, int flags, mode_t mode) {
    if (!(flags & (O_ACCMODE | O_TRUNC | O_CREAT | O_PATH)) && is_unchanged(folder, path)) {
        long opened = real(openat, folder, path, flags | O_NOFOLLOW);
        if (opened >= 0 || opened == -EINTR) return opened;
        if (opened == -ENOENT && strchr(path, '/')) return opened;
    }
    return open_by_walking(folder, path, flags, mode);
}

static long prepare_new(int folder, const char *path, bool is_for_folder, struct place *place) {
    TRY(resolve(folder, path, TO_CREATE, place));
    if (place->exists) return -EEXIST;
    if (place->ends_in_slash && !is_for_folder) return -ENOENT;
    return prepare_entry(place, false);
}

static long create(long number, int folder, const char *path, long first, long second) {
    struct place place;
    TRY(prepare_new(folder, path, number == SYS_mkdirat, &place));
    if (number == SYS_symlinkat) return real(symlinkat, first, AT_FDCWD, place.actual);
    return passed_call(number, AT_FDCWD, (long)place.actual, first, second, 0);
}

/* mkdirat and mknodat, with their further arguments, and symlinkat with its target. */
long layer_create(long number, int folder, const char *path, long first, long second) {
    return LOCKED(create(number, folder, path, first, second));
}

static long link_file(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    struct place source, target;
    int how = TO_CHANGE | (flags & AT_SYMLINK_FOLLOW || ends_in_slash(from) ? FOLLOW : 0);
    bool is_open = flags & AT_EMPTY_PATH && from && !*from;
    if (is_open) TRY(resolve_descriptor(from_folder, how, &source));
    else TRY(resolve_existing(from_folder, from, how, &source));
    TRY(prepare_new(to_folder, to, false, &target));
    if (is_folder(&source)) return -EPERM;
    TRY(copy_up(&source, true));
    flags = source.where == KEPT && (is_open || how & FOLLOW) ? AT_SYMLINK_FOLLOW : 0;
    return real(linkat, AT_FDCWD, source.actual, AT_FDCWD, target.actual, flags);
}

long layer_link(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return LOCKED(link_file(from_folder, from, to_folder, to, flags));
}

/* Call it once `place` has been removed or replaced. */
static void note_gone(const struct place *place) {
    char record[PATH_MAX];
    if (!place->exists) return;
    if (S_ISREG(place->status.st_mode)) {
        if (place->status.st_nlink > 1 || !may_stand_in(&place->status)) return;
        record_path(record, "copies", place->status.st_ino);
        real(unlinkat, AT_FDCWD, record, 0);
        return;
    }
    if (place->where == LAYERED && is_folder(place)) forget_folder(place->status.st_ino);
    state->epoch++;
}

static long remove_entry(int folder, const char *path, int flags) {
    struct place place;
    TRY(resolve_existing(folder, path, 0, &place));
    if (is_folder(&place) != !!(flags & AT_REMOVEDIR)) return is_folder(&place) ? -EISDIR : -ENOTDIR;
    if (place.dots) return place.dots == 1 ? -EINVAL : -ENOTEMPTY;
    TRY(prepare_entry(&place, true));
    if (place.where == LAYERED && is_folder(&place)) TRY(fill(&place));
    TRY(real(unlinkat, AT_FDCWD, place.actual, flags));
    note_gone(&place);
    return 0;
}

long layer_unlink(int folder, const char *path, int flags) {
    return LOCKED(remove_entry(folder, path, flags));
}

/* A process may stand in what is renamed, or hold it open. `apply_moves` reads this. */
static void note_move(const struct place *source, const struct place *target, bool swapped) {
    if (swapped) append_to("moves", target->path, PLACEHOLDER);
    if (append_to("moves", source->path, target->path) < 0) return;
    if (swapped) append_to("moves", PLACEHOLDER, source->path);
    if (is_folder(source) || is_folder(target)) state->moved_a_folder = true;
    else state->moved_a_file = true;
}

static long move(int from_folder, const char *from, int to_folder, const char *to, unsigned flags) {
    struct place source, target;
    bool swaps = flags & RENAME_EXCHANGE;
    TRY(resolve(from_folder, from, TO_CREATE, &source));
    TRY(resolve(to_folder, to, TO_CREATE, &target));
    if (source.dots || target.dots) return -EBUSY;
    if (!source.exists) return -ENOENT;
    if ((source.where == KEPT) != (target.where == KEPT)) {
        /* A placeholder means nothing outside the layer. `mv` copies when it gets this error. */
        if (is_folder(&source) || swaps) return -EXDEV;
        TRY(copy_up(&source, true));
    }
    TRY(prepare_entry(&source, true));
    /* That may have brought the target's folder, or the target itself, into the layer. */
    TRY(resolve(to_folder, to, TO_CREATE, &target));
    TRY(prepare_entry(&target, false));
    if (target.where == LAYERED && is_folder(&target) && !swaps) TRY(fill(&target));
    if (ends_in_slash(from)) TRY(join(source.actual, source.actual, ""));
    if (ends_in_slash(to)) TRY(join(target.actual, target.actual, ""));
    if (flags) TRY(real(renameat2, AT_FDCWD, source.actual, AT_FDCWD, target.actual, flags));
    else TRY(real(renameat, AT_FDCWD, source.actual, AT_FDCWD, target.actual));
    if (!strcmp(source.path, target.path)) return 0;
    if (source.where == ORIGINAL || (source.where == LAYERED && (is_folder(&source) || swaps)))
        note_move(&source, &target, swaps);
    if (!swaps) note_gone(&target);
    if (swaps || !S_ISREG(source.status.st_mode)) state->epoch++;
    return 0;
}

long layer_rename(int from_folder, const char *from, int to_folder, const char *to, unsigned flags) {
    return LOCKED(move(from_folder, from, to_folder, to, flags));
}

/* Points `actual` at the folder that holds a shadow's mode and owner, making it if need be. */
static long redirect_to_mode(struct place *place) {
    char origin[PATH_MAX];
    struct stat status;
    if (!origin_of(place->status.st_ino, origin)) return 0;
    record_path(place->actual, "modes", place->status.st_ino);
    long made = real(mkdirat, AT_FDCWD, place->actual, 0700);
    if (made < 0) return made == -EEXIST ? 0 : made;
    TRY(real_lstat(origin, &status));
    real(fchownat, AT_FDCWD, place->actual, status.st_uid, status.st_gid, 0);
    return real(fchmodat, AT_FDCWD, place->actual, status.st_mode & 07777);
}

static long change(long number, int folder, const char *path, int flags, const long *values) {
    struct place place;
    int how = TO_CHANGE | (flags & AT_SYMLINK_NOFOLLOW ? 0 : FOLLOW);
    if (!path || (flags & AT_EMPTY_PATH && !*path)) TRY(resolve_descriptor(folder, how, &place));
    else TRY(resolve_existing(folder, path, how, &place));
    bool sets_mode = number == SYS_fchmodat || number == SYS_fchownat;
    if (place.where == ORIGINAL) {
        long user = real(geteuid, 0);
        bool is_owner = user == 0 || user == place.status.st_uid;
        if (sets_mode && !is_owner) return -EPERM;
        if (number == SYS_truncate || !is_owner) TRY(real(faccessat, AT_FDCWD, place.actual, W_OK));
        TRY(copy_up(&place, number != SYS_truncate || values[0]));
    }
    if (sets_mode && place.where == LAYERED && is_folder(&place)) TRY(redirect_to_mode(&place));
    long actual = (long)place.actual;
    bool is_link = S_ISLNK(place.status.st_mode);
    flags = is_link ? AT_SYMLINK_NOFOLLOW : 0;
    if (number == SYS_fchownat) return real(fchownat, AT_FDCWD, actual, values[0], values[1], flags);
    if (number == SYS_utimensat) return real(utimensat, AT_FDCWD, actual, values[0], flags);
    if (is_link) return -EOPNOTSUPP;
    if (number == SYS_fchmodat) return real(fchmodat, AT_FDCWD, actual, values[0]);
    return passed_call(number, actual, values[0], values[1], values[2], values[3]);
}

/* fchmodat, fchownat, utimensat, truncate, setxattr and removexattr. `values` are the arguments
 * that follow the path. With no path, `folder` is the open file that is meant. */
long layer_change(long number, int folder, const char *path, int flags, const long values[4]) {
    return LOCKED(change(number, folder, path, flags, values));
}
