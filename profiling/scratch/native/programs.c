/* Starting programs and loading libraries, so that they are found on the layer and stay on it. */
#include "layer.h"

#include <dlfcn.h>
#include <elf.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>

#define PRELOAD "LD_PRELOAD="
#define HEAD_BYTES 1024
#define MOST_INTERPRETERS 4

typedef char *const *Words;

/* Where posix_spawn's further arguments wait. Without them, this process becomes the program. */
struct spawning {
    pid_t *pid;
    const void *actions, *attributes;
};

__attribute__((visibility("default"))) int replaced_execve(const char *, Words, Words) __asm__("execve");
__attribute__((visibility("default"))) int replaced_posix_spawn(pid_t *, const char *, const void *,
                                                                const void *, Words, Words)
    __asm__("posix_spawn");

static size_t count(Words words) {
    size_t length = 0;
    while (words && words[length]) length++;
    return length;
}

/* Starts the file at a real path, and puts this library back if the environment has dropped it. */
static long start_file(const char *file, Words arguments, Words variables, struct spawning *spawn) {
    char library[PATH_MAX], *completed[count(variables) + 2];
    const char *theirs = "";
    size_t length = 0;
    TRY(join(library, layer, "library.so"));
    for (Words each = variables; each && *each; each++) {
        if (strncmp(*each, PRELOAD, strlen(PRELOAD))) completed[length++] = *each;
        else theirs = *each + strlen(PRELOAD);
    }
    char preload[sizeof PRELOAD + strlen(theirs) + strlen(library) + 1];
    if (strstr(theirs, library)) sprintf(preload, PRELOAD "%s", theirs);
    else sprintf(preload, PRELOAD "%s%s%s", theirs, *theirs ? ":" : "", library);
    completed[length++] = preload;
    completed[length] = NULL;
    if (!spawn) return NEXT(execve)(file, arguments, completed), -errno;
    return -NEXT(posix_spawn)(spawn->pid, file, spawn->actions, spawn->attributes, arguments,
                              completed);
}

static bool is_statically_linked(const char *head, long size) {
    const Elf64_Ehdr *file = (const void *)head;
    if (size < (long)sizeof *file || memcmp(head, ELFMAG, SELFMAG)) return false;
    if (file->e_phoff + file->e_phnum * sizeof(Elf64_Phdr) > (size_t)size) return false;
    const Elf64_Phdr *segments = (const void *)(head + file->e_phoff);
    for (int i = 0; i < file->e_phnum; i++)
        if (segments[i].p_type == PT_INTERP) return false;
    return true;
}

static long start(const char *path, Words arguments, Words variables, struct spawning *spawn,
                  int depth);

/* The kernel would look for a script's interpreter among the user's files, and hand it the
 * script's real path. So where either is in the layer, we read the #! line ourselves. */
static long start_interpreter(char *line, const char *script, Words arguments, Words variables,
                              struct spawning *spawn, int depth) {
    char *words[count(arguments) + 4], *program = line + strspn(line, " \t");
    char *option = program + strcspn(program, " \t");
    size_t length = 0;
    if (*option) *option++ = 0;
    option += strspn(option, " \t");
    for (char *end = option + strlen(option); end > option && strchr(" \t", end[-1]);) *--end = 0;
    words[length++] = program;
    if (*option) words[length++] = option;
    words[length++] = (char *)script;
    for (size_t i = 1; i < count(arguments); i++) words[length++] = arguments[i];
    words[length] = NULL;
    return start(program, words, variables, spawn, depth + 1);
}

static bool is_in_layer(char *line) {
    char room[PATH_MAX], *program = line + strspn(line, " \t");
    char *end = program + strcspn(program, " \t"), after = *end;
    *end = 0;
    bool differs = path_for_libc(program, room) != program;
    *end = after;
    return differs;
}

static long start(const char *path, Words arguments, Words variables, struct spawning *spawn,
                  int depth) {
    char room[PATH_MAX], head[HEAD_BYTES + 1] __attribute__((aligned(8))) = {0};
    if (depth > MOST_INTERPRETERS) return -ELOOP;
    const char *file = path_for_libc(path, room);
    /* posix_spawn may change the working folder before it looks for the program. */
    if (spawn && spawn->actions && *path != '/' && !strcmp(file, PLACEHOLDER)) file = path;
    if (real(faccessat, AT_FDCWD, file, X_OK) == 0) {
        long descriptor = real(openat, AT_FDCWD, file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        long size = descriptor < 0 ? 0 : real(read, descriptor, head, HEAD_BYTES);
        if (descriptor >= 0) real(close, descriptor);
        if (is_statically_linked(head, size)) append_to("static", path, "");
        if (!strncmp(head, "#!", 2)) {
            head[strcspn(head, "\n")] = 0;
            if (file != path || is_in_layer(head + 2))
                return start_interpreter(head + 2, path, arguments, variables, spawn, depth);
        }
    }
    return start_file(file, arguments, variables, spawn);
}

/* As `start`, but execvp gives a file that is no program to the shell. */
static long start_or_interpret(const char *path, Words arguments, Words variables,
                               struct spawning *spawn) {
    char shell[] = "/bin/sh";
    long result = start(path, arguments, variables, spawn, 0);
    if (result != -ENOEXEC || spawn) return result;
    return start_interpreter(shell, path, arguments, variables, spawn, 0);
}

static long search_and_start(const char *name, Words arguments, Words variables,
                             struct spawning *spawn) {
    char path[PATH_MAX];
    struct stat status;
    long result = -ENOENT;
    ensure_attached();
    if (strchr(name, '/')) return start_or_interpret(name, arguments, variables, spawn);
    const char *folder = getenv("PATH");
    if (!folder) folder = "/bin:/usr/bin";
    for (bool more = *name; more; folder++) {
        int length = strcspn(folder, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "./", name);
        folder += length;
        more = *folder;
        if (layer_stat(AT_FDCWD, path, &status, 0) < 0) continue;
        if (!S_ISREG(status.st_mode) || layer_access(AT_FDCWD, path, X_OK, 0) < 0) result = -EACCES;
        else return start_or_interpret(path, arguments, variables, spawn);
    }
    return result;
}

int replaced_execve(const char *path, Words arguments, Words variables) {
    return with_errno(start(path, arguments, variables, NULL, 0));
}

REPLACE(int, execv, (const char *path, Words arguments)) {
    return with_errno(start(path, arguments, environ, NULL, 0));
}

REPLACE(int, execvpe, (const char *name, Words arguments, Words variables)) {
    return with_errno(search_and_start(name, arguments, variables, NULL));
}

REPLACE(int, execvp, (const char *name, Words arguments)) {
    return with_errno(search_and_start(name, arguments, environ, NULL));
}

/* Declares `words`, which holds the arguments from `first` on, and leaves `more` after them. */
#define COLLECT_WORDS(first)                                          \
    va_list more;                                                     \
    size_t length = 1;                                                \
    va_start(more, first);                                            \
    while (va_arg(more, char *)) length++;                            \
    va_end(more);                                                     \
    char *words[length + 1];                                          \
    va_start(more, first);                                            \
    words[0] = first;                                                 \
    for (size_t i = 1; i <= length; i++) words[i] = va_arg(more, char *)

REPLACE(int, execl, (const char *path, char *first, ...)) {
    COLLECT_WORDS(first);
    va_end(more);
    return with_errno(start(path, words, environ, NULL, 0));
}

REPLACE(int, execlp, (const char *name, char *first, ...)) {
    COLLECT_WORDS(first);
    va_end(more);
    return with_errno(search_and_start(name, words, environ, NULL));
}

REPLACE(int, execle, (const char *path, char *first, ...)) {
    COLLECT_WORDS(first);
    Words variables = va_arg(more, Words);
    va_end(more);
    return with_errno(start(path, words, variables, NULL, 0));
}

int replaced_posix_spawn(pid_t *pid, const char *path, const void *actions, const void *attributes,
                         Words arguments, Words variables) {
    return -start(path, arguments, variables, &(struct spawning){pid, actions, attributes}, 0);
}

REPLACE(int, posix_spawnp, (pid_t *pid, const char *name, const void *actions,
                            const void *attributes, Words arguments, Words variables)) {
    return -search_and_start(name, arguments, variables, &(struct spawning){pid, actions, attributes});
}

/* posix_spawn's child has every signal blocked, so the guard would kill it for opening a file.
 * The file is opened now instead, and stays open until its list of actions is destroyed. */

static struct {
    _Atomic(void *) actions;
    int descriptor;
} opened[256];

REPLACE(int, posix_spawn_file_actions_addopen,
        (void *actions, int number, const char *path, int flags, mode_t mode)) {
    ensure_attached();
    long first = layer_open(AT_FDCWD, path, flags | O_CLOEXEC, mode);
    if (first < 0) return -first;
    /* A low number might be one that an earlier action overwrites. */
    long descriptor = real(fcntl, first, F_DUPFD_CLOEXEC, 256);
    real(close, first);
    if (descriptor < 0) return -descriptor;
    for (size_t i = 0; i < sizeof opened / sizeof *opened; i++) {
        if (!atomic_compare_exchange_strong(&opened[i].actions, &(void *){NULL}, actions)) continue;
        opened[i].descriptor = descriptor;
        return posix_spawn_file_actions_adddup2(actions, descriptor, number);
    }
    real(close, descriptor);
    return ENOMEM;
}

REPLACE(int, posix_spawn_file_actions_destroy, (void *actions)) {
    for (size_t i = 0; i < sizeof opened / sizeof *opened; i++) {
        if (opened[i].actions != actions) continue;
        real(close, opened[i].descriptor);
        opened[i].actions = NULL;
    }
    return NEXT(posix_spawn_file_actions_destroy)(actions);
}

#ifndef LEAVE_DLOPEN
static __attribute__((noinline)) const char *library_path(const char *name) {
    static __thread char room[PATH_MAX];
    /* The loader searches for a bare name, and expands $ORIGIN. */
    if (!name || !strchr(name, '/') || strchr(name, '$')) return name;
    struct stat status;
    const char *path = path_for_libc(name, room);
    /* The error message is to name the library that is missing. */
    bool never_existed = !strcmp(path, PLACEHOLDER) && real_lstat(name, &status) < 0;
    return never_existed ? name : path;
}

/* This must compile to a tail call: the loader uses the search path of whoever called it. */
REPLACE(void *, dlopen, (const char *name, int flags)) {
    return NEXT(dlopen)(library_path(name), flags);
}
#endif
