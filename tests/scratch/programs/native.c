/* One file operation from native code: through libc's own inner calls, or with no libc at all. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* As Rust's rustix and Go do. */
static long bare(long number, long a, long b, long c, long d) {
#ifdef __x86_64__
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
    if (number < 0) errno = -number;
    return number;
#else
    return syscall(number, a, b, c, d);
#endif
}

static int run(const char *name, char *path, char *other) {
    char text[4096];
    FILE *stream;
    long file;
    if (!strcmp(name, "append"))
        return (stream = fopen(path, "a")) ? fputs(other, stream), fclose(stream) : -1;
    if (!strcmp(name, "read")) {
        if (!(stream = fopen(path, "r"))) return -1;
        return fwrite(text, 1, fread(text, 1, sizeof text, stream), stdout), 0;
    }
    if (!strcmp(name, "replace")) {
        snprintf(text, sizeof text, "%s.XXXXXX", path);
        if ((file = mkstemp(text)) < 0 || write(file, other, strlen(other)) < 0) return -1;
        if (rename(text, path) == 0) return 0;
        int error = errno;
        return unlink(text), errno = error, -1;
    }
    if (!strcmp(name, "remove")) return remove(path);
    if (!strcmp(name, "glob")) {
        glob_t found;
        snprintf(text, sizeof text, "%s/*", path);
        if (glob(text, GLOB_MARK, NULL, &found) == 0)
            for (size_t i = 0; i < found.gl_pathc; i++) puts(found.gl_pathv[i]);
        return 0;
    }
    if (!strcmp(name, "spawn")) {
        posix_spawn_file_actions_t actions;
        pid_t child;
        posix_spawn_file_actions_init(&actions);
        errno = posix_spawn_file_actions_addopen(&actions, 1, path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
        if (!errno) errno = posix_spawnp(&child, "echo", &actions, NULL, (char *[]){"echo", other, NULL}, environ);
        return errno ? -1 : wait(NULL);
    }
    if (!strcmp(name, "bare-write")) {
        file = bare(SYS_openat, AT_FDCWD, (long)path, O_WRONLY | O_CREAT, 0644);
        return file < 0 ? -1 : write(file, other, strlen(other));
    }
    if (!strcmp(name, "bare-rename")) return bare(SYS_renameat, AT_FDCWD, (long)path, AT_FDCWD, (long)other);
    if (!strcmp(name, "bare-unlink")) return bare(SYS_unlinkat, AT_FDCWD, (long)path, 0, 0);
    if (!strcmp(name, "bare-chmod")) return bare(SYS_fchmodat, AT_FDCWD, (long)path, 0750, 0);
    abort();
}

int main(int count, char **words) {
    if (count == 4 && run(words[1], words[2], words[3]) < 0) printf("errno %d\n", errno);
}
