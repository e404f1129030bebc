/* A copy-on-write view of the whole file system that needs no privilege, for LD_PRELOAD.
 *
 * The layer's folder `root` mirrors `/`, but holds only what the command has changed:
 *
 *   - A file that was written is an ordinary file.
 *   - A folder in which something changed is a "shadow" of the user's folder, its "origin". A name
 *     that a shadow lacks is looked up in its origin.
 *   - Before a shadow is listed, or loses one of its origin's names, it is "filled": every name
 *     that it lacks gets a "placeholder", a symbolic link that says where the user's file is. From
 *     then on a name that it lacks does not exist.
 *
 * After `mv out/a.pt out/b.pt; echo x > out/log`, where out/ held a.pt and c.pt:
 *
 *   root/home/me/out/        a filled shadow of /home/me/out
 *   root/home/me/out/b.pt    a placeholder for /home/me/out/a.pt
 *   root/home/me/out/c.pt    a placeholder for /home/me/out/c.pt
 *   root/home/me/out/log     a file
 *
 * So the kernel itself carries out every rename and delete, with its own errors and atomicity, and
 * renaming copies no data.
 *
 *   paths.c     finds where a path leads, and spares unchanged paths that work
 *   shadows.c   makes shadows, placeholders and copies
 *   reads.c     writes.c    the system calls, as they act on the layer
 *   guard.c     a seccomp filter that sends every write to writes.c, whoever makes the call
 *   libc.c      programs.c  the libc functions that we stand in for
 *
 * Functions return 0 or more on success, and minus errno on failure, as system calls do. They run
 * in signal handlers and after vfork, so they allocate nothing.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Nothing can exist under this prefix, so the kernel never follows a placeholder by mistake. */
#define PLACEHOLDER "/proc/compiletui-original"
#define NAME_BITS (1 << 21)

/* The layer's file `state`, which every process of the command maps. */
struct state {
    pthread_mutex_t lock;
    _Atomic uint64_t epoch; /* Rises whenever a folder's path may have come to lead elsewhere. */
    _Atomic bool moved_a_folder, moved_a_file; /* What the file `moves` lists. */
    bool is_started;
    dev_t device;
    char kept[1 << 15]; /* The folders whose writes go through, each ending in a zero byte. */
    _Atomic uint8_t changed_names[NAME_BITS / 8]; /* A Bloom filter of names, and of inodes. */
};

enum where {
    MISSING,
    ORIGINAL, /* The user's own, which must not change. */
    LAYERED,
    KEPT /* A device, a cache or the like, which is used as it is. */
};

/* Where a path leads. */
struct place {
    enum where where;
    bool exists;
    bool ends_in_slash;
    int dots;              /* 1 if the path ends in ".", and 2 if it ends in "..". */
    struct stat status;    /* Of `actual`. */
    char path[PATH_MAX];   /* As the command sees it: absolute, and without links. */
    char actual[PATH_MAX]; /* As the kernel sees it. */
};

/* How to resolve a path: whether to follow a link at its end, and what it is wanted for.
 * TO_CREATE leaves a slash after a file's name for the caller to judge. */
enum { FOLLOW = 1, TO_CHANGE = 2, TO_CREATE = 4 };

extern struct state *state;
extern char layer[PATH_MAX], layer_root[PATH_MAX];

/* The guard lets a call through if its sixth argument is this, mixed with its first two. Mixing
 * keeps a value that was left in a register from letting some later call through. */
#define PASS_HIGH 0x5c7a7c41u
#define PASS_LOW 0x1a7e90d3u

static inline long kernel_call(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall; xor %%r9d, %%r9d"
                     : "+a"(number), "+r"(r9)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8)
                     : "rcx", "r11", "memory", "cc");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0; mov x5, xzr"
                     : "+r"(x0), "+r"(x5)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4)
                     : "memory");
    return x0;
#else
#error "only x86-64 and AArch64 are supported"
#endif
}

static inline long passed_call(long number, long a, long b, long c, long d, long e) {
    long pass = (long)((uint64_t)PASS_HIGH << 32 | (uint32_t)(PASS_LOW ^ a ^ b));
    return kernel_call(number, a, b, c, d, e, pass);
}

/* real(openat, AT_FDCWD, path, flags) makes that system call on the real file system. */
#define real(name, ...) REAL_PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0)
#define REAL_PADDED(number, a, b, c, d, e, ...) \
    passed_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e))
#define real_lstat(path, status) real(newfstatat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW)

/* Returns from the calling function if this step fails. */
#define TRY(step)                      \
    do {                               \
        long result_ = (step);         \
        if (result_ < 0) return result_; \
    } while (0)

/* Defines the libc function `name`, without clashing with its declaration in libc's headers. */
#define REPLACE(type, name, parameters)                                                      \
    __attribute__((visibility("default"))) type replaced_##name parameters __asm__(#name); \
    type replaced_##name parameters

/* The function that `name` would have meant without this library. */
#define NEXT(name)                                     \
    ({                                                 \
        static void *next_;                            \
        if (!next_) next_ = dlsym(RTLD_NEXT, #name);   \
        (__typeof__(&replaced_##name))next_;           \
    })

/* Turns a system call's result into a libc function's. */
static inline long with_errno(long result) {
    if (result >= 0 || result < -4095) return result;
    errno = (int)-result;
    return -1;
}

static inline bool ends_in_slash(const char *path) {
    return path && *path && path[strlen(path) - 1] == '/';
}

/* guard.c */
void attach(void);
static inline void ensure_attached(void) {
    if (__builtin_expect(!state, 0)) attach();
}
long layer_call(long number, long a, long b, long c, long d, long e, long f);

/* paths.c */
long join(char *out, const char *folder, const char *name);
long read_link(const char *path, char *out);
long to_visible(char *path);
long resolve(int folder, const char *path, int how, struct place *place);
long resolve_existing(int folder, const char *path, int how, struct place *place);
long resolve_descriptor(int descriptor, int how, struct place *place);
void mark_changed(const char *path);
void mark_stand_in(ino_t inode);
bool may_stand_in(const struct stat *status);
bool is_unchanged(int folder, const char *path);
void forget_working_folder(void);
void own_the_cache(void);

/* shadows.c */
void lock_layer(sigset_t *signals);
void unlock_layer(const sigset_t *signals);
void record_path(char *out, const char *kind, ino_t folder);
bool origin_of(ino_t shadow, char *origin);
bool is_filled(ino_t shadow);
void holder_of_mode(const struct place *place, char *out);
void forget_folder(ino_t folder);
long make_root(void);
long make_shadow(struct place *place);
long fill(const struct place *folder);
long copy_up(struct place *place, bool with_data);
long prepare_entry(struct place *place, bool loses_name);
long append_to(const char *name, const char *first, const char *second);

/* reads.c */
long layer_stat(int folder, const char *path, struct stat *status, int flags);
long layer_statx(int folder, const char *path, int flags, unsigned mask, struct statx *status);
long layer_access(int folder, const char *path, int mode, int flags);
long layer_readlink(int folder, const char *path, char *out, size_t size);
long layer_chdir(const char *path);
long layer_getcwd(char *out, size_t size);
long call_on_actual(long number, const char *path, int how, long b, long c, long d);
long layer_socket_call(long number, int socket, const void *address, unsigned size);

/* libc.c */
const char *path_for_libc(const char *path, char *room);

/* writes.c */
long layer_open(int folder, const char *path, int flags, mode_t mode);
long layer_create(long number, int folder, const char *path, long first, long second);
long layer_link(int from_folder, const char *from, int to_folder, const char *to, int flags);
long layer_unlink(int folder, const char *path, int flags);
long layer_rename(int from_folder, const char *from, int to_folder, const char *to, unsigned flags);
long layer_change(long number, int folder, const char *path, int flags, const long values[4]);
