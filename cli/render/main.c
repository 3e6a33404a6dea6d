#include "cli/render/main.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/render/confine.h"
#include "cli/render/emulator.h"

struct renderer {
    struct emulator emulator;
    bool shows_input;
    struct buf input; /* the start of a line */
    struct buf out;
};

/* What is not drawn comes after the lines that were finished before it. */
static void write_aside(struct renderer *renderer, enum line_kind kind, const char *text) {
    struct grid *grid = &renderer->emulator.grid;
    AUTO_FREE char *printable = text_printable(text);
    grid_report_above(grid, renderer->emulator.cursor_row);
    write_in_pieces((struct line){kind, LINE_ENDS, grid->now_ms, span_of_text(printable)},
                    &renderer->out);
}

static void end_input_line(struct renderer *renderer) {
    write_aside(renderer, LINE_INPUT, buf_text(&renderer->input));
    buf_clear(&renderer->input);
}

static void take_input(struct renderer *renderer, struct span text) {
    for (size_t i = 0; i < text.len; i++) {
        if (text.data[i] == '\n')
            end_input_line(renderer);
        else
            buf_append(&renderer->input,
                       text.data[i] ? span_of(text.data + i, 1) : span_of_text("\\x00"));
    }
}

static void take_event(struct renderer *renderer, json_t *event) {
    double seconds;
    const char *code, *text;
    size_t len;
    if (json_unpack(event, "[Fss%]", &seconds, &code, &text, &len) < 0)
        return;
    renderer->emulator.grid.now_ms = (int64_t)(seconds * 1000 + 0.5);
    if (*code == 'o') {
        emulator_write(&renderer->emulator, span_of(text, len));
    } else if (*code == 'i' && renderer->shows_input) {
        take_input(renderer, span_of(text, len));
    } else if (*code == 'm') {
        write_aside(renderer, LINE_MARK, text);
    } else if (*code == 'r') {
        char *cross;
        int64_t columns = strtoll(text, &cross, 10);
        if (*cross == 'x')
            emulator_resize(&renderer->emulator, columns, strtoll(cross + 1, NULL, 10));
    }
}

static json_t *take_json_line(struct span *text) {
    const uint8_t *end = memchr(text->data, '\n', text->len);
    struct span line = span_take(text, end ? (size_t)(end + 1 - text->data) : text->len);
    return json_loadb((const char *)line.data, line.len, JSON_ALLOW_NUL, NULL);
}

static int render_all(struct renderer *renderer, struct error *err) {
    AUTO_BUF struct buf input = {0};
    if (fd_read_all(STDIN_FILENO, RENDER_MAX_INPUT_BYTES, &input, err) < 0)
        return -1;
    struct span rest = buf_span(&input);
    json_auto_t *head = take_json_line(&rest);
    struct render_request *request = record_decode(&render_request_type, head, err);
    if (!request)
        return -1;
    emulator_init(&renderer->emulator, request, &renderer->out);
    renderer->shows_input = request->shows_input;
    record_free(&render_request_type, request);
    while (rest.len) {
        json_auto_t *event = take_json_line(&rest);
        take_event(renderer, event);
    }
    if (renderer->input.len)
        end_input_line(renderer);
    AUTO_FREE char *screen = emulator_save(&renderer->emulator);
    line_write(&(struct line){LINE_SCREEN, .text = span_of_text(screen ? screen : "")},
               &renderer->out);
    grid_report_above(&renderer->emulator.grid, GRID_MAX_ROWS);
    return fd_write_all(STDOUT_FILENO, buf_span(&renderer->out), err);
}

/* By _exit, since handlers of the exit may need what the process can no longer do. */
noreturn void render_main(void) {
    static struct renderer renderer;
    struct error err;
    prctl(PR_SET_NAME, RENDER_COMMAND);
    json_object_seed(0);
    if (emulator_load(&err) < 0 || confine(RENDER_MAX_OUTPUT_BYTES, &err) < 0) {
        dprintf(STDOUT_FILENO, "%s", err.message);
        _exit(RENDER_UNAVAILABLE);
    }
    _exit(render_all(&renderer, &err) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}
