/* The guard, which keeps the user's files safe whatever a program does.
 *
 * Standing in for libc's functions is not enough: libc calls the kernel from within itself, and so
 * does Rust and Go code. So a seccomp filter stops every system call that would change a file or
 * list a folder, and raises SIGSYS. Our handler then carries the call out on the layer. A program
 * without this library, such as a statically linked one, has no handler and dies instead.
 */
#include "layer.h"

#include <dlfcn.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <ucontext.h>
#include <utime.h>

/* These are newer than many systems' headers. Their numbers are the same on all processors. */
enum { IO_URING_SETUP = 425, OPENAT2 = 437, FACCESSAT2 = 439, FIRST_UNKNOWN = 463 };
enum { FCHMODAT2 = 452 };

_Static_assert(sizeof(struct state) <= 1 << 19, "library.py makes the file that holds it");

struct state *state;
char layer[PATH_MAX], layer_root[PATH_MAX];

#define TEXT(value) ((const char *)(value))
#define VALUES(...) ((const long[4]){__VA_ARGS__})

#ifdef __x86_64__
static long set_times(int folder, const char *path, const struct timeval *given) {
    struct timespec times[2];
    for (int i = 0; given && i < 2; i++) TIMEVAL_TO_TIMESPEC(&given[i], &times[i]);
    return layer_change(SYS_utimensat, folder, path, 0, VALUES(given ? (long)times : 0));
}

static long set_seconds(const char *path, const struct utimbuf *given) {
    if (!given) return set_times(AT_FDCWD, path, NULL);
    return set_times(AT_FDCWD, path, (struct timeval[]){{given->actime, 0}, {given->modtime, 0}});
}
#endif

/* Any system call, as it acts on the layer. */
long layer_call(long number, long a, long b, long c, long d, long e, long f) {
    const int here = AT_FDCWD, link = AT_SYMLINK_NOFOLLOW;
    switch (number) {
    case SYS_openat: return layer_open(a, TEXT(b), c, d);
    case SYS_mkdirat:
    case SYS_mknodat: return layer_create(number, a, TEXT(b), c, d);
    case SYS_symlinkat: return layer_create(number, b, TEXT(c), a, 0);
    case SYS_linkat: return layer_link(a, TEXT(b), c, TEXT(d), e);
    case SYS_unlinkat: return layer_unlink(a, TEXT(b), c);
    case SYS_renameat: return layer_rename(a, TEXT(b), c, TEXT(d), 0);
    case SYS_renameat2: return layer_rename(a, TEXT(b), c, TEXT(d), e);
    case SYS_fchmod: return layer_change(SYS_fchmodat, a, NULL, 0, VALUES(b));
    case SYS_fchmodat: return layer_change(number, a, TEXT(b), 0, VALUES(c));
    case FCHMODAT2: return layer_change(SYS_fchmodat, a, TEXT(b), d, VALUES(c));
    case SYS_fchown: return layer_change(SYS_fchownat, a, NULL, 0, VALUES(b, c));
    case SYS_fchownat: return layer_change(number, a, TEXT(b), e, VALUES(c, d));
    case SYS_utimensat: return layer_change(number, a, TEXT(b), d, VALUES(c));
    case SYS_truncate:
    case SYS_setxattr:
    case SYS_removexattr: return layer_change(number, here, TEXT(a), 0, VALUES(b, c, d, e));
    case SYS_lsetxattr: return layer_change(SYS_setxattr, here, TEXT(a), link, VALUES(b, c, d, e));
    case SYS_fsetxattr: return layer_change(SYS_setxattr, a, NULL, 0, VALUES(b, c, d, e));
    case SYS_lremovexattr: return layer_change(SYS_removexattr, here, TEXT(a), link, VALUES(b));
    case SYS_fremovexattr: return layer_change(SYS_removexattr, a, NULL, 0, VALUES(b));
    case SYS_bind:
    case SYS_connect: return layer_socket_call(number, a, (const void *)b, c);
    case SYS_newfstatat: return layer_stat(a, TEXT(b), (struct stat *)c, d);
    case SYS_statx: return layer_statx(a, TEXT(b), c, d, (struct statx *)e);
    case SYS_faccessat: return layer_access(a, TEXT(b), c, 0);
    case FACCESSAT2: return layer_access(a, TEXT(b), c, d);
    case SYS_readlinkat: return layer_readlink(a, TEXT(b), (char *)c, d);
    case SYS_chdir: return layer_chdir(TEXT(a));
    case SYS_getcwd: return layer_getcwd((char *)a, b);
#ifdef __x86_64__
    case SYS_open: return layer_open(here, TEXT(a), b, c);
    case SYS_creat: return layer_open(here, TEXT(a), O_WRONLY | O_CREAT | O_TRUNC, b);
    case SYS_mkdir: return layer_create(SYS_mkdirat, here, TEXT(a), b, 0);
    case SYS_mknod: return layer_create(SYS_mknodat, here, TEXT(a), b, c);
    case SYS_symlink: return layer_create(SYS_symlinkat, here, TEXT(b), a, 0);
    case SYS_link: return layer_link(here, TEXT(a), here, TEXT(b), 0);
    case SYS_unlink: return layer_unlink(here, TEXT(a), 0);
    case SYS_rmdir: return layer_unlink(here, TEXT(a), AT_REMOVEDIR);
    case SYS_rename: return layer_rename(here, TEXT(a), here, TEXT(b), 0);
    case SYS_chmod: return layer_change(SYS_fchmodat, here, TEXT(a), 0, VALUES(b));
    case SYS_chown: return layer_change(SYS_fchownat, here, TEXT(a), 0, VALUES(b, c));
    case SYS_lchown: return layer_change(SYS_fchownat, here, TEXT(a), link, VALUES(b, c));
    case SYS_utime: return set_seconds(TEXT(a), (const struct utimbuf *)b);
    case SYS_utimes: return set_times(here, TEXT(a), (const struct timeval *)b);
    case SYS_futimesat: return set_times(a, TEXT(b), (const struct timeval *)c);
    case SYS_stat: return layer_stat(here, TEXT(a), (struct stat *)b, 0);
    case SYS_lstat: return layer_stat(here, TEXT(a), (struct stat *)b, link);
#endif
    default: return kernel_call(number, a, b, c, d, e, f);
    }
}

static void on_trap(int signal, siginfo_t *details, void *context) {
    int error = errno;
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    (void)signal;
    if (details->si_code <= 0) return; /* It was sent by a process, and not by the filter. */
#ifdef __x86_64__
    greg_t *r = machine->gregs;
    r[REG_RAX] = layer_call(details->si_syscall, r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10],
                            r[REG_R8], r[REG_R9]);
#else
    unsigned long long *r = machine->regs;
    r[0] = layer_call(details->si_syscall, r[0], r[1], r[2], r[3], r[4], r[5]);
#endif
    errno = error;
}

static const int changing_calls[] = {
    SYS_mkdirat,   SYS_mknodat,   SYS_symlinkat,   SYS_linkat,       SYS_unlinkat,     SYS_renameat,
    SYS_renameat2, SYS_fchmod,    SYS_fchmodat,    FCHMODAT2,        SYS_fchown,       SYS_fchownat,
    SYS_utimensat, SYS_truncate,  SYS_setxattr,    SYS_lsetxattr,    SYS_fsetxattr,    SYS_bind,
    SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
#ifdef __x86_64__
    SYS_creat,     SYS_mkdir,     SYS_mknod,       SYS_symlink,      SYS_link,         SYS_unlink,
    SYS_rmdir,     SYS_rename,    SYS_chmod,       SYS_chown,        SYS_lchown,       SYS_utime,
    SYS_utimes,    SYS_futimesat,
#endif
};

/* These could write where the filter cannot see. Programs fall back when a kernel lacks them. */
static const int hidden_calls[] = {OPENAT2, IO_URING_SETUP, SYS_open_by_handle_at};

#define COUNT(array) (int)(sizeof array / sizeof *array)
#define ARGUMENT(index) offsetof(struct seccomp_data, args[index])
#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ADD(instruction) (code[length++] = (struct sock_filter)instruction)
#define JUMP_TO(label) ((label) - length - 1)
#define ADD_TEST(test, value, yes, no)                                            \
    do {                                                                          \
        struct sock_filter jump = BPF_JUMP(BPF_JMP | test | BPF_K, value, JUMP_TO(yes), JUMP_TO(no)); \
        code[length++] = jump;                                                    \
    } while (0)

static long install_filter(void) {
    const int watched_flags = O_ACCMODE | O_CREAT | O_TRUNC | O_DIRECTORY;
#ifdef __x86_64__
    const int architecture = AUDIT_ARCH_X86_64, old_open = SYS_open;
#else
    const int architecture = AUDIT_ARCH_AARCH64, old_open = SYS_openat;
#endif
    struct sock_filter code[128];
    int length = 0, check_pass = 0, trap = 0, allow = 0, hide = 0;
    /* The first round finds where the labels are, and the second jumps to them. */
    for (int round = 0; round < 2; round++) {
        length = 0;
        ADD(LOAD(offsetof(struct seccomp_data, arch)));
        ADD_TEST(BPF_JEQ, architecture, length + 1, hide);
        ADD(LOAD(offsetof(struct seccomp_data, nr)));
        ADD_TEST(BPF_JEQ, SYS_openat, length + 1, length + 3);
        ADD(LOAD(ARGUMENT(2)));
        ADD_TEST(BPF_JSET, watched_flags, check_pass, allow);
        ADD_TEST(BPF_JEQ, old_open, length + 1, length + 3);
        ADD(LOAD(ARGUMENT(1)));
        ADD_TEST(BPF_JSET, watched_flags, check_pass, allow);
        for (int i = 0; i < COUNT(changing_calls); i++)
            ADD_TEST(BPF_JEQ, changing_calls[i], check_pass, length + 1);
        for (int i = 0; i < COUNT(hidden_calls); i++)
            ADD_TEST(BPF_JEQ, hidden_calls[i], hide, length + 1);
        ADD_TEST(BPF_JGE, FIRST_UNKNOWN, hide, allow);
        check_pass = length;
        ADD(LOAD(ARGUMENT(5) + 4));
        ADD_TEST(BPF_JEQ, PASS_HIGH, length + 1, trap);
        ADD(LOAD(ARGUMENT(5)));
        for (int i = 0; i < 2; i++) {
            ADD(BPF_STMT(BPF_MISC | BPF_TAX, 0));
            ADD(LOAD(ARGUMENT(0) + i * sizeof(uint64_t)));
            ADD(BPF_STMT(BPF_ALU | BPF_XOR | BPF_X, 0));
        }
        ADD_TEST(BPF_JEQ, PASS_LOW, allow, trap);
        trap = length;
        ADD(RETURN(SECCOMP_RET_TRAP));
        allow = length;
        ADD(RETURN(SECCOMP_RET_ALLOW));
        hide = length;
        ADD(RETURN(SECCOMP_RET_ERRNO | ENOSYS));
    }
    struct sock_fprog program = {length, code};
    TRY(real(prctl, PR_SET_NO_NEW_PRIVS, 1));
    /* Without this flag, kernels before 5.16 slow a filtered process down against Spectre. */
    if (real(seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program) == 0)
        return 0;
    return real(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static long read_kept_folders(void) {
    char file[PATH_MAX];
    TRY(join(file, layer, "kept"));
    long descriptor = real(openat, AT_FDCWD, file, O_RDONLY | O_CLOEXEC);
    TRY(descriptor);
    long size = real(read, descriptor, state->kept, sizeof state->kept);
    real(close, descriptor);
    return size == sizeof state->kept ? -E2BIG : size;
}

/* Sets up the empty layer. The command's first process does this, before it starts any other. */
static long start_layer(void) {
    char around[PATH_MAX];
    pthread_mutexattr_t kind;
    struct place place;
    TRY(read_kept_folders());
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    TRY(-pthread_mutex_init(&state->lock, &kind));
    TRY(make_root());
    mark_changed(layer_root);
    TRY(resolve_existing(AT_FDCWD, "/", 0, &place));
    state->device = place.status.st_dev;
    /* The folder around the layer is listed through a shadow, which leaves the layer out. */
    TRY(join(around, layer, ".."));
    TRY(resolve_existing(AT_FDCWD, around, 0, &place));
    return make_shadow(&place);
}

static void fail(const char *what) {
    dprintf(STDERR_FILENO, "compiletui: no scratch layer: cannot %s\n", what);
    _exit(126);
}

extern int __sigaction(int, const struct sigaction *, struct sigaction *);

/* This library is loaded through a link in the layer's folder, so its own name says where that
 * is. No environment variable is needed, which a program might drop. */
__attribute__((constructor)) void attach(void) {
    char file[PATH_MAX];
    Dl_info library;
    if (state) return;
    if (!dladdr(layer, &library)) fail("find its folder");
    snprintf(layer, sizeof layer, "%s", library.dli_fname);
    *strrchr(layer, '/') = 0;
    join(layer_root, layer, "root");
    join(file, layer, "state");
    long descriptor = real(openat, AT_FDCWD, file, O_RDWR | O_CLOEXEC);
    long mapped = kernel_call(SYS_mmap, 0, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED,
                              descriptor, 0);
    if (descriptor < 0 || mapped < 0) fail("open its state");
    real(close, descriptor);
    state = (struct state *)mapped;
    own_the_cache();
    pthread_atfork(NULL, NULL, own_the_cache);

    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_NODEFER};
    __sigaction(SIGSYS, &action, NULL);
    sigaddset(&action.sa_mask, SIGSYS);
    real(rt_sigprocmask, SIG_UNBLOCK, &action.sa_mask, NULL, _NSIG / 8);
    if (state->is_started) return;
    if (start_layer() < 0) fail("set up its folder");
    if (install_filter() < 0) fail("install a seccomp filter");
    state->is_started = true;
}
