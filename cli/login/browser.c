#include "cli/login/browser.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include "base/text.h"
#include "base/vec.h"

extern char **environ; // NOLINT(readability-redundant-declaration): POSIX has it in no header

/* Away from the terminal: it must not take what is pasted there, or die of a Ctrl-C. */
static bool start(char *const *words) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&files);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    pid_t pid;
    int failure = posix_spawnp(&pid, words[0], &files, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return !failure;
}

static bool start_program(const char *program, const char *url) {
    return start((char *const[]){(char *)program, (char *)url, NULL});
}

/* No shell is involved. The word %s stands for the address, which otherwise comes last. */
static bool start_command(const char *command, const char *url) {
    AUTO_FREE char *copy = xstrdup(command);
    CLEANUP(strings_clear) struct strings words = {0};
    for (char *rest, *word = strtok_r(copy, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        strings_add(&words, words.count && text_equal(word, "%s") ? url : word);
    if (!words.count)
        return false;
    if (!strings_contain(&words, url))
        strings_add(&words, url);
    return start(words.items);
}

bool browser_open(const char *url) {
    const char *chosen = getenv("BROWSER");
    if (!chosen || !*chosen)
        return start_program("xdg-open", url) || start_program("open", url);
    AUTO_FREE char *list = xstrdup(chosen);
    for (char *rest, *each = strtok_r(list, ":", &rest); each; each = strtok_r(NULL, ":", &rest))
        if (start_program(each, url) || start_command(each, url))
            return true;
    return false;
}
