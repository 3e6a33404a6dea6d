#include "gateway/audit/search/transcript.h"

#include <inttypes.h>

/* Output cannot pass for a marker or for input, since it never starts a line. */
static void append_line(struct buf *text, const struct line *line) {
    static const char signs[] = {[LINE_OUTPUT] = '|', [LINE_INPUT] = '<', [LINE_MARK] = '*'};
    int64_t seconds = line->time_ms / 1000;
    buf_printf(text, "%02" PRId64 ":%02d:%02d %c%s", seconds / 3600, (int)(seconds / 60 % 60),
               (int)(seconds % 60), signs[line->kind], line->text.len ? " " : "");
    buf_append(text, line->text);
}

json_t *transcript_page(const struct render_request *request, struct span events, bool is_last,
                        struct error *err) {
    AUTO_BUF struct buf lines = {0}, text = {0};
    if (render(request, events, &lines, err) < 0)
        return NULL;
    struct span rest = buf_span(&lines), screen = span_of_text("");
    struct line line, last = {0};
    while (line_take(&rest, &line)) {
        if (line.kind == LINE_SCREEN) {
            if (is_last)
                continue;
            screen = line.text;
            break;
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
    return json_pack("{ss ss%}", "Text", buf_text(&text), "Screen", screen.data, screen.len);
}
