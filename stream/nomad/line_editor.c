#include "stream/nomad/line_editor.h"

#define CONTROL(letter) ((letter) ^ 0x40)
#define DELETE 0x7f

static bool is_control(uint8_t key) {
    return key < ' ';
}

/* A tab too is shown as ^I, so that its width is known when it is erased. */
static void echo_key(uint8_t key, struct buf *echo) {
    if (is_control(key))
        buf_printf(echo, "^%c", CONTROL(key));
    else
        buf_append(echo, span_of(&key, 1));
}

static void erase_character(struct line_editor *editor, struct buf *echo) {
    if (!editor->len)
        return;
    do
        editor->len--;
    while (editor->len && (editor->line[editor->len] & 0xc0) == 0x80);
    buf_printf(echo, "%s", is_control(editor->line[editor->len]) ? "\b\b  \b\b" : "\b \b");
}

static void erase_word(struct line_editor *editor, struct buf *echo) {
    while (editor->len && editor->line[editor->len - 1] == ' ')
        erase_character(editor, echo);
    while (editor->len && editor->line[editor->len - 1] != ' ')
        erase_character(editor, echo);
}

void line_editor_flush(struct line_editor *editor, struct buf *input) {
    buf_append(input, span_of(editor->line, editor->len));
    editor->len = 0;
}

static void edit(struct line_editor *editor, uint8_t key, struct buf *input, struct buf *echo) {
    if (key == '\r' || key == '\n') {
        line_editor_flush(editor, input);
        buf_append(input, span_of_text("\n"));
        buf_append(echo, span_of_text("\r\n"));
    } else if (key == CONTROL('D')) {
        editor->has_ended = !editor->len;
        line_editor_flush(editor, input);
    } else if (key == DELETE || key == '\b') {
        erase_character(editor, echo);
    } else if (key == CONTROL('W')) {
        erase_word(editor, echo);
    } else if (key == CONTROL('U')) {
        while (editor->len)
            erase_character(editor, echo);
    } else {
        if (editor->len == sizeof(editor->line))
            line_editor_flush(editor, input);
        editor->line[editor->len++] = key;
        echo_key(key, echo);
    }
}

enum line_event line_editor_type(struct line_editor *editor, struct span *typed, struct buf *input,
                                 struct buf *echo) {
    while (typed->len) {
        uint8_t key = *span_take(typed, 1).data;
        if (key == CONTROL('C') || key == CONTROL('\\')) {
            editor->len = 0;
            echo_key(key, echo);
            return key == CONTROL('C') ? LINE_INTERRUPT : LINE_QUIT;
        }
        if (editor->has_ended)
            continue;
        edit(editor, key, input, echo);
        if (editor->has_ended)
            return LINE_END_OF_INPUT;
    }
    return LINE_NOTHING;
}

void line_editor_print(struct span output, struct buf *screen) {
    for (const uint8_t *end; output.len && (end = memchr(output.data, '\n', output.len));) {
        buf_append(screen, span_take(&output, (size_t)(end - output.data)));
        buf_append(screen, span_of_text("\r\n"));
        span_take(&output, 1);
    }
    buf_append(screen, output);
}
