#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/core/commands.h"
#include "cli/core/output.h"
#include "cli/session/cast_reader.h"
#include "gateway/audit/recording/cast.h"

static bool warn_of_missing(const json_t *page) {
    const json_t *missing = json_object_get(page, "Missing");
    for (size_t i = 0; i < json_array_size(missing); i++)
        if (json_is_string(json_array_get(missing, i)))
            print_problem("missing: %s", json_string_value(json_array_get(missing, i)));
    return json_array_size(missing);
}

/* What was recorded cannot pass for a marker: its quotes are escaped. */
static void warn_of_cuts(const json_t *page) {
    if (strstr(json_text_at(page, "Cast"), "\"m\", \"" CAST_INPUT_CUT))
        print_problem(CAST_INPUT_CUT);
    if (strstr(json_text_at(page, "Cast"), "\"m\", \"" CAST_OUTPUT_CUT))
        print_problem(CAST_OUTPUT_CUT);
}

/* JSON lets the controls of C1 stand as they are, and a terminal would obey them. */
static bool print_page(struct span text) {
    if (!isatty(STDOUT_FILENO))
        return fwrite(text.data, 1, text.len, stdout) == text.len;
    for (size_t i = 0; i < text.len; i++) {
        if (text.data[i] == 0xc2 && i + 1 < text.len && text.data[i + 1] < 0xa0)
            printf("\\u%04x", text.data[++i]);
        else
            putchar(text.data[i]);
    }
    return !ferror(stdout);
}

static int export(const struct api *api, const struct invocation *invocation, struct error *err) {
    const char *path = flag_string(invocation, "output", "-");
    const char *format = flag_string(invocation, "format", "cast");
    CLEANUP(pages_deinit)
    struct pages pages = {api, invocation->args.items[0],
                          .is_transcript = text_equal(format, "text")};
    if (!pages.is_transcript && !text_equal(format, "cast"))
        return error_set(err, ERR_INVALID, "-format must be cast or text");
    struct span text;
    int more = pages_next(&pages, &text, err), status = 0;
    if (more < 0) /* before the file is touched */
        return -1;
    bool to_file = !text_equal(path, "-");
    AUTO_CLOSE int fd = to_file ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
    if (to_file && fd < 0)
        return error_errno(err, "create %s", path);
    for (; more > 0; more = pages_next(&pages, &text, err)) {
        if (to_file && fd_write_all(fd, text, err) < 0)
            return error_wrap(err, "%s", path);
        if (!to_file && pages.is_transcript)
            print_text((const char *)text.data);
        if (!to_file && (pages.is_transcript ? ferror(stdout) : !print_page(text)))
            return 0; /* main reports it */
        warn_of_cuts(pages.page);
        if (warn_of_missing(pages.page))
            status = STATUS_INCOMPLETE;
    }
    return more < 0 ? error_wrap(err, "the export is cut short") : status;
}

const struct command session_export_command = {
    .name = "session export",
    .arguments = "SESSION",
    .summary = "Write a session's recording as asciicast v2, or as a transcript.",
    .details = "A live session is exported up to now. If a part is missing, the rest is written,\n"
               "the part is named, and the exit status is 2.\n"
               "\n"
               "  orch session export -output incident.cast 5f3a9c1e\n"
               "  orch session export -format text 5f3a9c1e | less\n",
    .flags =
        (const struct flag[]){
            {"format", FLAG_STRING, "FORMAT",
             "cast (the default), or text: the lines that it showed."},
            {"output", FLAG_STRING, "FILE", "Write to this file, not to standard output."},
            {0},
        },
    .min_args = 1,
    .max_args = 1,
    .call = export,
};
