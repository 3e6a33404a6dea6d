#include "cli/core/help.h"

#include "base/text.h"
#include <stdio.h>

#define LINE_WIDTH 80
#define TEXT_COLUMN 26

/* A term, and its description wrapped in a column to its right. */
static void print_entry(FILE *out, const char *term, const char *text) {
    int column = fprintf(out, "  %s", term);
    for (bool first = true; *text; first = false) {
        int len = (int)strcspn(text, " ");
        if (first ? column + 2 > TEXT_COLUMN : column + 1 + len > LINE_WIDTH) {
            fputc('\n', out);
            column = 0;
        }
        column += fprintf(out, "%*s%.*s", MAX(TEXT_COLUMN - column, 1), "", len, text);
        text += len + strspn(text + len, " ");
    }
    fputc('\n', out);
}

static void print_flags(FILE *out, const char *heading, const struct flag *flags) {
    fprintf(out, "\n%s:\n", heading);
    for (const struct flag *flag = flags; flag->name; flag++) {
        AUTO_FREE char *term = flag->value_name ? xasprintf("-%s %s", flag->name, flag->value_name)
                                                : xasprintf("-%s", flag->name);
        print_entry(out, term, flag->help);
    }
}

void help_for_command(FILE *out, const struct command *command) {
    const char *arguments = command->arguments ? command->arguments : "";
    bool has_flags = command->flags || command_calls_api(command);
    fprintf(out, "Usage: orch %s%s%s%s\n\n%s\n", command->name, has_flags ? " [FLAGS]" : "",
            *arguments ? " " : "", arguments, command->summary);
    if (command->details)
        fprintf(out, "\n%s%s", command->details,
                text_ends_with(command->details, "\n") ? "" : "\n");
    if (command->flags)
        print_flags(out, "Flags", command->flags);
    if (command->lists)
        print_flags(out, "List flags", list_flags);
    if (command_calls_api(command))
        print_flags(out, "Connection flags (each variable falls back to its NOMAD_ twin)",
                    api_flags);
}

void help_for_group(FILE *out, const struct command *const *commands, const char *group) {
    fprintf(out, "Usage: orch %sCOMMAND [FLAGS] [ARGUMENTS]\n\nCommands:\n", group);
    for (; *commands; commands++) {
        const char *rest = text_after((*commands)->name, group);
        if (rest)
            print_entry(out, rest, (*commands)->summary);
    }
    fprintf(out, "\nRun \"orch %sCOMMAND -h\" for a command's flags.\n", group);
}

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
    print_matching_flags(&flags, *words);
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
