#include "cli/core/complete.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/core/find.h"
#include "cli/core/output.h"

#define PATIENCE_SECONDS 2

/* The word that is being typed, and the command line before it. */
struct request {
    struct invocation invocation;
    const char *word, *typed; /* `typed` is the end of `word`: all of it, or what follows -NAME= */
    const char *suffix;
    struct strings printed;
};

static bool names_a_path(const char *placeholder) {
    return placeholder && (strstr(placeholder, "FILE") || strstr(placeholder, "PATH"));
}

static const char *after_dashes(const char *word) {
    return word + (word[1] == '-' ? 2 : 1);
}

/* `word` is -NAME or -NAME=VALUE. NULL unless that is a flag with a value. */
static const char *value_name_of(const struct vec *flags, const char *word) {
    VEC_EACH (const struct flag, flag, flags) {
        const char *rest = text_after(after_dashes(word), flag->name);
        if (rest && (!*rest || *rest == '='))
            return flag->value_name;
    }
    return NULL;
}

static void print_matching_flags(const struct vec *flags, const char *typed) {
    const char *start = after_dashes(typed);
    VEC_EACH (const struct flag, flag, flags)
        if (text_after(flag->name, start))
            printf("%.*s%s\t%s\n", (int)(start - typed), typed, flag->name, flag->help);
}

static void offer(struct request *request, const char *name, const char *description) {
    AUTO_FREE char *safe_name = text_printable(name);
    AUTO_FREE char *safe_description = text_printable(description);
    if (!*name || !text_after(name, request->typed) || !text_equal(name, safe_name) ||
        strings_contain(&request->printed, name))
        return;
    printf("%.*s%s%s\t%s\n", (int)(request->typed - request->word), request->word, name,
           request->suffix, safe_description);
    strings_add(&request->printed, name);
}

static void offer_jobs(struct request *request, const struct api *api) {
    struct error ignored;
    json_auto_t *jobs = api_get(api, &ignored, "/v1/jobs?prefix=%s", request->typed);
    for (size_t i = 0; i < json_array_size(jobs); i++)
        offer(request, json_text_at(json_array_get(jobs, i), "ID"),
              json_text_at(json_array_get(jobs, i), "Status"));
}

static void offer_allocs(struct request *request, const struct api *api) {
    struct error ignored;
    json_auto_t *allocs = api_list_near(api, "allocation", request->typed, &ignored);
    for (size_t i = 0; i < json_array_size(allocs); i++) {
        AUTO_FREE char *id = xstrndup(json_text_at(json_array_get(allocs, i), "ID"),
                                      MAX(strlen(request->typed), SHORT_ID_LENGTH));
        offer(request, id, json_text_at(json_array_get(allocs, i), "Name"));
    }
}

/* Of the job or allocation that the line names so far, or else of all: flags come first. */
static void offer_parts(struct request *request, const struct api *api, bool wants_groups) {
    const struct invocation *invocation = &request->invocation;
    const struct flag *job_flag = command_flag(invocation->command, "job");
    const char *first = invocation->args.count ? invocation->args.items[0] : "";
    const char *job = job_flag && job_flag->kind == FLAG_STRING ? flag_string(invocation, "job", "")
                      : flag_bool(invocation, "job", false)     ? first
                                                                : "";
    const char *prefix = *job ? "" : first, *group = flag_string(invocation, "group", "");
    struct error ignored;
    json_auto_t *allocs = *job ? api_get(api, &ignored, "/v1/job/%s/allocations", job)
                               : api_list_near(api, "allocation", prefix, &ignored);
    json_t *alloc, *state;
    const char *task;
    size_t at;
    json_array_foreach (allocs, at, alloc) {
        const char *own_group = json_text_at(alloc, "TaskGroup");
        if (!text_after(json_text_at(alloc, "ID"), prefix))
            continue;
        if (wants_groups)
            offer(request, own_group, "");
        else if (!*group || text_equal(own_group, group))
            json_object_foreach (json_object_get(alloc, "TaskStates"), task, state)
                offer(request, task, "");
    }
}

static void give_up(int number) {
    _exit(COMPLETION_PRINTED);
}

/* `placeholder` is as help shows it: "[JOB]", "ALLOC-PREFIX|JOB". */
static enum completion complete_value(struct request *request, const char *placeholder) {
    bool is_job = flag_bool(&request->invocation, "job", false);
    bool is_copy = strstr(placeholder, ":PATH"), is_alloc = strstr(placeholder, "ALLOC");
    bool is_part = strstr(placeholder, "TASK") || strstr(placeholder, "GROUP");
    if (is_copy ? !is_job || !*request->typed || strchr("./~", *request->typed) ||
                      strchr(request->typed, ':')
                : names_a_path(placeholder))
        return COMPLETION_PATH;
    CLEANUP(api_deinit) struct api api = {0};
    struct error ignored;
    if (!(is_alloc || is_part || strstr(placeholder, "JOB")) ||
        !command_calls_api(request->invocation.command) ||
        api_init(&api, &request->invocation, &ignored) < 0)
        return COMPLETION_PRINTED;
    /* The shell takes no keys meanwhile. */
    signal(SIGALRM, give_up);
    alarm(PATIENCE_SECONDS);
    request->suffix = is_copy ? ":" : "";
    if (is_part)
        offer_parts(request, &api, strstr(placeholder, "GROUP"));
    else if (is_alloc && !is_job)
        offer_allocs(request, &api);
    else
        offer_jobs(request, &api);
    alarm(0);
    return is_copy && !request->printed.count ? COMPLETION_PATH : COMPLETION_PRINTED;
}

static char *placeholder_of_argument(const struct command *command, size_t index) {
    const char *rest = command->arguments ?: "";
    if (strstr(rest, ":PATH"))
        return xstrdup(rest);
    for (; index && *rest; index--) {
        rest += strcspn(rest, " ");
        rest += *rest == ' ';
    }
    return xstrndup(rest, strcspn(rest, " "));
}

static void request_deinit(struct request *request) {
    invocation_deinit(&request->invocation);
    strings_clear(&request->printed);
}

static enum completion complete_command(const struct command *command, char *const *words) {
    CLEANUP(vec_clear) struct vec flags = {0};
    CLEANUP(strings_clear) struct strings before = {0};
    CLEANUP(request_deinit) struct request request = {0};
    command_collect_flags(command, &flags);
    const char *value_name = NULL;
    bool takes_flags = true;
    for (; words[1]; words++) {
        strings_add(&before, *words);
        takes_flags &= value_name || (word_is_flag(*words) && !text_equal(*words, "--"));
        value_name = value_name || !takes_flags || strchr(*words, '=')
                         ? NULL
                         : value_name_of(&flags, *words);
    }
    request.word = request.typed = *words;
    if (takes_flags && !value_name && **words == '-') {
        const char *equals = strchr(*words, '=');
        if (!equals) {
            print_matching_flags(&flags, *words);
            return COMPLETION_PRINTED;
        }
        value_name = value_name_of(&flags, *words) ?: "";
        request.typed = equals + 1;
    }
    /* The line is unfinished, so that a failure says nothing; what was parsed until then is kept.
     */
    struct error ignored;
    (void)!invocation_parse(&request.invocation, command, before.items ?: (char *[]){NULL},
                            &ignored);
    AUTO_FREE char *argument = placeholder_of_argument(command, request.invocation.args.count);
    return complete_value(&request, value_name ?: argument);
}

static void print_next_words(const struct command *const *commands, const char *group,
                             const char *typed) {
    CLEANUP(strings_clear) struct strings printed = {0};
    for (; *commands; commands++) {
        const char *rest = text_after((*commands)->name, group);
        if (!rest)
            continue;
        AUTO_FREE char *word = xstrndup(rest, strcspn(rest, " "));
        if (!text_after(word, typed) || strings_contain(&printed, word))
            continue;
        printf("%s\t%s\n", word, text_equal(word, rest) ? (*commands)->summary : "");
        strings_add(&printed, word);
    }
}

enum completion complete(const struct command *const *commands, char *const *words) {
    AUTO_FREE char *group = xstrdup("");
    for (; words[1]; words++) {
        if (text_equal(*words, "help"))
            continue;
        AUTO_FREE char *name = xasprintf("%s%s", group, *words);
        for (const struct command *const *each = commands; *each; each++)
            if (text_equal((*each)->name, name))
                return complete_command(*each, words + 1);
        free(group);
        group = xasprintf("%s ", name);
    }
    print_next_words(commands, group, *words);
    return COMPLETION_PRINTED;
}
