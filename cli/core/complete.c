#include "cli/core/complete.h"

#include <stdio.h>

#include "base/text.h"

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

static void print_flags(const struct vec *flags, const char *typed) {
    const char *start = after_dashes(typed);
    VEC_EACH (const struct flag, flag, flags)
        if (text_after(flag->name, start))
            printf("%.*s%s\t%s\n", (int)(start - typed), typed, flag->name, flag->help);
}

static enum completion complete_value(const char *placeholder) {
    return names_a_path(placeholder) ? COMPLETION_PATH : COMPLETION_PRINTED;
}

static enum completion complete_command(const struct command *command, char *const *words) {
    CLEANUP(vec_clear) struct vec flags = {0};
    command_collect_flags(command, &flags);
    for (; words[1]; words++) {
        if (!word_is_flag(*words) || text_equal(*words, "--"))
            return complete_value(command->arguments);
        const char *value_name = strchr(*words, '=') ? NULL : value_name_of(&flags, *words);
        if (value_name && !words[2])
            return complete_value(value_name);
        if (value_name)
            words++;
    }
    if (**words != '-')
        return complete_value(command->arguments);
    if (strchr(*words, '='))
        return complete_value(value_name_of(&flags, *words));
    print_flags(&flags, *words);
    return COMPLETION_PRINTED;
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
