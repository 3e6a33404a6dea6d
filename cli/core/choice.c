#include "cli/core/choice.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/core/find.h"
#include "model/alloc.h"

#define MAX_CHOICES 100
#define MAX_ANSWER_BYTES 256

/* A program at the other end of a pipe may be reading the keyboard, or be a script's. */
static bool can_ask(const struct invocation *invocation) {
    struct stat output;
    return flag_bool(invocation, "i", true) && tcgetpgrp(STDIN_FILENO) == getpgrp() &&
           isatty(STDERR_FILENO) && fstat(STDOUT_FILENO, &output) == 0 &&
           !S_ISFIFO(output.st_mode) && !S_ISSOCK(output.st_mode);
}

/* Byte by byte, since what follows the line is for the session. */
static bool read_answer(char answer[MAX_ANSWER_BYTES]) {
    size_t len = 0;
    char byte = 0;
    while (read(STDIN_FILENO, &byte, 1) == 1 && byte != '\n')
        if (len < MAX_ANSWER_BYTES - 1)
            answer[len++] = byte;
    answer[len] = '\0';
    if (byte != '\n')
        fputc('\n', stderr);
    return len && byte == '\n';
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Returns an index, or -1 if the person gives none. */
static int ask(const char *noun, const struct strings *choices) {
    if (choices->count < 2 || choices->count > MAX_CHOICES)
        return -1;
    for (size_t i = 0; i < choices->count; i++) {
        AUTO_FREE char *safe = text_printable(choices->items[i]);
        fprintf(stderr, "%3zu  %s\n", i + 1, safe);
    }
    for (char answer[MAX_ANSWER_BYTES];;) {
        int64_t number;
        fprintf(stderr, "Which %s? [1-%zu] ", noun, choices->count);
        if (!read_answer(answer))
            return -1;
        if (text_to_int(answer, 1, (int64_t)choices->count, &number))
            return (int)number - 1;
        for (size_t i = 0; i < choices->count; i++)
            if (text_equal(choices->items[i], answer))
                return (int)i;
    }
}

/* The word that names the allocation or the job, in its first `*len` bytes. */
static char **find_target(const struct invocation *invocation, size_t *len) {
    bool is_copy = strstr(invocation->command->arguments ?: "", "ALLOC:PATH");
    for (size_t i = 0; i < invocation->args.count; i++) {
        char **word = &invocation->args.items[i];
        *len = strcspn(*word, is_copy ? ":" : "");
        if (!is_copy || ((*word)[*len] && !strchr("./:", **word)))
            return word;
    }
    return NULL;
}

static const char *given_task(const struct invocation *invocation) {
    bool is_argument =
        text_ends_with(invocation->command->arguments, "[TASK]") && invocation->args.count > 1;
    return flag_string(invocation, "task", is_argument ? invocation->args.items[1] : "");
}

int choose_group(const struct api *api, struct invocation *invocation, struct error *err) {
    const struct flag *job_flag = command_flag(invocation->command, "job");
    size_t len, at;
    char **target = find_target(invocation, &len);
    /* A script must not stop at a question, even at a terminal. Only what is typed at a shell leads
     * its own process group. */
    if (!target || !job_flag || job_flag->kind != FLAG_BOOL ||
        !flag_bool(invocation, "job", false) || flag_given(invocation, "group") ||
        !command_flag(invocation->command, "group") || getpgrp() != getpid() ||
        !can_ask(invocation))
        return 0;
    AUTO_FREE char *job = xstrndup(*target, len);
    struct error ignored; /* a session takes no right to read the job */
    json_auto_t *allocs = api_get(api, &ignored, "/v1/job/%s/allocations", job);
    CLEANUP(strings_clear) struct strings groups = {0};
    const json_t *alloc;
    json_array_foreach (allocs, at, alloc)
        if (alloc_json_runs(alloc, given_task(invocation)) &&
            !strings_contain(&groups, json_text_at(alloc, "TaskGroup")))
            strings_add(&groups, json_text_at(alloc, "TaskGroup"));
    if (groups.count < 2 || groups.count > MAX_CHOICES)
        return 0;
    qsort(groups.items, groups.count, sizeof(char *), compare_names);
    int chosen = ask("group", &groups);
    AUTO_FREE char *list = strings_join(&groups, ", ");
    if (chosen < 0)
        return error_set(err, ERR_INVALID, "name a group with -group, one of: %s", list);
    invocation_add_flag(invocation, "group", groups.items[chosen]);
    return 0;
}

static void split(const char *list, const char *separator, struct strings *parts) {
    for (const char *end; (end = strstr(list, separator)); list = end + strlen(separator))
        strings_adopt(parts, xstrndup(list, (size_t)(end - list)));
    strings_add(parts, list);
}

/* The names come from the refusal, since exec takes no right to list them. */
static bool choose_task(struct invocation *invocation, const char *list) {
    CLEANUP(strings_clear) struct strings tasks = {0};
    split(list, ", ", &tasks);
    qsort(tasks.items, tasks.count, sizeof(char *), compare_names);
    int chosen = ask("task", &tasks);
    return chosen >= 0 && invocation_add_flag(invocation, "task", tasks.items[chosen]);
}

/* Each is "-group GROUP -task TASK". */
static bool choose_action(struct invocation *invocation, const char *list) {
    CLEANUP(strings_clear) struct strings places = {0}, names = {0};
    split(list, ", or ", &places);
    int chosen = ask("task", &places);
    if (chosen >= 0)
        split(text_after(places.items[chosen], "-group ") ?: "", " -task ", &names);
    return names.count == 2 && invocation_add_flag(invocation, "group", names.items[0]) &&
           invocation_add_flag(invocation, "task", names.items[1]);
}

static bool choose_alloc(const struct api *api, struct invocation *invocation) {
    size_t len, at;
    char **target = find_target(invocation, &len);
    const char *flag = flag_string(invocation, "alloc", NULL);
    if (!target)
        return false;
    AUTO_FREE char *prefix = flag ? xstrdup(flag) : xstrndup(*target, len);
    struct api anywhere = *api;
    anywhere.namespace = *api->namespace ? api->namespace : "*";
    struct error ignored;
    json_auto_t *allocs = api_list_near(&anywhere, "allocation", prefix, &ignored);
    CLEANUP(strings_clear) struct strings lines = {0}, ids = {0};
    const json_t *alloc;
    json_array_foreach (allocs, at, alloc) {
        const char *id = json_text_at(alloc, "ID");
        if (!text_after(id, prefix) || text_equal(id, prefix))
            continue;
        strings_add(&ids, id);
        strings_adopt(&lines, xasprintf("%.8s  %s in %s, %s", id, json_text_at(alloc, "Name"),
                                        json_text_at(alloc, "Namespace"),
                                        json_text_at(alloc, "ClientStatus")));
    }
    int chosen = ask("allocation", &lines);
    if (chosen < 0 || !ids.items)
        return false;
    if (flag)
        return invocation_add_flag(invocation, "alloc", ids.items[chosen]);
    AUTO_FREE char *whole = xasprintf("%s%s", ids.items[chosen], *target + len);
    text_replace(target, whole);
    return true;
}

/* Each of these refusals comes before anything is done, and has no code of its own. */
bool choose_after_failure(const struct api *api, struct invocation *invocation,
                          const struct error *err) {
    const char *message = err->message;
    const char *tasks = text_after(message, "must provide task name, one of: ")
                            ?: text_after(message, "name a task with -task, one of: ");
    const char *places = text_after(message, "several tasks have that action: give ");
    if (!can_ask(invocation))
        return false;
    if (tasks)
        return command_flag(invocation->command, "task") && choose_task(invocation, tasks);
    if (places)
        return choose_action(invocation, places);
    return (text_matches(message, "\"*\" begins more than one allocation: *") ||
            text_matches(message, "\"*\" matches * allocations: *")) &&
           choose_alloc(api, invocation);
}
