#include "gateway/audit/search/transcript.h"

#include <inttypes.h>

#include "gateway/audit/recording/cast.h"

#define MAX_TEXT_BYTES ((size_t)MIB) /* the loop has to serialise it */
#define BLANK_SCREEN "null"          /* a cursor needs a screen, and this one restores nothing */

/* Output cannot pass for a marker or for input, since it never starts a line. */
static void append_line(struct buf *text, const struct line *line) {
    static const char signs[] = {[LINE_OUTPUT] = '|', [LINE_INPUT] = '<', [LINE_MARK] = '*'};
    int64_t seconds = line->time_ms / 1000;
    buf_printf(text, "%02" PRId64 ":%02d:%02d %c%s", seconds / 3600, (int)(seconds / 60 % 60),
               (int)(seconds % 60), signs[line->kind], line->text.len ? " " : "");
    buf_append(text, line->text);
}

static void note_missing(struct buf *text, json_t *missing, int64_t time_ms, const char *why) {
    AUTO_FREE char *what = xasprintf("text after %" PRId64 " s: %s", time_ms / 1000, why);
    AUTO_FREE char *label = xasprintf(CAST_MISSING "%s", what);
    buf_append(text, span_of("\n", text->len > 0));
    append_line(text, &(struct line){LINE_MARK, LINE_ENDS, time_ms, span_of_text(label)});
    json_array_append_new(missing, json_string(what));
}

static int64_t first_time_ms(struct span events) {
    json_auto_t *event = json_loadb((const char *)events.data, events.len,
                                    JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK, NULL);
    return (int64_t)(json_number_value(json_array_get(event, 0)) * 1000);
}

json_t *transcript_page(const struct render_request *request, struct span events, bool is_last,
                        struct error *err) {
    AUTO_BUF struct buf lines = {0}, text = {0};
    json_auto_t *missing = json_array();
    struct span screen = span_of_text("");
    if (render(request, events, &lines, err) < 0) {
        if (err->code != ERR_INVALID)
            return NULL;
        note_missing(&text, missing, first_time_ms(events), "it cannot be rendered");
        if (!is_last)
            screen = span_of_text(*request->screen ? request->screen : BLANK_SCREEN);
    }
    struct span rest = buf_span(&lines);
    struct line line, last = {0};
    bool is_on_last_screen = false; /* which is small, and shows how the session ended */
    while (line_take(&rest, &line)) {
        if (line.kind == LINE_SCREEN) {
            is_on_last_screen = is_last;
            if (is_last)
                continue;
            screen = line.text;
            break;
        }
        if (text.len >= (is_on_last_screen ? 2 : 1) * MAX_TEXT_BYTES) {
            if (!json_array_size(missing))
                note_missing(&text, missing, line.time_ms, "it is too much for one page");
            last = (struct line){0};
            continue;
        }
        if (last.ending == LINE_GOES_ON && last.kind == line.kind) {
            buf_append(&text, line.text);
        } else {
            buf_append(&text, span_of("\n", text.len > 0));
            append_line(&text, &line);
        }
        last = line;
    }
    buf_append(&text, span_of("\n", text.len > 0));
    return json_pack("{ss ss% sO}", "Text", buf_text(&text), "Screen", screen.data, screen.len,
                     "Missing", missing);
}
