/* Finding where a path leads. */
#include "layer.h"

#include <sys/mman.h>

#define MOST_LINKS 40
#define CACHE_SLOTS (1 << 18)

long join(char *out, const char *folder, const char *name) {
    size_t length = strlen(folder), more = strlen(name);
    if (length && folder[length - 1] == '/') length--;
    if (length + more + 2 > PATH_MAX) return -ENAMETOOLONG;
    memmove(out + length + 1, name, more + 1);
    memmove(out, folder, length);
    out[length] = '/';
    return 0;
}

long read_link(const char *path, char *out) {
    long length = real(readlinkat, AT_FDCWD, path, out, PATH_MAX - 1);
    if (length >= 0) out[length] = 0;
    return length;
}

/* What follows `folder` in `path`, or NULL if `path` does not lie there. */
static const char *below(const char *path, const char *folder) {
    size_t length = strlen(folder);
    if (strncmp(path, folder, length)) return NULL;
    return path[length] == '/' || !path[length] ? path + length : NULL;
}

static bool is_kept(const char *path) {
    for (const char *folder = state->kept; *folder; folder += strlen(folder) + 1)
        if (below(path, folder)) return true;
    return false;
}

/* Applies every rename so far to one of the user's paths. */
static long apply_moves(char *path) {
    char file[PATH_MAX];
    struct stat status;
    TRY(join(file, layer, "moves"));
    long descriptor = real(openat, AT_FDCWD, file, O_RDONLY | O_CLOEXEC);
    TRY(descriptor);
    real(fstat, descriptor, &status);
    const char *moves = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    real(close, descriptor);
    if (moves == MAP_FAILED) return -ENOMEM;
    const char *from = moves, *end = moves + status.st_size, *to, *next;
    while ((to = memchr(from, 0, end - from)) && (next = memchr(to + 1, 0, end - to - 1))) {
        const char *rest = below(path, from);
        if (rest && snprintf(file, PATH_MAX, "%s%s", to + 1, rest) < PATH_MAX) strcpy(path, file);
        from = next + 1;
    }
    munmap((void *)moves, status.st_size);
    return 0;
}

/* Turns a path that the kernel gave into the one that the command knows. */
long to_visible(char *path) {
    const char *rest = below(path, layer_root);
    if (!rest) return state->moved_a_folder ? apply_moves(path) : 0;
    if (!*rest) rest = "/";
    memmove(path, rest, strlen(rest) + 1);
    return 0;
}

static long start_at_root(struct place *place) {
    place->where = LAYERED;
    place->exists = true;
    strcpy(place->path, "/");
    strcpy(place->actual, layer_root);
    return real_lstat(place->actual, &place->status);
}

/* Looks for `name` in a folder of the layer, and then in that folder's origin. */
static long look_in_layer(struct place *place, const char *name, char *text) {
    ino_t folder = place->status.st_ino;
    TRY(join(place->actual, place->actual, name));
    long found = real_lstat(place->actual, &place->status);
    if (found == -ENOENT && origin_of(folder, text)) {
        if (!is_filled(folder)) {
            place->where = ORIGINAL;
            TRY(join(place->actual, text, name));
        }
        /* If it is filled, another process may have done that since we looked. */
        found = real_lstat(place->actual, &place->status);
    }
    if (found < 0 || place->where == ORIGINAL || !S_ISLNK(place->status.st_mode)) return found;
    /* Another process may have replaced the link by a copy since we looked. */
    if (read_link(place->actual, text) < 0) return real_lstat(place->actual, &place->status);
    const char *original = below(text, PLACEHOLDER);
    if (!original) return 0;
    place->where = ORIGINAL;
    strcpy(place->actual, original);
    return real_lstat(place->actual, &place->status);
}

/* Moves `place`, a folder, on to its entry `name`. `text` is room for a path. */
static long step(struct place *place, const char *name, char *text) {
    long found;
    TRY(join(place->path, place->path, name));
    if (!strcmp(place->path, layer_root)) return start_at_root(place);
    if (place->where == KEPT || is_kept(place->path)) {
        place->where = KEPT;
        strcpy(place->actual, place->path);
        found = real_lstat(place->actual, &place->status);
    } else if (place->where == LAYERED) {
        found = look_in_layer(place, name, text);
    } else {
        TRY(join(place->actual, place->actual, name));
        found = real_lstat(place->actual, &place->status);
    }
    place->exists = found == 0;
    if (found == -ENOENT && place->where != KEPT) place->where = MISSING;
    return found == -ENOENT ? 0 : found;
}

/* Whether this is a link such as /proc/1/fd/3, which leads to an open file and not to a name. */
static bool is_open_file_link(const struct place *place, const char *target) {
    return below(place->path, "/proc") && (target[0] == '/' || strchr(target, ':'));
}

/* Whether to go on by the name that such a link shows. If not, the kernel follows it. */
static bool needs_name(const struct place *place, const char *target, bool is_last, int how) {
    size_t length = strlen(target), mark = strlen(" (deleted)");
    if (target[0] != '/' || (length > mark && !strcmp(target + length - mark, " (deleted)")))
        return false;
    struct stat status;
    if (!is_last || real(newfstatat, AT_FDCWD, place->actual, &status, 0) < 0) return true;
    if (S_ISDIR(status.st_mode)) return true;
    /* A file that is open for writing is in the layer already, or was handed in from outside. */
    bool is_writable = strstr(place->path, "/fd/") && place->status.st_mode & S_IWUSR;
    return how & TO_CHANGE && S_ISREG(status.st_mode) && !is_writable;
}

static long absolute(int folder, const char *path, char *out) {
    char link[32];
    if (!*path) return -ENOENT;
    if (strlen(path) >= PATH_MAX) return -ENAMETOOLONG;
    if (*path == '/') return strcpy(out, path), 0;
    if (folder == AT_FDCWD) {
        TRY(real(getcwd, out, PATH_MAX));
    } else {
        snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
        if (read_link(link, out) < 0) return -EBADF;
    }
    if (*out != '/') return -ENOTDIR;
    TRY(to_visible(out));
    return join(out, out, path);
}

/* Walks `path` one name at a time, as the kernel would. Only its last name may be missing. */
long resolve(int folder, const char *path, int how, struct place *place) {
    char pending[PATH_MAX], text[PATH_MAX], name[NAME_MAX + 1];
    int links = 0;
    if (!path) return -EFAULT;
    TRY(absolute(folder, path, pending));
    TRY(start_at_root(place));
    place->dots = 0;
    place->ends_in_slash = false;
    for (char *rest = pending; *(rest += strspn(rest, "/"));) {
        size_t length = strcspn(rest, "/");
        if (length > NAME_MAX) return -ENAMETOOLONG;
        *(char *)mempcpy(name, rest, length) = 0;
        rest += length;
        bool is_last = !rest[strspn(rest, "/")];
        if (!place->exists) return -ENOENT;
        if (!S_ISDIR(place->status.st_mode)) return -ENOTDIR;
        int dots = !strcmp(name, ".") ? 1 : !strcmp(name, "..") ? 2 : 0;
        if (is_last && !place->dots) place->dots = dots;
        if (is_last) place->ends_in_slash = *rest == '/';
        if (dots == 1) continue;
        if (dots == 2) {
            strcpy(text, place->path);
            *strrchr(text, '/') = 0;
        } else {
            TRY(step(place, name, text));
            if (!place->exists || !S_ISLNK(place->status.st_mode)) continue;
            if (is_last && !(how & FOLLOW)) continue;
            if (++links > MOST_LINKS) return -ELOOP;
            TRY(read_link(place->actual, text));
            if (is_open_file_link(place, text)) {
                if (!needs_name(place, text, is_last, how)) {
                    if (!is_last) TRY(join(place->actual, place->actual, rest));
                    return real(newfstatat, AT_FDCWD, place->actual, &place->status, 0);
                }
                bool is_original = !below(text, layer_root);
                TRY(is_original && state->moved_a_file ? apply_moves(text) : to_visible(text));
            } else if (*text != '/') {
                *strrchr(place->path, '/') = 0;
                TRY(join(text, place->path, text));
            }
        }
        /* Walk again from the root, to `text` and on along the rest. */
        if (strlen(text) + strlen(rest) >= PATH_MAX) return -ENAMETOOLONG;
        strcat(text, rest);
        rest = strcpy(pending, text);
        TRY(start_at_root(place));
    }
    bool must_be_folder = place->exists && place->ends_in_slash && !(how & TO_CREATE);
    return must_be_folder && !S_ISDIR(place->status.st_mode) ? -ENOTDIR : 0;
}

long resolve_existing(int folder, const char *path, int how, struct place *place) {
    TRY(resolve(folder, path, how, place));
    return place->exists ? 0 : -ENOENT;
}

long resolve_descriptor(int descriptor, int how, struct place *place) {
    char link[32];
    if (descriptor == AT_FDCWD) return resolve_existing(AT_FDCWD, ".", how, place);
    TRY(real(fcntl, descriptor, F_GETFD));
    snprintf(link, sizeof link, "/proc/thread-self/fd/%d", descriptor);
    return resolve_existing(AT_FDCWD, link, how | FOLLOW, place);
}

/* The fast path. A data loader opens thousands of files a second, and for those the walk above
 * would cost several times as much as the call itself. But if no entry of that name has changed
 * anywhere, and the folder's path leads where it always did, the kernel's own answer is right. */

static _Atomic uint64_t stable_folders[CACHE_SLOTS];
static _Atomic uint64_t working_folder_epoch;
static long cache_owner;

static uint64_t hash(const char *text, size_t length, uint64_t seed) {
    uint64_t value = seed ^ length, word;
    for (; length; text += sizeof word) {
        size_t taken = length < sizeof word ? length : sizeof word;
        word = 0;
        if (taken == sizeof word) memcpy(&word, text, sizeof word);
        else for (size_t i = 0; i < taken; i++) word = word << 8 | (uint8_t)text[i];
        value = (value ^ word) * 0x9e3779b97f4a7c15u;
        value ^= value >> 29;
        length -= taken;
    }
    return value * 0xbf58476d1ce4e5b9u;
}

static uint64_t bit_of(const char *name, size_t length) {
    return (hash(name, length, 0) >> 32) % NAME_BITS;
}

static void set_bit(uint64_t bit) { state->changed_names[bit / 8] |= 1 << bit % 8; }

static bool has_bit(uint64_t bit) { return state->changed_names[bit / 8] & 1 << bit % 8; }

void mark_changed(const char *path) {
    const char *name = strrchr(path, '/') + 1;
    set_bit(bit_of(name, strlen(name)));
}

/* Shadows and copies are marked by inode, so that `fstat` of any other file needs no look-up. */
void mark_stand_in(ino_t inode) { set_bit(bit_of((const char *)&inode, sizeof inode)); }

bool may_stand_in(const struct stat *status) {
    return status->st_dev == state->device &&
           has_bit(bit_of((const char *)&status->st_ino, sizeof status->st_ino));
}

static bool is_unchanged_name(const char *name, size_t length) {
    if (!length || (name[0] == '.' && length <= 2 && name[length - 1] == '.')) return false;
    return !has_bit(bit_of(name, length));
}

void forget_working_folder(void) { working_folder_epoch++; }

/* A child of vfork shares our memory but not our working folder, so it must not fill the cache. */
void own_the_cache(void) { cache_owner = real(getpid, 0); }

static uint64_t key_of(const char *folder, size_t length) {
    uint64_t epochs = state->epoch << 32 | (*folder == '/' ? 0 : working_folder_epoch + 1);
    return hash(folder, length, epochs * 0x94d049bb133111ebu) | 1;
}

static _Atomic uint64_t *slot_of(uint64_t key) { return &stable_folders[(key >> 32) % CACHE_SLOTS]; }

/* Whether the kernel, given this folder's path, reaches the folder that the command means. */
static bool leads_to_its_origin(const char *folder) {
    char origin[PATH_MAX];
    struct place place;
    struct stat theirs;
    if (real(newfstatat, AT_FDCWD, folder, &theirs, 0) < 0) return false;
    if (resolve_existing(AT_FDCWD, folder, FOLLOW, &place) < 0) return false;
    if (place.where == LAYERED) {
        if (!origin_of(place.status.st_ino, origin)) return false;
        if (real_lstat(origin, &place.status) < 0) return false;
    }
    return theirs.st_ino == place.status.st_ino && theirs.st_dev == place.status.st_dev;
}

/* Tests the first `length` bytes of `path`, and each folder on the way. In a data set with a
 * folder for each sample, that then costs one call a folder. */
static __attribute__((noinline)) bool find_if_stable(const char *path, size_t length) {
    char folder[PATH_MAX];
    struct stat status;
    bool is_stable = true, may_cache = real(getpid, 0) == cache_owner;
    if (length >= PATH_MAX) return false;
    for (size_t start = *path == '/', end; start <= length; start = end + 1) {
        end = start + strcspn(path + start, "/");
        uint64_t key = key_of(path, end);
        if (*slot_of(key) == key) {
            is_stable = true;
            continue;
        }
        *(char *)mempcpy(folder, path, end) = 0;
        is_stable = is_stable && is_unchanged_name(path + start, end - start) &&
                    real_lstat(folder, &status) == 0 && S_ISDIR(status.st_mode);
        if (!is_stable) is_stable = leads_to_its_origin(folder);
        if (is_stable && may_cache) *slot_of(key) = key;
    }
    return is_stable;
}

/* Whether the kernel finds the right file at `path`, if it finds one and that is not a link. */
bool is_unchanged(int folder, const char *path) {
    if (!path) return false;
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (!is_unchanged_name(name, strlen(name))) return false;
    if (!slash || slash == path) return true;
    if (*path != '/' && folder != AT_FDCWD) return false;
    uint64_t key = key_of(path, slash - path);
    return *slot_of(key) == key || find_if_stable(path, slash - path);
}
