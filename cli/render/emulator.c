#include "cli/render/emulator.h"

#include <vterm.h>

#include "base/library.h"
#include "base/text.h"
#include "model/exec/exec.h"

#define MIN_SIDE 2
#define MAX_CSI_NUMBERS 15 /* more would overrun an array of libvterm's */
#define MAX_CSI_NUMBER 999

#define VTERM_FUNCTIONS(X)                                                                         \
    X(new)                                                                                         \
    X(set_utf8)                                                                                    \
    X(set_size)                                                                                    \
    X(input_write)                                                                                 \
    X(output_set_callback)                                                                         \
    X(obtain_state)                                                                                \
    X(state_set_callbacks)                                                                         \
    X(state_reset)
#define DECLARE(name) __typeof__(vterm_##name) *(name);
#define LIST(name) {"vterm_" #name, (void **)&vterm.name},

static struct { VTERM_FUNCTIONS(DECLARE) } vterm;

int emulator_load(struct error *err) {
    static const struct library_function functions[] = {VTERM_FUNCTIONS(LIST)};
    return library_load(LIBRARY_FILE(vterm, 0), functions, ARRAY_SIZE(functions),
                        "search and transcripts need libvterm", err);
}

/* What the library draws. */

static struct grid *grid_of(void *emulator) {
    return &((struct emulator *)emulator)->grid;
}

static struct area area_of(VTermRect rect) {
    return (struct area){rect.start_row, rect.end_row, rect.start_col, rect.end_col};
}

static int on_glyph(VTermGlyphInfo *glyph, VTermPos at, void *ctx) {
    struct cell cell = {0};
    for (size_t i = 0; i < CELL_CHARACTERS && glyph->chars[i]; i++)
        cell.characters[i] = glyph->chars[i];
    if (glyph->width > 0)
        grid_put(grid_of(ctx), at.row, at.col, cell, glyph->width);
    return 1;
}

static int on_cursor(VTermPos at, VTermPos before, int is_visible, void *ctx) {
    struct emulator *emulator = ctx;
    emulator->cursor_row = MIN(MAX(at.row, 0), emulator->grid.height - 1);
    emulator->cursor_column = at.col;
    grid_note_cursor(&emulator->grid, at.row, at.col);
    return 1;
}

/* What this declines comes again as a copy and an erasure. */
static int on_scroll(VTermRect rect, int up, int left, void *ctx) {
    if (left || rect.start_col || rect.end_col < grid_of(ctx)->width)
        return 0;
    grid_scroll(grid_of(ctx), rect.start_row, rect.end_row, up);
    return 1;
}

static int on_copy(VTermRect to, VTermRect from, void *ctx) {
    grid_copy(grid_of(ctx), area_of(to), from.start_row, from.start_col);
    return 1;
}

static int on_erase(VTermRect rect, int is_selective, void *ctx) {
    grid_erase(grid_of(ctx), area_of(rect));
    return 1;
}

/* The screen that is left has been reported, so nothing is kept of it. */
static int on_property(VTermProp property, VTermValue *value, void *ctx) {
    struct grid *grid = grid_of(ctx);
    if (property == VTERM_PROP_ALTSCREEN && grid->is_alternate != !!value->boolean) {
        grid_erase(grid, (struct area){0, grid->height, 0, grid->width});
        grid->is_alternate = value->boolean;
    }
    return 1;
}

static void on_answer(const char *bytes, size_t len, void *ctx) {
}

/* What the library is sent. */

static void send_unsent(struct emulator *emulator) {
    struct span unsent = buf_span(&emulator->unsent);
    /* It takes room on the stack in proportion. */
    while (unsent.len) {
        size_t len = MIN(unsent.len, KIB);
        while (len < unsent.len && (unsent.data[len] & 0xc0) == 0x80)
            len++;
        vterm.input_write(emulator->vterm, (const char *)span_take(&unsent, len).data, len);
    }
    emulator->unsent.len = 0;
}

static void add_csi(struct emulator *emulator, const struct csi *csi) {
    struct buf *unsent = &emulator->unsent;
    const char *name = csi->name;
    if (text_equal(name, "m"))
        return;
    if (text_equal(name, "b")) { /* the library's own can loop for ever */
        for (int i = MIN(MAX(csi->numbers[0], 1), emulator->grid.width); i > 0; i--)
            buf_append(unsent, span_of(emulator->last_character, emulator->last_character_len));
        send_unsent(emulator);
        return;
    }
    if (text_equal(name, "r"))
        memcpy(emulator->margins, csi->numbers, sizeof(emulator->margins));
    int leader_len = *name >= '<' && *name <= '?';
    buf_printf(unsent, CSI "%.*s", leader_len, name);
    for (size_t i = 0; i < MIN(csi->count, MAX_CSI_NUMBERS); i++)
        buf_printf(unsent, "%s%.0d", i ? ";" : "",
                   leader_len ? csi->numbers[i] : MIN(csi->numbers[i], MAX_CSI_NUMBER));
    buf_printf(unsent, "%s", name + leader_len);
}

void emulator_write(struct emulator *emulator, struct span output) {
    struct sequence_reader *reader = &emulator->reader;
    struct csi csi;
    while (output.len) {
        enum sequence_kind kind = sequence_read(reader, &output);
        if (kind == SEQUENCE_CHARACTER) {
            memcpy(emulator->last_character, reader->character, sizeof(reader->character));
            emulator->last_character_len = reader->character_len;
        } else if (kind == SEQUENCE_CONTROL && *reader->character == '\n') {
            send_unsent(emulator);
            grid_note_line_feed(&emulator->grid, emulator->cursor_row);
        }
        if (kind == SEQUENCE_CHARACTER || kind == SEQUENCE_CONTROL)
            buf_append(&emulator->unsent, span_of(reader->character, reader->character_len));
        else if (kind == SEQUENCE_ESCAPE && !emulator->is_plain)
            buf_printf(&emulator->unsent, ESC "%s", reader->text);
        else if (kind == SEQUENCE_CSI && !emulator->is_plain && csi_parse(reader->text, &csi))
            add_csi(emulator, &csi);
    }
    send_unsent(emulator);
}

static int clamp(int64_t number, int least, int most) {
    return (int)MIN(MAX(number, least), most);
}

void emulator_resize(struct emulator *emulator, int64_t columns, int64_t rows) {
    struct grid *grid = &emulator->grid;
    int width = clamp(columns, MIN_SIDE, GRID_MAX_COLUMNS);
    int height = clamp(rows, MIN_SIDE, GRID_MAX_ROWS);
    if (width == grid->width && height == grid->height)
        return;
    int row = emulator->cursor_row, column = MIN(emulator->cursor_column, width - 1);
    row -= grid_resize(grid, height, width, row);
    if (!emulator->vterm)
        return;
    vterm.set_size(emulator->vterm, height, width);
    memset(emulator->margins, 0, sizeof(emulator->margins));
    buf_printf(&emulator->unsent, CSI "r" CSI "%d;%dH", row + 1, column + 1);
    send_unsent(emulator);
}

/* Saving and restoring. */

static json_t *take_string(struct buf *text) {
    json_t *string = json_string(buf_text(text));
    buf_clear(text);
    return string;
}

char *emulator_save(const struct emulator *emulator) {
    const struct grid *grid = &emulator->grid;
    const struct sequence_reader *reader = &emulator->reader;
    json_t *rows = json_array();
    for (int at = 0; at < grid->height; at++) {
        const struct row *row = grid->rows[at];
        struct buf text = {0};
        row_text(row, at == emulator->cursor_row ? MAX(row->used, grid->edge) : row->used, &text);
        json_array_append_new(rows, json_pack("[oibI]", take_string(&text), row->wrap_at,
                                              row->is_unreported, (json_int_t)row->time_ms));
    }
    static const char *const openings[] = {"", ESC, CSI, ESC "]", ESC "P"};
    struct buf unfinished = {0};
    bool has_text = reader->state == READING_ESCAPE || reader->state == READING_CSI;
    buf_printf(&unfinished, "%s%.*s", openings[reader->state], has_text ? (int)reader->len : 0,
               reader->text);
    struct span start = buf_span(&grid->scrolled_off);
    json_auto_t *screen =
        json_pack("{si so si si si si sb si si ss% so}", "Width", grid->width, "Rows", rows, "Row",
                  emulator->cursor_row, "Column", emulator->cursor_column, "Edited",
                  grid->edited_row, "Edge", grid->edge, "Alternate", grid->is_alternate, "Top",
                  emulator->margins[0], "Bottom", emulator->margins[1], "ScrolledOff", start.data,
                  start.len, "Unfinished", take_string(&unfinished));
    return json_dumps(screen, JSON_COMPACT);
}

static void move_cursor(struct emulator *emulator, int row, int column) {
    buf_printf(&emulator->unsent, CSI "%d;%dH", row + 1, column + 1);
    send_unsent(emulator);
}

static void draw_row(struct emulator *emulator, const json_t *rows, int at) {
    const char *text = json_string_value(json_array_get(json_array_get(rows, (size_t)at), 0));
    move_cursor(emulator, at, 0);
    emulator_write(emulator, span_of_text(text ? text : ""));
}

/* A transcript's caller brings the screen, so it may hold anything. */
static void restore(struct emulator *emulator, const json_t *screen) {
    struct grid *grid = &emulator->grid;
    const json_t *rows = json_object_get(screen, "Rows");
    emulator_resize(emulator, json_int_at(screen, "Width"), (int64_t)json_array_size(rows));
    for (int at = 0; at < grid->height; at++)
        draw_row(emulator, rows, at);
    add_csi(emulator, &(struct csi){"r",
                                    {clamp(json_int_at(screen, "Top"), 0, grid->height),
                                     clamp(json_int_at(screen, "Bottom"), 0, grid->height)},
                                    .count = 2});
    int row = clamp(json_int_at(screen, "Row"), 0, grid->height - 1);
    if (json_int_at(screen, "Edge") == grid->width)
        draw_row(emulator, rows, row); /* only so does the next character wrap */
    else
        move_cursor(emulator, row, clamp(json_int_at(screen, "Column"), 0, grid->width - 1));
    for (int at = 0; at < grid->height; at++) {
        const json_t *saved = json_array_get(rows, (size_t)at);
        grid->rows[at]->wrap_at =
            clamp(json_integer_value(json_array_get(saved, 1)), 0, GRID_MAX_COLUMNS);
        grid->rows[at]->is_unreported = json_is_true(json_array_get(saved, 2));
        grid->rows[at]->time_ms = json_integer_value(json_array_get(saved, 3));
    }
    grid->edited_row = clamp(json_int_at(screen, "Edited"), NO_ROW, grid->height - 1);
    grid->edge = clamp(json_int_at(screen, "Edge"), 0, grid->width);
    grid->is_alternate = json_bool_at(screen, "Alternate");
    buf_clear(grid->out);
    buf_printf(&grid->scrolled_off, "%s", json_text_at(screen, "ScrolledOff"));
    emulator_write(emulator, span_of_text(json_text_at(screen, "Unfinished")));
}

void emulator_init(struct emulator *emulator, const struct render_request *request,
                   struct buf *out) {
    static const VTermStateCallbacks callbacks = {.putglyph = on_glyph,
                                                  .movecursor = on_cursor,
                                                  .scrollrect = on_scroll,
                                                  .moverect = on_copy,
                                                  .erase = on_erase,
                                                  .settermprop = on_property};
    *emulator = (struct emulator){.grid.out = out, .is_plain = request->is_plain};
    emulator_resize(emulator, request->columns > 0 ? request->columns : DEFAULT_COLUMNS,
                    request->rows > 0 ? request->rows : DEFAULT_ROWS);
    emulator->vterm = vterm.new(emulator->grid.height, emulator->grid.width);
    vterm.set_utf8(emulator->vterm, true);
    vterm.output_set_callback(emulator->vterm, on_answer, NULL);
    VTermState *state = vterm.obtain_state(emulator->vterm);
    vterm.state_set_callbacks(state, &callbacks, emulator);
    vterm.state_reset(state, true);
    if (!request->tty) /* nothing has added carriage returns */
        buf_printf(&emulator->unsent, CSI "20h");
    json_auto_t *screen = json_loads(request->screen, 0, NULL);
    if (screen)
        restore(emulator, screen);
}
