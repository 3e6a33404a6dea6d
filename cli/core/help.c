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
